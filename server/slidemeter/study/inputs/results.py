"""Slidemeter's own results as a study's scores, matched to its cases by name."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path, PurePath
from typing import NamedTuple

import numpy as np

from slidemeter.assays.registry import ASSAYS
from slidemeter.errors import InputError, UsageError
from slidemeter.results.folders import RESULT_FILE, SUMMARY_FILE, read_record
from slidemeter.results.record import FAILED, SCORED, Record, Score, number_in
from slidemeter.study.inputs.readings import Readings
from slidemeter.study.inputs.table import label_key, read_table
from slidemeter.study.values import Floats, listed
from slidemeter.tables import plain_text

_DESCRIBING = ("input", "folder", "assay", "status", "complete", "scope")
_NOT_STANDING = "Left out, as they do not stand"
_NOT_SCORES = {*_DESCRIBING, "reason", "call", "caveats", "notes"}


class ScoringMethod(NamedTuple):
    """How a score came about. `models` are hashes, or None where only a summary is left."""

    assay: str
    scope: str
    models: tuple[str, ...] | None

    @property
    def least_count(self) -> tuple[int, str]:
        """How many objects a call needs, and their name. A stratified sample needs none."""
        assay = ASSAYS.get(self.assay)
        if not (assay and assay.cutoff_rules) or self.scope == "stratified":
            return 0, ""
        return assay.cutoff_rules.least_count, assay.count_label.lower()


@dataclass(frozen=True)
class CaseResult:
    """One result. If incomplete, not evaluable or withdrawn, it has no `scores`.

    `images` are hashes. `remark` is what a study says of the cases that have such a result.
    """

    name: str
    folder: str
    method: ScoringMethod
    scores: Mapping[str, Score]
    regions: Sequence[Mapping[str, Score]] = ()
    images: Sequence[str] = ()
    stands: bool = True
    remark: str = ""


@dataclass(frozen=True)
class MatchedResults:
    """Each case's result, if it has one. All come from one `method`."""

    results: list[CaseResult | None]
    method: ScoringMethod
    notes: list[str]

    def values(self, key: str) -> Floats:
        scores = [result.scores if result else {} for result in self.results]
        known = {name: 1 for each in scores for name in each if number_in(each, name) is not None}
        if key not in known:
            raise UsageError(f"the results have no score {key}, only {listed([*known], 30)}")
        return np.array([each.get(key) for each in scores], float)

    def region_values(self, key: str) -> Floats:
        """A row per case: its scored regions in their order, then NaN."""
        regions = [result.regions if result else () for result in self.results]
        rows = [[v for each in own if (v := number_in(each, key)) is not None] for own in regions]
        width = max(map(len, rows))
        return np.array([row + [np.nan] * (width - len(row)) for row in rows], float)


@dataclass(frozen=True)
class Results:
    results: list[CaseResult]

    def matched(self, cases: Sequence[str]) -> MatchedResults:
        """Give each case the result with its name: that of the input, its stem or its folder."""
        by_name, by_stem = defaultdict(list), defaultdict(list)
        for result in self.results:
            by_name[label_key(result.name)].append(result)
            for name in {label_key(PurePath(result.name).stem), label_key(result.folder)}:
                by_stem[name].append(result)
        found = [by_name[label_key(case)] or by_stem[label_key(case)] for case in cases]
        found = [[each for each in own if each.stands] or own for own in found]
        claimed: dict[int, str] = {}
        for case, own in zip(cases, found, strict=True):
            if len(own) > 1:
                folders = listed([each.folder for each in own])
                raise InputError(f"{case} has {len(own)} results, in {folders}; give one")
            if own and (other := claimed.setdefault(id(own[0]), case)) != case:
                raise InputError(f"{other} and {case} both name the result in {own[0].folder}")
        if not (methods := {own[0].method: own[0].folder for own in found if own}):
            raise InputError(
                f"no result goes by a case's name: the cases are {listed(cases, 3)}, and the "
                f"results {listed([each.name for each in self.results], 3)}"
            )
        if len(methods) > 1:
            folders = listed([*methods.values()])
            raise InputError(f"the results differ in assay, scope or model: compare {folders}")
        results = [own[0] if own else None for own in found]
        method = next(iter(methods))
        least, objects = method.least_count
        scores = {case: r.scores for case, r in zip(cases, results, strict=True) if r}
        few = [case for case, own in scores.items() if (number_in(own, "count") or least) < least]
        gaps = {
            "Cases with no result": [case for case in cases if case not in scores],
            "Not evaluable, incomplete, or failed since": [c for c in scores if not scores[c]],
            f"Warning: used, but with under {least} {objects}, too few for a call": few,
            "Results of no case": [
                r.name for r in self.results if r.stands and id(r) not in claimed
            ],
        }
        for case, used in zip(cases, results, strict=True):
            if used and used.remark:
                gaps.setdefault(used.remark, []).append(case)
        notes = [f"{kind}: {listed(names)}." for kind, names in gaps.items() if names]
        return MatchedResults(results, method, notes)

    def added_to(self, readings: Readings, key: str, name: str) -> Readings:
        """The readings, with one score of these results as a further reader."""
        if label_key(name) in map(label_key, readings.readers):
            raise UsageError(f"{name} is in the table already, and cannot come from --results too")
        if readings.categories:
            raise UsageError("--results holds numbers, and cannot go with --categories")
        matched = self.matched(readings.cases)
        return replace(
            readings,
            readers=[*readings.readers, name],
            scores=np.column_stack([readings.scores, matched.values(key)]),
            seen=np.column_stack([readings.seen, [each is not None for each in matched.results]]),
            notes=tuple(dict.fromkeys([*readings.notes, *matched.notes])),
        )


