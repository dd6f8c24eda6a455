"""The part of a slide whose objects count: its tissue, or the tissue within marked regions."""

from dataclasses import replace

import numpy as np
import shapely

import slidemeter_kernels as kernels
from slidemeter.annotations.outlines import rasterised
from slidemeter.annotations.regions import Marking, holds, united
from slidemeter.objects import Outlined
from slidemeter.preparation.coarse_map import CoarseMap
from slidemeter.slides import Scale

# A nucleus in pale stroma may lie a little off the map. The search goes further, to find it whole.
COUNTED_MARGIN_UM, MARGIN_UM = 16.0, 32.0


class Coverage:
    def __init__(self, tissue: CoarseMap, marking: Marking | None, scale: Scale) -> None:
        self._tissue, self._scale = tissue, scale
        self._counted = tissue.grown(COUNTED_MARGIN_UM)
        self._marked = united(marking.regions) if marking else None

    def searched(self) -> CoarseMap:
        if self._marked is None:
            return self._tissue.grown(MARGIN_UM)
        # Widened first, as a thin region may hold no cell's centre.
        reach_px = self._tissue.cell_um / self._scale.mpp
        outline = shapely.simplify(self._marked, reach_px / 8)
        widened = shapely.buffer(outline, reach_px, quad_segs=2)
        return self._inside(widened, self._counted).grown(MARGIN_UM)

    def area_mm2(self, width_px: int, height_px: int) -> float:
        covered = self._tissue if self._marked is None else self._inside(self._marked, self._tissue)
        return covered.area_mm2(width_px * self._scale.x, height_px * self._scale.y)

    def within(self, objects: Outlined) -> Outlined:
        """Those whose centroid is covered."""
        x, y = objects.columns["x"], objects.columns["y"]
        covered = self._counted.at(x * self._scale.x, y * self._scale.y)
        if self._marked is not None:
            covered &= holds(self._marked, x, y)
        return objects if covered.all() else objects.where(covered)

    def _inside(self, area: object, cells: CoarseMap) -> CoarseMap:
        cell_um = self._tissue.cell_um
        shapes, _ = rasterised([area], (cell_um / self._scale.x, cell_um / self._scale.y))
        inside = np.zeros(self._tissue.cells.shape, np.uint8)
        kernels.paint(shapes, np.ones(len(shapes)), inside)
        return replace(cells, cells=cells.cells & inside.view(bool))
