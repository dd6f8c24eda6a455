"""Nuclear morphometry of a slide, its regions or a case, from stored nuclei."""

from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slidemeter.annotations.regions import members
from slidemeter.assays.morphometry.fields import Heterogeneity, heterogeneity, scored_fields
from slidemeter.assays.nuclear_statistics import (
    SHAPE,
    SIZE,
    SOLIDITY_PERCENTAGES,
    Statistics,
    shape_scores,
    size_scores,
)
from slidemeter.assays.subject import Assessment, Details, Subject
from slidemeter.results.notes import UNMARKED, Note
from slidemeter.results.objects import Columns, Objects, rows_of_crop
from slidemeter.results.record import Part, number_in

COARSEST_SOLIDITY_MPP = 0.3
LEAST_NUCLEI_FOR_CALL = 100
LEAST_NUCLEI_IN_REGION = 30
STRATIFIED_COUNT = 12
STRATIFIED_KEYS = ("area_mean_um2", "area_sd_um2", "area_max_um2")

_KEYS = [each.key for each in (*SIZE, *SHAPE)]
_NONE_FOUND = "no whole nucleus was found"
_WHY_NO_CUTOFF = {
    "all_tissue": "no tumour was marked",
    "stratified": "none is published for a stratified sample",
}


class MorphometryDetails(Details, frozen=True):
    heterogeneity: Heterogeneity | None = None


def assess(objects: Objects, subject: Subject) -> Assessment:
    nuclei = measured_nuclei(objects, ("x", "y", "area_um2", "eccentricity", "solidity", "crop"))
    is_coarse = any(image.mpp > COARSEST_SOLIDITY_MPP for image in subject.images)
    withheld = _withheld(subject.scope, is_coarse)

    held = _nuclei_of_parts(nuclei, subject)
    part_scores = [_scores(nuclei, rows, withheld) for rows in held]
    parts = subject.parts(part_scores, "count", _NONE_FOUND)
    in_mean = [each for each in part_scores if each["count"]]
    if parts:
        is_held = np.zeros(len(nuclei["x"]), bool)
        for rows in held:
            is_held[rows] = True
        nuclei = {name: column[is_held] for name, column in nuclei.items()}
        scores = {"count": len(nuclei["x"]), **_mean_over(in_mean)}
    else:
        scores = _scores(nuclei, slice(None), withheld)

    count = len(nuclei["x"])
    is_complete = not (subject.is_case and any(part.reason for part in parts))
    notes = list(_notes(subject, parts, count, is_coarse))
    applied = None
    if (cutoffs := subject.cutoffs) and (why := _WHY_NO_CUTOFF.get(subject.scope)):
        notes.append(Note("no_cutoff", f"No cut-off is applied, because {why}."))
    elif cutoffs:
        values = [value for each in in_mean if (value := each[cutoffs.score]) is not None]
        no_call = _why_no_call(count, in_mean, is_complete)
        applied = cutoffs.applied(scores[cutoffs.score], values, no_call)

    fields, field_scores = _fields(nuclei, subject)
    spread = heterogeneity("regions", in_mean) or heterogeneity("fields", field_scores)
    return Assessment(
        scores=scores,
        reason=None if count else subject.why_none(_NONE_FOUND),
        complete=is_complete,
        regions=parts,
        fields=fields,
        cutoffs=applied,
        details=MorphometryDetails(spread),
        notes=notes,
    )


def measured_nuclei(objects: Objects, names: Sequence[str]) -> Columns:
    """These columns, of the nuclei that the image's edge does not cut."""
    columns = objects.columns([*names, "on_edge"])
    is_whole = ~columns.pop("on_edge")
    return {name: columns.pop(name)[is_whole] for name in names}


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


def _why_no_call(count: int, in_mean: Sequence[Statistics], is_complete: bool) -> str | None:
    if not is_complete:
        return "the case is incomplete"
    if count < LEAST_NUCLEI_FOR_CALL:
        return f"{count} nuclei were measured, and a call needs {LEAST_NUCLEI_FOR_CALL}"
    if any((each["count"] or 0) < LEAST_NUCLEI_IN_REGION for each in in_mean):
        return f"a region in the mean has fewer than {LEAST_NUCLEI_IN_REGION} nuclei"
    return None


def _notes(subject: Subject, parts: Sequence[Part], count: int, is_coarse: bool) -> Iterator[Note]:
    if subject.scope == "all_tissue" and count:
        yield Note(UNMARKED, "No tumour was marked.")
    yield from subject.notes_on([part for part in parts if part.reason])
    counts = [number_in(part.scores, "count") or 0 for part in parts]
    for part, held in zip(parts, counts, strict=True):
        if 0 < held < LEAST_NUCLEI_IN_REGION:
            text = f"'{part.name}' has only {held} nuclei, yet weighs as much as any."
            yield Note("small_region", text)
    if sum(counts) > count:
        text = "Regions overlap: a nucleus counts in each region that holds it."
        yield Note("regions_overlap", text)
    if subject.scope == "stratified":
        if count != STRATIFIED_COUNT:
            text = f"The stratified method takes {STRATIFIED_COUNT} nuclei, not {count}."
            yield Note("stratified_count", text)
        return
    if 0 < count < LEAST_NUCLEI_FOR_CALL:
        text = f"The method takes {LEAST_NUCLEI_FOR_CALL} nuclei, and this has only {count}."
        yield Note("few_nuclei", text)
    if is_coarse and count:
        why = f"the input is coarser than {COARSEST_SOLIDITY_MPP} µm/px"
        yield Note("solidity_withheld", f"The solidity percentages are withheld: {why}.")
