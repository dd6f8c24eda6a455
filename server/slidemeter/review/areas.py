"""What a reviewer's drawn areas leave of a result to be scored."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np
import shapely
from msgspec import structs
from numpy.typing import NDArray

import slidemeter_kernels as kernels
from slidemeter.annotations.geometry import polygonal
from slidemeter.annotations.outlines import filled, rasterised
from slidemeter.annotations.regions import Region, holds, united
from slidemeter.errors import UsageError
from slidemeter.preparation.artefacts import Artefacts, fault_of
from slidemeter.preparation.coarse_map import ClassMap, CoarseMap, Mask
from slidemeter.results.objects import Objects, rows_of_crop
from slidemeter.results.record import ImageRecord, Scope
from slidemeter.review.changes import EXCLUDE, INCLUDE, PAINT
from slidemeter.review.edits import DrawnArea, Edits
from slidemeter.review.stored import StoredResult

_CERTAIN = 255


class AreaLeft:
    """The `subject` that the drawn areas leave, and which objects it holds.

    An area to include acts as a marked region does. An excluded one becomes glass. In a case,
    where the crops are the regions, so does all that lies outside a crop's included areas.
    """

    def __init__(self, stored: StoredResult, edits: Edits) -> None:
        subject, areas_left, included = stored.subject, {}, {}
        images, class_maps, regions = (
            list(subject.images),
            list(subject.class_maps),
            subject.regions,
        )
        for crop in {each.crop for each in edits.areas.values()}:
            image, classes = images[crop], class_maps[crop]
            if classes:
                classes = class_maps[crop] = painted(classes, edits.drawn(PAINT, crop), image)
            marked, excluded = (_merged(edits.drawn(kind, crop)) for kind in (INCLUDE, EXCLUDE))
            if not (marked or excluded):
                continue
            removed = _whole(excluded)
            if marked:
                included[crop] = _whole(marked)
            if not subject.is_case:
                regions = stored.judged(_regions(subject.regions, marked, excluded))
            elif marked:
                removed = polygonal(removed.union(_frame(image).difference(included[crop])))
            if regions:
                left = _whole(regions) if marked else united(regions)
            else:
                left = polygonal(_frame(image).difference(removed))
            areas_left[crop] = left
            image = images[crop] = _measured(stored, crop, left)
            if classes:
                glass = _frame(image) if image.fault else removed
                class_maps[crop] = _without(classes, glass, image)
        scope: Scope = "regions" if regions else subject.scope
        self.subject = replace(
            subject,
            scope=scope,
            images=images,
            regions=regions,
            cutoffs=stored.record.provenance.cutoffs_for(scope),
            class_maps=class_maps,
            areas_left=areas_left,
            included=included,
        )
        self.class_overlay = cache(partial(stored.assay.class_overlay, self.subject))

    def holds(self, objects: Objects) -> NDArray[np.bool_]:
        places, subject = objects.columns(("x", "y", "crop")), self.subject
        held = np.ones(len(places["x"]), bool)
        is_spoilt = any(region.fault for region in subject.regions)
        for crop in [0] if is_spoilt else subject.areas_left:
            rows = rows_of_crop(places, crop)
            held[rows] = self.covers(crop, places["x"][rows], places["y"][rows])
        return held

    def covers(self, crop: int, x: NDArray[Any], y: NDArray[Any]) -> NDArray[np.bool_]:
        """Whether each of these places is scored."""
        image, regions = self.subject.images[crop], self.subject.regions
        area = self.subject.areas_left.get(crop)
        if regions and (area is None or any(region.fault for region in regions)):
            area = united([region for region in regions if not region.fault])
        return holds(_frame(image) if area is None else area, x, y) & (not image.fault)


def painted(classes: ClassMap, strokes: Sequence[DrawnArea], image: ImageRecord) -> ClassMap:
    """The map under a reviewer's paint, which is certain. What was not searched stays so."""
    if not strokes:
        return classes
    paint = np.zeros(classes.cells.shape, np.uint8)
    for stroke in strokes:
        value = classes.classes.index(str(stroke.class_name)) + 1
        shapes = _stroke_cells(stroke, image.size_px(classes.cell_um))
        kernels.paint(shapes, np.full(len(shapes), value), paint)
    is_painted, certainty = (paint > 0) & (classes.cells > 0), classes.certainty
    if certainty is not None and (certainty[is_painted] < _CERTAIN).any():
        certainty = np.where(is_painted, np.uint8(_CERTAIN), certainty)
    return replace(classes, cells=np.where(is_painted, paint, classes.cells), certainty=certainty)


