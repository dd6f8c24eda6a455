"""What a reviewer's drawn areas leave of a result to be scored."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import shapely
from msgspec import structs

from slidemeter.annotations.geojson import polygonal
from slidemeter.annotations.outlines import filled
from slidemeter.annotations.regions import Region, holds, united
from slidemeter.errors import UsageError
from slidemeter.preparation.artefacts import Artefacts, fault_of
from slidemeter.preparation.coarse_map import ClassMap, CoarseMap, Mask
from slidemeter.results.objects import rows_of_crop
from slidemeter.results.record import ImageRecord, Scope
from slidemeter.review.changes import EXCLUDE, INCLUDE, Edits
from slidemeter.review.stored import StoredResult


class AreaLeft:
    """The `subject` that the drawn areas leave, and which of the objects it `holds`.

    An area to include acts as a marked region does. An excluded one becomes glass. In a case,
    where the crops are the regions, so does all that lies outside a crop's included areas.
    """

    def __init__(self, stored: StoredResult, edits: Edits) -> None:
        subject, places = stored.subject, stored.columns(("x", "y", "crop"))
        images, class_maps, areas_left = list(subject.images), list(subject.class_maps), {}
        regions = () if subject.is_case else stored.judged(_regions(subject.regions, edits))
        self.holds = np.ones(stored.count, bool)
        for crop in {each.crop for each in edits.areas.values()}:
            image, rows = images[crop], rows_of_crop(places, crop)
            removed = _removed(edits, crop, image, subject.is_case)
            left = united(regions) if regions else _frame(image).difference(removed)
            image = images[crop] = _measured(stored, crop, polygonal(left))
            areas_left[crop] = left
            self.holds[rows] = holds(left, places["x"][rows], places["y"][rows]) & (not image.fault)
            if classes := class_maps[crop]:
                class_maps[crop] = _without(
                    classes, _frame(image) if image.fault else removed, image
                )
        if any(region.fault for region in regions):
            sound = united([region for region in regions if not region.fault])
            self.holds &= holds(sound, places["x"], places["y"])
        scope: Scope = "regions" if regions else subject.scope
        self.subject = replace(
            subject,
            scope=scope,
            images=images,
            regions=regions,
            cutoffs=stored.record.provenance.cutoffs_for(scope),
            class_maps=class_maps,
            areas_left=areas_left,
            included={
                crop: polygonal(shapely.union_all([each.area for each in drawn]))
                for crop in areas_left
                if (drawn := edits.drawn(INCLUDE, crop))
            },
        )
        self.class_overlay = cache(partial(stored.assay.class_overlay, self.subject))


def _regions(submitted: Sequence[Region], edits: Edits) -> Sequence[Region]:
    drawn = [Region(f"Area {each.revision}", None, each.area) for each in edits.drawn(INCLUDE, 0)]
    if drawn and submitted:
        drawn = [replace(r, area=polygonal(r.area.intersection(united(submitted)))) for r in drawn]
        if any(region.area.is_empty for region in drawn):
            raise UsageError("that lies outside the submitted regions, which alone were searched")
    regions, excluded = drawn or submitted, [each.area for each in edits.drawn(EXCLUDE, 0)]
    if not (regions and excluded):
        return regions
    removed = shapely.union_all(excluded)
    cut = [replace(region, area=polygonal(region.area.difference(removed))) for region in regions]
    if not (left := [region for region in cut if not region.area.is_empty]):
        raise UsageError("no part of the regions would be left; sign off with no score instead")
    return left


def _frame(image: ImageRecord) -> Any:
    """The whole image with a margin, for the cells and centres that lie on the image's edge."""
    return shapely.box(0, 0, image.width_px + 64 / image.mpp, image.height_px + 64 / image.mpp)


def _removed(edits: Edits, crop: int, image: ImageRecord, is_case: bool) -> Any:
    areas = [each.area for each in edits.drawn(EXCLUDE, crop)]
    if is_case and (included := [each.area for each in edits.drawn(INCLUDE, crop)]):
        areas.append(_frame(image).difference(shapely.union_all(included)))
    return polygonal(shapely.union_all(areas))


def _cells_in(area: Any, cells: CoarseMap | ClassMap, image: ImageRecord) -> Mask:
    if area.is_empty:
        return np.zeros(cells.cells.shape, bool)
    return filled([area], image.size_px(cells.cell_um), cells.cells.shape)


def _measured(stored: StoredResult, crop: int, left: Any) -> ImageRecord:
    """An image's record for the area that is left. The limit on artefacts holds here too."""
    image, tissue, flaws = stored.images[crop], stored.tissue(crop), stored.artefacts(crop)
    size_um = image.width_px * image.mpp_x, image.height_px * image.mpp_y
    is_any_left = left.intersection(shapely.box(0, 0, image.width_px, image.height_px)).area > 0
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
