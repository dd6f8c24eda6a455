"""Nuclear morphometry of a slide, its regions or a case, from stored nuclei."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slidemeter.annotations.regions import Region, members
from slidemeter.assays.cutoffs import Cutoffs
from slidemeter.assays.fields import heterogeneity, scored_fields
from slidemeter.assays.nuclear_statistics import (
    SHAPE,
    SIZE,
    SOLIDITY_PERCENTAGES,
    Scores,
    shape_scores,
    size_scores,
)
from slidemeter.objects import Columns
from slidemeter.result import FAILED, NOT_EVALUABLE, SCORED, Document, ImageRecord

NAME = "morphometry"
MODEL = "nuclei"
COLUMNS = ("x", "y", "on_edge", "area_um2", "eccentricity", "solidity", "crop")
SMALLEST_NUCLEUS_UM2, LARGEST_NUCLEUS_UM2 = 7.0, 2000.0
COARSEST_SOLIDITY_MPP = 0.3
LEAST_NUCLEI_FOR_CALL, LEAST_NUCLEI_IN_REGION = 100, 30
STRATIFIED_COUNT = 12
STRATIFIED_KEYS = ("area_mean_um2", "area_sd_um2", "area_max_um2")

HEADINGS = {
    "all_tissue": "all nuclei in all tissue, not a tumour score",
    "regions": "unweighted mean over the marked regions",
    "case": "unweighted mean over the crops of one case",
    "outlines": "the given outlines",
    "stratified": "a stratified sample of outlines",
}
HOW_TO_MARK = (
    "To score a tumour, outline it in QuPath, export the annotations as GeoJSON and give that "
    "file to --roi; or give crops of it with --case."
)
_NO_CUTOFF = {
    "all_tissue": "No cut-off is applied, because no tumour was marked.",
    "stratified": "No cut-off is applied, because none is published for a stratified sample.",
}


@dataclass(frozen=True)
class Subject:
    """`scope` is a key of `HEADINGS`. `failed` has each lost crop's name and cause."""

    scope: str
    images: Sequence[ImageRecord]
    regions: Sequence[Region] = ()
    failed: Sequence[tuple[str, str]] = ()


def assess(nuclei: Columns, subject: Subject, cutoffs: Cutoffs | None) -> Document:
    """The assay's part of `result.json`. `nuclei` holds `COLUMNS`, in order of crop."""
    whole = ~nuclei["on_edge"]
    nuclei = {name: column[whole] for name, column in nuclei.items()}
    is_coarse = any(image.mpp > COARSEST_SOLIDITY_MPP for image in subject.images)
    withheld = _withheld(subject.scope, is_coarse)
    regions, held = _scored_regions(nuclei, subject, withheld)
    parts = [region["scores"] for region in regions if region["status"] == SCORED]
    if regions:
        counted = np.zeros(len(nuclei["x"]), bool)
        for indices in held:
            counted[indices] = True
        nuclei = {name: column[counted] for name, column in nuclei.items()}
        scores = _mean_over(parts) | {"count": len(nuclei["x"])}
    else:
        scores = _scores(nuclei, slice(None), withheld)

    fields, field_scores = _fields(nuclei, subject)
    lost = [region for region in regions if region["status"] != SCORED]
    is_complete = not (subject.scope == "case" and lost)
    notes = _notes(subject, regions, len(nuclei["x"]), is_coarse)
    comparison = None
    if cutoffs and subject.scope in _NO_CUTOFF:
        notes.append(_NO_CUTOFF[subject.scope])
    elif cutoffs:
        values = [part[cutoffs.score] for part in parts]
        no_call = _no_call(len(nuclei["x"]), parts, is_complete)
        comparison = cutoffs.applied(scores[cutoffs.score], values, no_call)
    return {
        "status": SCORED if scores["count"] else NOT_EVALUABLE,
        "reason": None if scores["count"] else _why_none(subject.images),
        "complete": is_complete,
        "scope": subject.scope,
        "scores": scores,
        "regions": regions,
        "fields": fields,
        "heterogeneity": heterogeneity("regions", parts) or heterogeneity("fields", field_scores),
        "cutoffs": comparison,
        "notes": notes,
    }


def _withheld(scope: str, is_coarse: bool) -> Sequence[str]:
    if scope == "stratified":
        return [key for key, _, _ in (*SIZE, *SHAPE) if key not in STRATIFIED_KEYS]
    return SOLIDITY_PERCENTAGES if is_coarse else ()


def _scores(nuclei: Columns, chosen: Any, withheld: Sequence[str]) -> Scores:
    area = nuclei["area_um2"][chosen]
    return {
        "count": len(area),
        **size_scores(area),
        **shape_scores(nuclei["eccentricity"][chosen], nuclei["solidity"][chosen]),
        **dict.fromkeys(withheld),
    }