@lru_cache(1024)
def _stroke_cells(stroke: DrawnArea, cell_px: tuple[float, float]) -> kernels.Shapes:
    return rasterised([stroke.area], cell_px)[0]


def _merged(drawn: Sequence[DrawnArea]) -> list[Region]:
    """One region for each group of areas that meet, so that no part weighs twice."""
    if not drawn:
        return []
    areas, first = [each.area for each in drawn], np.arange(len(drawn))
    one, other = shapely.STRtree(areas).query(areas, "intersects")
    while (first[one] != first[other]).any():
        np.minimum.at(first, one, first[other])
    groups: dict[int, list[DrawnArea]] = {}
    for group, each in zip(first.tolist(), drawn, strict=True):
        groups.setdefault(group, []).append(each)
    return [_region_of(*group) for group in groups.values()]


@lru_cache(2048)
def _region_of(*drawn: DrawnArea) -> Region:
    name = "Area " + " + ".join(str(each.revision) for each in drawn)
    return Region(name, None, polygonal(shapely.union_all([each.area for each in drawn])))


def _whole(apart: Sequence[Region]) -> Any:
    """The union of regions that do not meet."""
    return (
        shapely.multipolygons(shapely.get_parts([region.area for region in apart]))
        if apart
        else shapely.MultiPolygon()
    )


def _regions(
    submitted: Sequence[Region], marked: Sequence[Region], excluded: Sequence[Region]
) -> Sequence[Region]:
    if marked and submitted:
        searched = united(submitted)
        marked = [replace(r, area=polygonal(r.area.intersection(searched))) for r in marked]
        if any(region.area.is_empty for region in marked):
            raise UsageError("that lies outside the submitted regions, which alone were searched")
    regions = list(marked or submitted)
    if not (regions and excluded):
        return regions
    holes = shapely.STRtree([each.area for each in excluded])
    cut, by = holes.query([region.area for region in regions], "intersects")
    for index in np.unique(cut).tolist():
        removed = _whole([excluded[each] for each in by[cut == index]])
        area = polygonal(regions[index].area.difference(removed))
        regions[index] = replace(regions[index], area=area)
    if not (left := [region for region in regions if not region.area.is_empty]):
        raise UsageError("no part of the regions would be left; sign off with no score instead")
    return left


def _frame(image: ImageRecord) -> Any:
    """The whole image with a margin, for the cells and centres that lie on the image's edge."""
    return shapely.box(0, 0, image.width_px + 64 / image.mpp, image.height_px + 64 / image.mpp)


def _cells_in(area: Any, cells: CoarseMap | ClassMap, image: ImageRecord) -> Mask:
    if area.is_empty:
        return np.zeros(cells.cells.shape, bool)
    return filled([area], image.size_px(cells.cell_um), cells.cells.shape)


def _measured(stored: StoredResult, crop: int, left: Any) -> ImageRecord:
    """An image's record for the area that is left. The limit on artefacts holds here too."""
    image, tissue, flaws = stored.images[crop], stored.tissue(crop), stored.artefacts(crop)
    size_um = image.width_px * image.mpp_x, image.height_px * image.mpp_y
    is_any_left = shapely.clip_by_rect(left, 0, 0, image.width_px, image.height_px).area > 0
    covered = replace(tissue, cells=tissue.cells & _cells_in(left, tissue, image) & is_any_left)
    clean = replace(covered, cells=covered.cells & (flaws.cells == 0)) if flaws else covered
    clean_mm2, fault = clean.area_mm2(*size_um), None
    if flawed_mm2 := flaws and Artefacts(flaws).areas_mm2(covered, size_um):
        fault = fault_of(flawed_mm2, clean_mm2)
    if image.analysed_area_mm2 and not covered.cells.any():
        fault = "the reviewer's areas leave no tissue"
    return structs.replace(
        image,
        analysed_area_mm2=clean_mm2,
        artefact_mm2=flawed_mm2 or None,
        fault=image.fault or fault,
    )


def _without(classes: ClassMap, removed: Any, image: ImageRecord) -> ClassMap:
    if (tiles := classes.tiles) is not None:
        tiles = tiles[~holds(removed, tiles[:, 0] / image.mpp_x, tiles[:, 1] / image.mpp_y)]
    return replace(classes, cells=classes.cells * ~_cells_in(removed, classes, image), tiles=tiles)
