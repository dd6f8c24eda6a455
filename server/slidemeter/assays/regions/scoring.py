"""Slide-level values from a class map: areas, the largest region, and pooled probabilities."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import shapely
from msgspec import Struct

import slidemeter_kernels as kernels
from slidemeter.annotations.regions import Region, holds, united
from slidemeter.assays.class_maps import SMALLEST_TUMOUR_MM2, associated_stroma, region_cells
from slidemeter.assays.subject import Assessment, Subject
from slidemeter.preparation.coarse_map import ClassMap, Mask
from slidemeter.results.notes import Note
from slidemeter.results.objects import Objects
from slidemeter.results.record import ImageRecord, plain

TOP_K = 10
_NOTHING = "no tissue was classed"
_CAN_CUT = "can cut a region in two, so areas and diameters are lower bounds."


class ClassScores(Struct, frozen=True):
    area_mm2: float
    percent: float
    region_count: int
    largest_mm2: float
    largest_diameter_mm: float
    probability_mean: float | None
    probability_max: float | None
    probability_top_k: float | None


class TissueScores(Struct, frozen=True):
    """Where nothing was seen the areas are None, which is not an area of zero."""

    count: int = 0
    tsr_stroma_percent: float | None = None
    tumour_largest_diameter_mm: float | None = None
    classed_mm2: float | None = None
    tumour_mm2: float | None = None
    classes: dict[str, ClassScores] = {}


class _Extent(NamedTuple):
    """How far one class extends. The first two order it, so the greatest has the largest region."""

    largest_mm2: float
    largest_diameter_mm: float
    area_mm2: float
    region_count: int


class _Survey(NamedTuple):
    """One image, or the part of it that is marked. `tiles` is (tiles, classes)."""

    extents: list[_Extent]
    stroma_mm2: float
    tiles: Any


def assess(objects: Objects, subject: Subject) -> Assessment:
    maps = [_Surveyor(image, classes) for _, image, classes in subject.mapped_images()]
    names = maps[0].classes.classes
    wholes = [each.survey(subject.regions) for each in maps]
    by_part = wholes if subject.is_case else [maps[0].survey([r]) for r in subject.regions]
    parts = subject.parts([plain(_scores([each], names)) for each in by_part], "count", _NOTHING)
    scores, lost = _scores(wholes, names), subject.unsearched(parts)
    notes = subject.notes_on(lost)
    if any(image.has_artefacts for image in subject.images):
        notes.append(Note("cut_by_artefact", f"An artefact {_CAN_CUT}"))
    if subject.areas_left:
        notes.append(Note("cut_by_drawing", f"A drawn area {_CAN_CUT}"))
    return Assessment(
        scores=plain(scores),
        reason=None if scores.count else subject.why_none(_NOTHING),
        complete=not (subject.is_case and lost),
        regions=parts,
        notes=notes,
    )


class _Surveyor:
    """Measures parts of one image's class map."""

    def __init__(self, image: ImageRecord, classes: ClassMap) -> None:
        self._image, self.classes = image, classes
        has_both = {"tumour", "stroma"} <= {*classes.classes}
        self._stroma = (
            associated_stroma(classes) if has_both else np.zeros_like(classes.cells, bool)
        )

    def survey(self, regions: Sequence[Region]) -> _Survey:
        """Measure the regions, or all. A cell or a tile belongs where its centre lies."""
        classes, image = self.classes, self._image
        inside = region_cells(regions, image, classes)
        box = np.s_[_span(inside.any(axis=1)), _span(inside.any(axis=0))]
        cells = classes.cells[box] * inside[box]
        extents = [
            _extent(cells == i + 1, classes.cell_um / 1000) for i in range(len(classes.classes))
        ]
        assert classes.tiles is not None
        x_um, y_um, tiles = np.hsplit(classes.tiles, [1, 2])
        if regions:
            tiles = tiles[
                holds(united(regions), x_um[:, 0] / image.mpp_x, y_um[:, 0] / image.mpp_y)
            ]
        stroma_cells = int(np.count_nonzero(self._stroma[box] & inside[box]))
        return _Survey(extents, stroma_cells * (classes.cell_um / 1000) ** 2, tiles)


def _span(is_wanted: Any) -> slice:
    wanted = np.flatnonzero(is_wanted)
    return slice(wanted[0], wanted[-1] + 1) if len(wanted) else slice(0, 0)


def _extent(mask: Mask, cell_mm: float) -> _Extent:
    """The diameter is the longest distance between two corners of the region's cells."""
    pieces = kernels.components(kernels.mask_runs(mask))
    if not len(pieces):
        return _Extent(0.0, 0.0, 0.0, 0)
    areas = pieces.areas()
    row, start, stop = pieces.take(np.array([areas.argmax()])).runs.T
    corners = np.vstack([np.column_stack([x, y]) for x in (start, stop) for y in (row, row + 1)])
    hull = shapely.get_coordinates(shapely.linestrings(corners).convex_hull) @ [1, 1j]
    diameter = float(np.abs(hull - hull[:, None]).max())
    largest, total = float(areas.max()), float(areas.sum())
    return _Extent(largest * cell_mm**2, diameter * cell_mm, total * cell_mm**2, len(pieces))


def _scores(surveys: Sequence[_Survey], names: Sequence[str]) -> TissueScores:
    """Pool several images: areas add up, and the largest region is that of any one."""
    total_mm2 = sum(extent.area_mm2 for survey in surveys for extent in survey.extents)
    if not total_mm2:
        return TissueScores()
    ranked = np.sort(np.concatenate([survey.tiles for survey in surveys]), axis=0)
    classes = {}
    for index, name in enumerate(names):
        extents, tiles = [survey.extents[index] for survey in surveys], ranked[:, index]
        area_mm2, largest = sum(each.area_mm2 for each in extents), max(extents)
        classes[name] = ClassScores(
            area_mm2=area_mm2,
            percent=100 * area_mm2 / total_mm2,
            region_count=sum(each.region_count for each in extents),
            largest_mm2=largest.largest_mm2,
            largest_diameter_mm=largest.largest_diameter_mm,
            probability_mean=_mean(tiles),
            probability_max=_mean(tiles[-1:]),
            probability_top_k=_mean(tiles[-TOP_K:]),
        )
    tumour, ratio = classes.get("tumour"), None
    if tumour and "stroma" in classes and tumour.largest_mm2 >= SMALLEST_TUMOUR_MM2:
        stroma_mm2 = sum(survey.stroma_mm2 for survey in surveys)
        ratio = 100 * stroma_mm2 / (stroma_mm2 + tumour.area_mm2)
    return TissueScores(
        count=sum(each.region_count for each in classes.values()),
        tsr_stroma_percent=ratio,
        tumour_largest_diameter_mm=tumour.largest_diameter_mm if tumour else None,
        classed_mm2=total_mm2,
        tumour_mm2=tumour.area_mm2 if tumour else None,
        classes=classes,
    )


def _mean(values: Any) -> float | None:
    return float(values.mean()) if len(values) else None
