"""Slidemeter's own results as a study's scores, matched to its cases by name."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from itertools import takewhile
from pathlib import Path

import numpy as np

from slidemeter.errors import InputError, UsageError
from slidemeter.results.folders import RESULT_FILE, read_record
from slidemeter.results.record import SCORED, Record, number_in
from slidemeter.study.inputs.joining import CaseResult, ScoringMethod, joined
from slidemeter.study.inputs.readings import Readings
from slidemeter.study.inputs.table import StudyTable, label_key, read_table
from slidemeter.study.values import Floats, listed
from slidemeter.tables import plain_text
from slidemeter_client.summaries import OUTDATED_NOTE, REGIONS_TABLE, SUMMARY_FILE, WORDED_COLUMNS

_DESCRIBING = ("input", "folder", "assay", "status", "scope")
_NOT_STANDING = "Left out, as they do not stand"
_NOT_SCORES = {*_DESCRIBING, *WORDED_COLUMNS, "complete", "reason", "region", "classification"}
_OF_A_TUMOUR = {"case", "regions"}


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
            others = f"only {listed([*known], 30)}" if known else "nor any other that may be used"
            raise UsageError(f"the results have no score {key}, {others}")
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

    def matched(self, cases: Sequence[str], keys: Sequence[str] = ()) -> MatchedResults:
        """Give each case the result, region or crop with its name.

        Of several assays' results, only those count whose assay has one of the scores `keys`.
        """
        assays = self.assays_with(keys)
        join = joined(cases, [each for each in self.results if each.method.assay in assays])
        found, claimed = join.found, dict[int, str]()
        for case, own in zip(cases, found, strict=True):
            if len(own) > 1:
                folders = listed(list(dict.fromkeys(each.folder for each in own)))
                remedy = "give one"
                if join.is_of_parts:
                    remedy = "give regions names of their own, or --case SLIDE_COL,REGION_COL"
                raise InputError(f"{case} has {len(own)} results, in {folders}; {remedy}")
            if own and (other := claimed.setdefault(id(own[0]), case)) != case:
                raise InputError(f"{other} and {case} both name the result in {own[0].folder}")
        if not (methods := {own[0].method: own[0].folder for own in found if own}):
            names = listed([each.name for each in self.results], 3)
            if parts := [part.name for each in self.results for part in each.parts]:
                names += f", with the regions or crops {listed(parts, 3)}"
            raise InputError(
                f"no result goes by a case's name: the cases are {listed(cases, 3)}, and the "
                f"results {names}"
            )
        results = [own[0] if own else None for own in found]
        method = _only(methods, join.is_of_parts)
        least, objects = method.least_count
        scores = {case: r.scores for case, r in zip(cases, results, strict=True) if r}
        few = [case for case, own in scores.items() if (number_in(own, "count") or least) < least]
        gaps = {
            "Cases with no result": [case for case in cases if case not in scores],
            "Not evaluable, incomplete, or failed since": [c for c in scores if not scores[c]],
            f"Warning: used, but with under {least} {objects}, too few for a call": few,
            "Results of no case": [
                r.name for r in join.offered if r.stands and id(r) not in claimed
            ],
        }
        if not join.is_of_parts:
            gaps["Warning: counted apart, but scored on the same image"] = _sharing(cases, results)
        for case, used in zip(cases, results, strict=True):
            if used and used.remark:
                gaps.setdefault(used.remark, []).append(case)
        notes = [f"{kind}: {listed(names)}." for kind, names in gaps.items() if names]
        if join.is_of_parts:
            notes.insert(0, "The cases are joined to single regions or crops of the results.")
        return MatchedResults(results, method, notes)

    def assays_with(self, keys: Sequence[str]) -> set[str]:
        """The assays whose results have one of these scores. All, if none has."""
        scored = ((each, own) for each in self.results for own in (each, *each.parts))
        assays = {each.method.assay for each, own in scored if own.scores.keys() & {*keys}}
        return assays or {each.method.assay for each in self.results}

    def added_to(self, readings: Readings, key: str, name: str) -> Readings:
        """The readings, with one score of these results as a further reader."""
        if label_key(name) in map(label_key, readings.readers):
            raise UsageError(f"{name} is in the table already, and cannot come from --results too")
        if readings.categories:
            raise UsageError("--results holds numbers, and cannot go with --categories")
        matched = self.matched(readings.cases, [key])
        return replace(
            readings,
            readers=[*readings.readers, name],
            scores=np.column_stack([readings.scores, matched.values(key)]),
            seen=np.column_stack([readings.seen, [each is not None for each in matched.results]]),
            notes=tuple(dict.fromkeys([*readings.notes, *matched.notes])),
        )


def read_results(*paths: str | os.PathLike[str] | StudyTable, by: str | None = None) -> Results:
    """Read Slidemeter's scores from `paths`: result folders, folders of them, or a run's tables.

    Results go by their names, and by what the run's sheet gave them in the column `by`.
    """
    results: list[CaseResult] = []
    tables = cache(_table_of_run)
    for given in {id(p) if isinstance(p, StudyTable) else Path(p): p for p in paths}.values():
        if isinstance(given, StudyTable):
            results += _as_listed([*_from_tables(given)], [given], by)
            continue
        path, named = Path(given), []
        if (path / RESULT_FILE).exists():
            found, run = [_from_folder(path)], path.resolve().parent
        elif files := sorted(path.glob(f"[!.]*/{RESULT_FILE}")):
            found, run = [_from_folder(file.parent) for file in files], path
        elif path.is_dir() and not (path / SUMMARY_FILE).exists():
            raise InputError(f"{path} holds no result folder and no {SUMMARY_FILE}")
        else:
            path = path / SUMMARY_FILE if path.is_dir() else path
            named, run = [read_table(path, *_DESCRIBING)], path.parent
            found = list(_from_file(named[0], run))
        # A table under another name may be of another run than those beside it.
        is_apart = named and path.name not in (SUMMARY_FILE, REGIONS_TABLE)
        beside = [tables(run / name) for name in (SUMMARY_FILE, REGIONS_TABLE)]
        results += _as_listed(found, named if is_apart else [*filter(None, beside)], by)
    return Results(results)


def score_columns(table: StudyTable) -> list[str]:
    """The headings of a run's table that hold its numbers, and not a sheet's cells."""
    own = takewhile(lambda heading: heading != "date", table.sheet.headings)
    return [heading for heading in own if heading not in _NOT_SCORES]


def outdated_in(table: StudyTable) -> set[str]:
    """The folders that a summary marks as left behind by a failed rerun."""
    rows = zip(_texts(table, "folder"), _texts(table, "notes"), strict=True)
    return {folder for folder, notes in rows if notes.startswith(OUTDATED_NOTE)}


def _sharing(cases: Sequence[str], results: Sequence[CaseResult | None]) -> list[str]:
    """The cases with an image that another has too, as after a case was renamed."""
    images = [{*each.images} if each and each.scores else set() for each in results]
    uses = Counter(image for own in images for image in own)
    return [case for case, own in zip(cases, images, strict=True) if any(uses[i] > 1 for i in own)]


def _only(methods: Mapping[ScoringMethod, str], is_of_parts: bool) -> ScoringMethod:
    """The method of all the results. Crops of a tumour and regions marked in one go together."""
    scopes = {method.scope for method in methods}
    are_comparable = len(scopes) == 1 or scopes == _OF_A_TUMOUR
    if not are_comparable or len({method._replace(scope="") for method in methods}) > 1:
        folders = listed([*methods.values()])
        raise InputError(f"the results differ in assay, scope or model: compare {folders}")
    scope = "single regions" if is_of_parts else " and ".join(sorted(scopes))
    return next(iter(methods))._replace(scope=scope)


def _table_of_run(path: Path) -> StudyTable | None:
    with suppress(InputError, UsageError):  # there is none, or it is the user's own table
        return read_table(path, *_DESCRIBING)
    return None


def _is_of_regions(table: StudyTable) -> bool:
    return "complete" not in table.sheet.headings


def _as_listed(
    results: Sequence[CaseResult], tables: Sequence[StudyTable], by: str | None
) -> Iterator[CaseResult]:
    """The results with the names that a run's tables give them.

    Scores that a failed rerun left behind are dropped, as they may be what it was to correct.
    """
    outdated = set[str]().union(*map(outdated_in, tables))
    cases, aliases = dict[str, str](), dict[tuple[str, str], str]()
    for table in tables:
        folders = _folders(table)
        cases |= dict(zip(folders, _texts(table, "case"), strict=True))
        regions = _texts(table, "region" if _is_of_regions(table) else None)
        is_own = by and label_key(by) in ("input", "region")  # the folders know these better
        names = _texts(table, None if is_own else by)
        aliases |= dict(zip(zip(folders, regions, strict=True), names, strict=True))
    for each in results:
        alias, parts = aliases.get((each.folder, ""), ""), []
        has_failed = each.folder in outdated
        for part in each.parts:
            own = aliases.get((each.folder, part.name), "")
            scores = {} if has_failed else part.scores
            parts.append(replace(part, alias="" if own == alias else own, scores=scores))
        scores, case = {} if has_failed else each.scores, cases.get(each.folder, "")
        yield replace(each, scores=scores, parts=parts, case=case, alias=alias)


def _folders(table: StudyTable) -> list[str]:
    """Each row's folder. Where none was kept, its input stands for it."""
    rows = zip(_texts(table, "folder"), _texts(table, "input"), strict=True)
    return [folder or name for folder, name in rows]