def _scored_regions(
    nuclei: Columns, subject: Subject, withheld: Sequence[str]
) -> tuple[list[Document], list[NDArray[np.intp]]]:
    """Each region or crop alone, and the indices of its nuclei."""
    described: list[tuple[str, str | None, float, list[ImageRecord]]]
    if subject.scope == "case":
        held = [np.arange(*_rows_of(nuclei, crop)) for crop in range(len(subject.images))]
        described = [(i.name, None, i.analysed_area_mm2, [i]) for i in subject.images]
    else:
        held = list(members(subject.regions, nuclei["x"], nuclei["y"])) if subject.regions else []
        images = list(subject.images)
        described = [
            (r.name, r.classification, r.area.area * images[0].mpp ** 2 / 1e6, images)
            for r in subject.regions
        ]
    regions = [
        {
            "name": name,
            "classification": classification,
            "area_mm2": area_mm2,
            "status": SCORED if len(indices) else NOT_EVALUABLE,
            "reason": None if len(indices) else _why_none(images),
            "scores": _scores(nuclei, indices, withheld),
        }
        for (name, classification, area_mm2, images), indices in zip(described, held, strict=True)
    ]
    unknown: Document = {"classification": None, "area_mm2": None, "status": FAILED, "scores": {}}
    regions += [{"name": name, "reason": cause} | unknown for name, cause in subject.failed]
    return regions, held


def _rows_of(nuclei: Columns, crop: int) -> tuple[int, int]:
    start, stop = np.searchsorted(nuclei["crop"], [crop, crop + 1])
    return int(start), int(stop)


def _mean_over(parts: Sequence[Scores]) -> Scores:
    means: Scores = {"count": 0}
    for key, _, _ in (*SIZE, *SHAPE):
        values = [value for part in parts if (value := part[key]) is not None]
        means[key] = fmean(values) if values else None
    return means


def _fields(nuclei: Columns, subject: Subject) -> tuple[list[Document], list[Scores]]:
    listed, all_scores = [], []
    for crop, image in enumerate(subject.images if subject.scope != "stratified" else ()):
        rows = slice(*_rows_of(nuclei, crop))
        x, y, area = (nuclei[name][rows] for name in ("x", "y", "area_um2"))
        for place, scores in scored_fields(image, x, y, area):
            main = {key: scores[key] for key in ("area_mean_um2", "area_sd_um2")}
            listed.append({"crop": crop, **place, **main})
            all_scores.append(scores)
    return listed, all_scores


def _why_none(images: Sequence[ImageRecord]) -> str:
    if fault := next(filter(None, (image.fault for image in images)), None):
        return fault
    has_tissue = any(image.analysed_area_mm2 for image in images)
    return "no whole nucleus was found" if has_tissue else "no tissue was found"


def _no_call(count: int, parts: Sequence[Document], is_complete: bool) -> str | None:
    if not is_complete:
        return "the case is incomplete"
    if count < LEAST_NUCLEI_FOR_CALL:
        return f"{count} nuclei were measured, and a call needs {LEAST_NUCLEI_FOR_CALL}"
    if any(part["count"] < LEAST_NUCLEI_IN_REGION for part in parts):
        return f"a region in the mean has fewer than {LEAST_NUCLEI_IN_REGION} nuclei"
    return None


def _notes(subject: Subject, regions: Sequence[Document], count: int, is_coarse: bool) -> list[str]:
    notes = [HOW_TO_MARK] if subject.scope == "all_tissue" and count else []
    for region in regions:
        name, held = region["name"], region["scores"].get("count")
        if not held:
            ending = ", so the case is incomplete" if subject.scope == "case" else ""
            notes.append(f"'{name}' is left out{ending}: {region['reason']}.")
        elif held < LEAST_NUCLEI_IN_REGION:
            notes.append(f"'{name}' has only {held} nuclei, yet weighs as much as any region.")
    if sum(region["scores"].get("count", 0) for region in regions) > count:
        notes.append("Regions overlap: a nucleus counts in each region that holds it.")
    if len({image.sha256 for image in subject.images}) < len(subject.images):
        notes.append("Some crops are copies of each other, and each copy counts.")
    if subject.scope == "stratified":
        if count != STRATIFIED_COUNT:
            notes.append(f"The stratified method takes {STRATIFIED_COUNT} nuclei, not {count}.")
        return notes
    if 0 < count < LEAST_NUCLEI_FOR_CALL:
        notes.append(
            f"Only {count} nuclei were measured; the method takes {LEAST_NUCLEI_FOR_CALL}."
        )
    if is_coarse and count:
        notes.append(
            "The solidity percentages are withheld: the input is coarser than "
            f"{COARSEST_SOLIDITY_MPP} µm/px."
        )
    return notes
