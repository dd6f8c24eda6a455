"""The part of a slide whose objects count: its tissue, or the tissue within marked regions."""

from dataclasses import replace

import shapely

from slidemeter.annotations.outlines import filled
from slidemeter.annotations.regions import Marking, holds, united
from slidemeter.preparation.coarse_map import CoarseMap, Mask
from slidemeter.results.objects import Columns
from slidemeter.slides import Scale

# A nucleus in pale stroma may lie a little off the map. The search goes further, to find it whole.
COUNTED_MARGIN_UM = 16.0
MARGIN_UM = 32.0


class Coverage:
    """Where one image is searched, and which of the objects found there count."""

    def __init__(
        self, tissue: CoarseMap, marking: Marking | None, scale: Scale, flawed: Mask | None = None
    ) -> None:
        self._tissue, self._scale = tissue, scale
        self._counted = tissue.grown(COUNTED_MARGIN_UM)
        if flawed is not None:
            self._counted = replace(self._counted, cells=self._counted.cells & ~flawed)
        self._marked = united(marking.regions) if marking else None

    def searched(self, beyond_um: float = 0) -> CoarseMap:
        """What a network must see. With `beyond_um`, also the tissue that far around regions."""
        if self._marked is None:
            return self._tissue.grown(MARGIN_UM)
        # Widened first, as a thin region may hold no cell's centre.
        cell_px = self._tissue.cell_um / self._scale.mpp
        outline = shapely.simplify(self._marked, cell_px / 8)
        widened = shapely.buffer(outline, cell_px + 1.1 * beyond_um / self._scale.mpp, quad_segs=2)
        return self._inside(widened, self._counted).grown(MARGIN_UM)

    def covered(self) -> CoarseMap:
        return self._tissue if self._marked is None else self._inside(self._marked, self._tissue)

    def area_mm2(self, width_px: int, height_px: int) -> float:
        return self.covered().area_mm2(width_px * self._scale.x, height_px * self._scale.y)

    def holds(self, objects: Columns) -> Mask:
        x, y = objects["x"], objects["y"]
        covered = self._counted.at(x * self._scale.x, y * self._scale.y)
        return covered if self._marked is None else covered & holds(self._marked, x, y)

    def _inside(self, area: object, cells: CoarseMap) -> CoarseMap:
        cell_px = cells.cell_um / self._scale.x, cells.cell_um / self._scale.y
        return replace(cells, cells=cells.cells & filled([area], cell_px, cells.cells.shape))
