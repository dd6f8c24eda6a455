"""Ink, folds, blur and edges on a slide, and how much of its tissue they may cost."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

import slidemeter_kernels as kernels
from slidemeter.annotations.outlines import rasterised
from slidemeter.annotations.regions import Region
from slidemeter.preparation.coarse_map import ClassMap, CoarseMap, Mask, dilated
from slidemeter.results.record import ImageRecord

ON_GLASS = "on_glass"
MOST_LOST_PERCENT = 50


@dataclass(frozen=True)
class Artefacts:
    """Where the artefacts are. `map` has the tissue map's cells, and covers the glass too."""

    map: ClassMap

    @property
    def marks(self) -> Mask:
        """What can lie on bare glass as well."""
        return np.asarray((self.map.cells > 0) & ~self.map.of("blur") & ~self.map.of("fold"))

    def beside(self, clean: Mask) -> "Artefacts":
        """Marks that touch no clean tissue lie on glass, whatever they look like."""
        ids = kernels.label(marks := self.marks)
        is_apart = marks & ~np.isin(ids, ids[dilated(clean, 1) & marks])
        cells = np.where(is_apart, np.uint8(self.map.classes.index(ON_GLASS) + 1), self.map.cells)
        return Artefacts(replace(self.map, cells=cells))

    def areas_mm2(self, covered: CoarseMap, size_um: tuple[float, float]) -> dict[str, float]:
        parts = {name: covered.cells & self.map.of(name) for name in self.map.classes}
        return {k: replace(covered, cells=cells).area_mm2(*size_um) for k, cells in parts.items()}


def lost_percent(areas_mm2: dict[str, float], clean_mm2: float) -> float:
    """The share of the tissue that artefacts cover. What lies on bare glass was never tissue."""
    lost_mm2 = sum(area for name, area in areas_mm2.items() if name != ON_GLASS)
    return 100 * lost_mm2 / (lost_mm2 + clean_mm2) if lost_mm2 else 0.0


def fault_of(areas_mm2: dict[str, float], clean_mm2: float) -> str | None:
    """Why the tissue must not be scored, if artefacts cover too much of it."""
    if (percent := lost_percent(areas_mm2, clean_mm2)) <= MOST_LOST_PERCENT:
        return None
    worst = max((name for name in areas_mm2 if name != ON_GLASS), key=areas_mm2.__getitem__)
    return (
        f"artefacts, mostly {worst}, cover {percent:.0f}% of the tissue, and the limit is "
        f"{MOST_LOST_PERCENT}%; clean or recut the slide as needed, and rescan it"
    )


def judged_regions(
    regions: Sequence[Region], tissue: CoarseMap, flaws: ClassMap, image: ImageRecord
) -> list[Region]:
    """The regions, each with a `fault` if artefacts cover too much of it."""
    listed, clean = [replace(region, fault=None) for region in regions], len(flaws.classes) + 1
    if not (listed and flaws.cells.any()):
        return listed
    kinds = np.where(flaws.cells, flaws.cells, np.uint8(clean)) * tissue.cells
    cell_px = image.size_px(tissue.cell_um)
    shapes, places = rasterised([region.area for region in regions], cell_px)
    for place, runs in zip(places, np.split(shapes.runs, shapes.offsets[1:-1]), strict=False):
        rows = (kinds[row, start:stop] for row, start, stop in runs if row < len(kinds))
        _, *flawed, left = np.bincount(np.concatenate([[0], *rows]), minlength=clean + 1).tolist()
        fault = fault_of(dict(zip(flaws.classes, flawed, strict=True)), left)
        listed[place] = replace(listed[place], fault=fault)
    return listed
