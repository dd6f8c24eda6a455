"""Which result, region or crop each of a study's cases names."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import NamedTuple

from slidemeter.assays.registry import ASSAYS
from slidemeter.results.record import Score
from slidemeter.study.inputs.table import label_key

# A name from two columns is no path, so its first part is never passed over.
BETWEEN_COLUMNS = " / "
_BETWEEN_FOLDERS = re.compile(r"(?<! )[/\\]")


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
    """A result, or one of its `parts`. One incomplete, not evaluable or withdrawn has no `scores`.

    `images` are hashes. `remark` is what a study says of the cases that have such a result. A run's
    tables may give it a `case`, and an `alias` in the very column that names the study's cases.
    """

    name: str
    folder: str
    method: ScoringMethod
    scores: Mapping[str, Score]
    parts: Sequence["CaseResult"] = ()
    images: Sequence[str] = ()
    stands: bool = True
    remark: str = ""
    case: str = ""
    alias: str = ""

    @property
    def regions(self) -> list[Mapping[str, Score]]:
        """The scores of those regions or crops behind its own that have some."""
        return [part.scores for part in self.parts if part.scores and self.scores]


class Join(NamedTuple):
    """For each case, those of the `offered` that go by its name."""

    found: list[list[CaseResult]]
    offered: Sequence[CaseResult]
    is_of_parts: bool

    @property
    def fit(self) -> tuple[int, int]:
        """How many are found beyond doubt, and for how many cases there is any."""
        return len({id(own[0]) for own in self.found if len(own) == 1}), sum(map(bool, self.found))


def joined(cases: Sequence[str], results: Sequence[CaseResult]) -> Join:
    """Join the cases to whole results, or to their regions and crops if more are found so."""
    pooled = {label_key(each.name) for each in results if each.method.scope == "case"}
    of_wholes = [(each, _names_of_whole(each, pooled)) for each in results]
    of_parts = [(part, _names_of_part(part, each)) for each in results for part in each.parts]
    joins = (
        Join(_found(cases, named), [each for each, _ in named], named is of_parts)
        for named in (of_wholes, of_parts)
    )
    return max(joins, key=lambda join: join.fit)


def _names(result: CaseResult, *others: str) -> list[list[str]]:
    """Its names, from the surest to the least sure."""
    return [[result.alias], [result.name], [PurePath(result.name).stem, *others]]


def _names_of_whole(whole: CaseResult, pooled: set[str]) -> list[list[str]]:
    """A slide's case is as sure as crops `pooled` under that name, which may be outdated."""
    alias, name, others = _names(whole, whole.folder, whole.case)
    return [alias, [*name, whole.case] if label_key(whole.case) in pooled else name, others]


def _names_of_part(part: CaseResult, whole: CaseResult) -> list[list[str]]:
    """Its own, and then each as SLIDE/REGION. Only a crop's name has an ending."""
    own = _names(part) if whole.method.scope == "case" else [[part.alias], [part.name]]
    owners = _names(whole, whole.folder, whole.case)
    names = list(filter(None, (name for rank in own for name in rank)))
    endings = [between + name for name in names for between in ("/", BETWEEN_COLUMNS)]
    return [*own, *([o + ending for o in rank if o for ending in endings] for rank in owners)]


def _found(
    cases: Sequence[str], named: Sequence[tuple[CaseResult, list[list[str]]]]
) -> list[list[CaseResult]]:
    by_name: dict[str, dict[int, list[CaseResult]]] = defaultdict(lambda: defaultdict(list))
    for result, ranks in named:
        for rank, names in enumerate(ranks):
            for name in {*map(label_key, names)} - {""}:
                by_name[name][rank].append(result)
    found: list[list[CaseResult]] = []
    for keys in _ways_to_read(cases):
        found = [by_name[key][min(by_name[key])] if key in by_name else [] for key in keys]
        if any(found):
            break
    return [[each for each in own if each.stands] or own for own in found]


def _ways_to_read(cases: Sequence[str]) -> Iterator[list[str]]:
    """The names as they are, and then as paths, of which only the end counts."""
    yield list(map(label_key, cases))
    for length in (2, 1):
        yield [label_key("/".join(_BETWEEN_FOLDERS.split(case)[-length:])) for case in cases]