def _texts(table: StudyTable, column: str | None) -> list[str]:
    if column and table.has(column):
        return list(map(plain_text, table.cells(column)))
    return [""] * len(table.lines)


def _from_folder(folder: Path) -> CaseResult:
    record = read_record(folder)
    name, images = record.slide.name, [image.sha256 for image in record.images]
    method = ScoringMethod(record.assay, record.scope, record.provenance.model_hashes)
    stands, remark = not (record.standing and record.standing.why_not), _remark(record)
    blank = CaseResult(name, folder.name, method, {}, (), images, stands, remark)
    is_usable = remark != _NOT_STANDING
    parts = [
        replace(blank, name=part.name, scores=part.scores if is_usable and not part.reason else {})
        for part in record.regions
    ]
    is_whole = is_usable and not record.shortfall
    return replace(blank, scores=record.scores if is_whole else {}, parts=parts)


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


def _from_file(table: StudyTable, run: Path) -> Iterator[CaseResult]:
    """The results of a run's table. The folders beside it know more, if they are all there."""
    folders = dict.fromkeys(filter(None, _texts(table, "folder")))
    if all((run / folder / RESULT_FILE).exists() for folder in folders):
        return (_from_folder(run / folder) for folder in folders)
    is_summary = Path(table.path).name == SUMMARY_FILE
    return _from_tables(table, _table_of_run(run / REGIONS_TABLE) if is_summary else None)