def read_results(*paths: str | os.PathLike[str]) -> Results:
    """Read Slidemeter's scores from `paths`: result folders, folders of them, or `summary.csv`."""
    results: list[CaseResult] = []
    failures = cache(_failures)
    for path in dict.fromkeys(map(Path, paths)):
        if (path / RESULT_FILE).exists():
            beside = path.resolve().parent / SUMMARY_FILE
            results += _unless_failed([_from_folder(path)], failures(beside))
        elif files := sorted(path.glob(f"[!.]*/{RESULT_FILE}")):
            found = [_from_folder(file.parent) for file in files]
            results += _unless_failed(found, failures(path / SUMMARY_FILE))
        elif path.is_dir() and not (path / SUMMARY_FILE).exists():
            raise InputError(f"{path} holds no result folder and no {SUMMARY_FILE}")
        else:
            summary = path / SUMMARY_FILE if path.is_dir() else path
            results += _unless_failed([*_from_summary(summary)], failures(summary))
    return Results(results)


def _failures(summary: Path) -> set[tuple[str, str]]:
    """The name and assay of each input whose last run failed."""
    try:
        table = read_table(summary, "input", "assay", "status")
    except (InputError, UsageError):  # there is none, or it is the user's own table
        return set()
    table = table.with_rows(np.array([status == FAILED for status in table.cells("status")]))
    return {*zip(map(plain_text, table.cells("input")), table.cells("assay"), strict=True)}


def _unless_failed(results: list[CaseResult], failed: set[tuple[str, str]]) -> list[CaseResult]:
    """Drop the scores that a failed rerun left behind, as they may be what it was to correct."""
    return [
        replace(each, scores={}, regions=()) if (each.name, each.method.assay) in failed else each
        for each in results
    ]


def _from_folder(folder: Path) -> CaseResult:
    record = read_record(folder)
    name, images = record.slide.name, [image.sha256 for image in record.images]
    method = ScoringMethod(record.assay, record.scope, record.provenance.model_hashes)
    stands, remark = not (record.standing and record.standing.why_not), _remark(record)
    if record.shortfall or remark == _NOT_STANDING:
        return CaseResult(name, folder.name, method, {}, (), images, stands, remark)
    regions = [part.scores for part in record.regions if part.status == SCORED]
    return CaseResult(name, folder.name, method, record.scores, regions, images, stands, remark)


def _remark(record: Record) -> str:
    if not (standing := record.standing):
        return ""
    if standing.revision != standing.latest_revision:
        return "Warning: an earlier revision was fetched, which no longer stands"
    if standing.why_not:
        return _NOT_STANDING
    if record.own_values:
        return "Warning: with a pathologist's own value in place of the model's"
    if standing.signed_by:
        return "As a pathologist signed them"
    return "As changed in review, and not signed" if standing.revision else ""


def _from_summary(path: Path) -> Iterator[CaseResult]:
    """The results of a summary. The folders beside it know more, and are read if all are there."""
    table = read_table(path, *_DESCRIBING)
    table = table.with_rows(np.array([status != FAILED for status in table.cells("status")]))
    folders = table.labels("folder")
    if all((path.parent / folder / RESULT_FILE).exists() for folder in folders):
        yield from (_from_folder(path.parent / folder) for folder in folders)
        return
    scores = {key: table.numbers(key) for key in table.sheet.headings if key not in _NOT_SCORES}
    is_complete = table.words("complete", {"false": 0, "true": 1}) == 1
    described = zip(*map(table.labels, ("input", "assay", "scope", "status")), strict=True)
    for row, (name, assay, scope, status) in enumerate(described):
        own = {key: float(values[row]) for key, values in scores.items()}
        is_usable = status == SCORED and is_complete[row]
        method = ScoringMethod(assay, scope, None)
        yield CaseResult(name, folders[row], method, own if is_usable else {})
