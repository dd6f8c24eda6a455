"""How much of each region or crop was analysed, from a result's stored maps."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from slidemeter.annotations.outlines import rasterised
from slidemeter.annotations.regions import Region, placed, read_written_regions
from slidemeter.errors import InputError
from slidemeter.preparation.artefacts import lost_percent
from slidemeter.preparation.coarse_map import ClassMap, CoarseMap
from slidemeter.results import folders
from slidemeter.results.record import Record


class PartAreas(NamedTuple):
    """A value is None where it is unknown, as where artefacts were not looked for."""

    mpp: float | None = None
    analysed_area_mm2: float | None = None
    artefact_percent: float | None = None


def stored_regions(record: Record, folder: Path) -> list[Region]:
    """The regions that a result was scored in, in the slide's frame."""
    if record.is_case or not record.regions:
        return []
    image, written = record.images[0], read_written_regions(folder / folders.REGIONS_FILE)
    return placed(written, image.qupath_origin_px, image.width_px, image.height_px).regions


def areas_of_parts(record: Record, folder: Path) -> list[PartAreas]:
    """One for each of the record's `regions`."""
    found, mpp = [], None if record.is_case else record.slide.mpp
    if record.is_case:
        for crop in record.images:
            clean, flaws = crop.analysed_area_mm2, crop.artefact_mm2
            found.append(PartAreas(crop.mpp, clean, lost_percent(flaws, clean) if flaws else None))
    elif not record.provenance.models:  # given outlines count wherever they are
        found = [PartAreas(mpp, part.area_mm2) for part in record.regions]
    elif record.regions:
        with suppress(InputError, OSError):  # a user has removed the maps
            found = _of_regions(record, folder, stored_regions(record, folder))
    return [*found, *[PartAreas(mpp)] * len(record.regions)][: len(record.regions)]


def _of_regions(record: Record, folder: Path, regions: Sequence[Region]) -> list[PartAreas]:
    image = record.images[0]
    tissue = CoarseMap.load(folders.map_path(folder, folders.TISSUE_MAP, 0, False))
    flaws = ClassMap(np.zeros(tissue.cells.shape, np.uint8), tissue.cell_um, ())
    if image.artefact_mm2:
        flaws = ClassMap.load(folders.map_path(folder, folders.ARTEFACT_MAP, 0, False))
    # 0 is glass, 1 is clean tissue, and the rest are the kinds of artefact.
    kinds, kind_count = (flaws.cells + 1) * tissue.cells, len(flaws.classes) + 2
    extents_um = image.height_px * image.mpp_y, image.width_px * image.mpp_x
    heights_mm, widths_mm = (
        np.clip(extent - np.arange(count) * tissue.cell_um, 0, tissue.cell_um) / 1000
        for extent, count in zip(extents_um, kinds.shape, strict=True)
    )
    areas_mm2 = np.zeros((len(regions), kind_count))
    shapes, places = rasterised([each.area for each in regions], image.size_px(tissue.cell_um))
    for place, runs in zip(places, np.split(shapes.runs, shapes.offsets[1:-1]), strict=False):
        for row, start, stop in runs[runs[:, 0] < len(kinds)].tolist():
            by_kind = np.bincount(kinds[row, start:stop], widths_mm[start:stop], kind_count)
            areas_mm2[place] += heights_mm[row] * by_kind
    found = []
    for _, clean, *flawed in areas_mm2.tolist():
        lost = lost_percent(dict(zip(flaws.classes, flawed, strict=True)), clean)
        found.append(PartAreas(image.mpp, clean, lost if flawed else None))
    return found
