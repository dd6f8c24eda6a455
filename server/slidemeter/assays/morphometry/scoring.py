"""Nuclear morphometry of a slide, its regions or a case, from stored nuclei."""

from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from slidemeter.annotations.regions import members
from slidemeter.assays.findings import Quantity
from slidemeter.assays.morphometry.classes import class_counts, counts_only_tumour
from slidemeter.assays.morphometry.fields import Heterogeneity, heterogeneity, scored_fields
from slidemeter.assays.morphometry.ruler import scale_doubt
from slidemeter.assays.nuclear_statistics import (
    SHAPE,
    SIZE,
    SOLIDITY_PERCENTAGES,
    Statistics,
    shape_scores,
    size_scores,
)
from slidemeter.assays.subject import Assessment, Details, Subject
from slidemeter.learning.cells import doubt_about
from slidemeter.results.notes import UNMARKED, Note
from slidemeter.results.objects import TUMOUR, Columns, Objects, rows_of_crop
from slidemeter.results.record import Part, number_in

COARSEST_SOLIDITY_MPP = 0.3
LEAST_NUCLEI_FOR_CALL = 100
LEAST_NUCLEI_IN_REGION = 30
STRATIFIED_COUNT = 12
STRATIFIED_KEYS = ("area_mean_um2", "area_sd_um2", "area_max_um2")

# The largest nucleus of all the parts. Their `area_max_um2` is averaged, like every other score.
LARGEST = Quantity("area_largest_um2", "Area, largest nucleus (µm²)", 2)

_COLUMNS = ("x", "y", "area_um2", "eccentricity", "solidity", "crop")
_KEYS = [each.key for each in (*SIZE, *SHAPE)]
_UNCHECKED = (
    "this tumour's nuclei must be told from the others by a lab's own cell classifier, or the "
    "result signed off by a reviewer"
)
_WHY_NO_CUTOFF = {
    "all_tissue": "no tumour was marked",
    "stratified": "none is published for a stratified sample",
}


class MorphometryDetails(Details, frozen=True):
    """`nuclei` says which were counted. `class_counts` has all the whole ones, if classed."""

    heterogeneity: Heterogeneity | None = None
    nuclei: Literal["tumour", "all"] = "all"
    class_counts: dict[str, int] = {}  # noqa: RUF012


def assess(objects: Objects, subject: Subject) -> Assessment:
    is_coarse = any(image.mpp > COARSEST_SOLIDITY_MPP for image in subject.images)
    withheld, only_tumour = (
        _withheld(subject.scope, is_coarse),
        counts_only_tumour(objects, subject),
    )
    kind = "tumour " if only_tumour else ""
    none_found = f"no whole {kind}nucleus was found"

    nuclei = objects.columns([*_COLUMNS, "on_edge"])
    held = _nuclei_of_parts(nuclei, subject)
    is_counted, by_class = ~nuclei.pop("on_edge"), {}
    if held:
        is_counted &= np.bincount(np.concatenate(held), minlength=len(is_counted)) > 0
    if "class" in objects.names:
        classes = objects.columns(["class"])["class"]
        by_class = class_counts(classes[is_counted], subject)
        if only_tumour:
            is_counted &= classes == TUMOUR
    held = [rows[is_counted[rows]] for rows in held]

    part_scores = [_scores(nuclei, rows, withheld) for rows in held]
    parts = subject.parts(part_scores, "count", none_found)
    in_mean = [each for each in part_scores if each["count"]]
    repeated = _repeated_count(nuclei, held) if subject.is_case else 0
    nuclei = {name: nuclei.pop(name)[is_counted] for name in _COLUMNS}
    count = len(nuclei["x"])
    if parts:
        largest = float(nuclei["area_um2"].max()) if count else None
        scores = {"count": count, **_mean_over(in_mean), LARGEST.key: largest}
    else:
        scores = _scores(nuclei, slice(None), withheld)

    is_complete = not (subject.is_case and any(part.reason for part in parts))
    notes = list(_notes(subject, parts, count, repeated, is_coarse, kind))
    if only_tumour and sum(by_class.values()) > count:
        others = (f"{n:,} {name}" for name, n in by_class.items() if n and name != TUMOUR)
        notes.append(Note("classes_left_out", f"Left out as not tumour: {', '.join(others)}."))
    if doubt := scale_doubt(objects, subject):
        text = f"Check the scale, on which every area rests, because {doubt}."
        notes.insert(0, Note("scale_doubted", text))

    applied = None
    if (cutoffs := subject.cutoffs) and (why := _WHY_NO_CUTOFF.get(subject.scope)):
        notes.append(Note("no_cutoff", f"No cut-off is applied, because {why}."))
    elif cutoffs:
        values = [value for each in in_mean if (value := each[cutoffs.score]) is not None]
        no_call = doubt or _why_too_little(count, repeated, in_mean, is_complete, kind)
        if cutoffs.needs_checked_classes and not subject.is_signed:
            classifier = subject.options.get("cell_classifier") if only_tumour else None
            no_call = no_call or (doubt_about(classifier) if classifier else _UNCHECKED)
        applied = cutoffs.applied(scores[cutoffs.score], values, no_call)

    fields, field_scores = _fields(nuclei, subject)
    spread = heterogeneity("regions", in_mean) or heterogeneity("fields", field_scores)
    return Assessment(
        scores=scores,
        reason=None if count else subject.why_none(none_found),
        complete=is_complete,
        regions=parts,
        fields=fields,
        cutoffs=applied,
        details=MorphometryDetails(spread, "tumour" if only_tumour else "all", by_class),
        notes=notes,
    )