def _from_tables(table: StudyTable, regions: StudyTable | None = None) -> Iterator[CaseResult]:
    """`table` is a summary, or a table of regions, which has no scores of whole results."""
    if _is_of_regions(table):
        regions = table
    parts = defaultdict(list)
    for part in _rows(regions, "region") if regions else ():
        parts[part.folder, part.method].append(part)
    wholes = _rows(table, "input")
    if regions is table:
        wholes = iter(
            {(each.folder, each.method): replace(each, scores={}) for each in wholes}.values()
        )
    return (replace(each, parts=parts[each.folder, each.method]) for each in wholes)


def _rows(table: StudyTable, named_by: str) -> Iterator[CaseResult]:
    is_usable = np.array([status == SCORED for status in table.cells("status")])
    if not _is_of_regions(table):
        is_usable &= table.words("complete", {"false": 0, "true": 1}) == 1
    scores = {key: table.numbers(key) for key in score_columns(table)}
    texts = (_texts(table, column) for column in (named_by, "assay", "scope"))
    for row, (folder, name, assay, scope) in enumerate(zip(_folders(table), *texts, strict=True)):
        if scope:  # an input that failed has none
            own = {key: float(v[row]) for key, v in scores.items() if not np.isnan(v[row])}
            method = ScoringMethod(assay, scope, None)
            yield CaseResult(name, folder, method, own if is_usable[row] else {})