def _withheld(scope: str, is_coarse: bool) -> Sequence[str]:
    if scope == "stratified":
        return [key for key in _KEYS if key not in STRATIFIED_KEYS]
    return SOLIDITY_PERCENTAGES if is_coarse else ()


def _scores(nuclei: Columns, rows: Any, withheld: Sequence[str]) -> Statistics:
    area = nuclei["area_um2"][rows]
    return {
        "count": len(area),
        **size_scores(area),
        **shape_scores(nuclei["eccentricity"][rows], nuclei["solidity"][rows]),
        **dict.fromkeys(withheld),
    }


def _nuclei_of_parts(nuclei: Columns, subject: Subject) -> list[NDArray[np.intp]]:
    """The rows of each crop of a case, or of each region. A spoilt region has none."""
    if subject.is_case:
        crops = (rows_of_crop(nuclei, crop) for crop in range(len(subject.images)))
        return [np.arange(rows.start, rows.stop) for rows in crops]
    inside = zip(subject.regions, members(subject.regions, nuclei["x"], nuclei["y"]), strict=True)
    return [rows[:0] if region.fault else rows for region, rows in inside]


def _mean_over(parts: Sequence[Statistics]) -> Statistics:
    means: Statistics = {}
    for key in _KEYS:
        values = [value for part in parts if (value := part[key]) is not None]
        means[key] = fmean(values) if values else None
    return means


def _fields(nuclei: Columns, subject: Subject) -> tuple[list[Statistics], list[Statistics]]:
    """Each field as the record lists it, and all of its size scores."""
    listed, all_scores = [], []
    for crop, image in enumerate(subject.images if subject.scope != "stratified" else ()):
        rows = rows_of_crop(nuclei, crop)
        x, y, area = (nuclei[name][rows] for name in ("x", "y", "area_um2"))
        for place, scores in scored_fields(image, x, y, area):
            main = {key: scores[key] for key in ("area_mean_um2", "area_sd_um2")}
            listed.append({"crop": crop, **place, **main})
            all_scores.append(scores)
    return listed, all_scores


def _repeated_count(nuclei: Columns, crops: Sequence[NDArray[np.intp]]) -> int:
    """The nuclei of crops that are copies. Those have the same sizes, whatever their format."""
    areas = [np.sort(nuclei["area_um2"][rows]) for rows in crops]
    distinct = {each.tobytes(): len(each) for each in areas}
    return sum(map(len, areas)) - sum(distinct.values())


def _nuclei_in_words(count: int, kind: str, repeated: int = 0) -> str:
    count -= repeated
    kind = f"distinct {kind}" if repeated else kind
    return f"{count} {kind}{'nucleus' if count == 1 else 'nuclei'}"


def _why_too_little(
    count: int, repeated: int, in_mean: Sequence[Statistics], is_complete: bool, kind: str
) -> str | None:
    if not is_complete:
        return "the case is incomplete"
    if count - repeated < LEAST_NUCLEI_FOR_CALL:
        found = _nuclei_in_words(count, kind, repeated)
        verb = "was" if count - repeated == 1 else "were"
        return f"{found} {verb} measured, and a call needs {LEAST_NUCLEI_FOR_CALL}"
    if any((each["count"] or 0) < LEAST_NUCLEI_IN_REGION for each in in_mean):
        return f"a region in the mean has fewer than {LEAST_NUCLEI_IN_REGION} {kind}nuclei"
    return None


def _notes(
    subject: Subject, parts: Sequence[Part], count: int, repeated: int, is_coarse: bool, kind: str
) -> Iterator[Note]:
    if subject.scope == "all_tissue" and count:
        yield Note(UNMARKED, "No tumour was marked.")
    yield from subject.notes_on([part for part in parts if part.reason])
    counts = [number_in(part.scores, "count") or 0 for part in parts]
    for part, held in zip(parts, counts, strict=True):
        if 0 < held < LEAST_NUCLEI_IN_REGION:
            found = _nuclei_in_words(int(held), kind)
            text = f"'{part.name}' has only {found}, yet weighs as much as any."
            yield Note("small_region", text)
    if sum(counts) > count:
        text = "Regions overlap: a nucleus counts in each region that holds it."
        yield Note("regions_overlap", text)
    if subject.scope == "stratified":
        if count != STRATIFIED_COUNT:
            text = f"The stratified method takes {STRATIFIED_COUNT} nuclei, not {count}."
            yield Note("stratified_count", text)
        return
    if 0 < (distinct := count - repeated) < LEAST_NUCLEI_FOR_CALL:
        found = f"{distinct} without the copies" if repeated else str(distinct)
        text = f"The method takes {LEAST_NUCLEI_FOR_CALL} {kind}nuclei, and this has only {found}."
        yield Note("few_nuclei", text)
    if is_coarse and count:
        why = f"the input is coarser than {COARSEST_SOLIDITY_MPP} µm/px"
        yield Note("solidity_withheld", f"The solidity percentages are withheld: {why}.")
