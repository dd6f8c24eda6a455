"""From a `points` model's maps to the rows of `objects.parquet`."""

from dataclasses import dataclass

import numpy as np

import slidemeter_kernels as kernels
from slidemeter.inference.manifest import Model
from slidemeter.objects import Columns
from slidemeter.pipeline.tiling import Tile
from slidemeter.slides import Pixels, Scale

HIGHEST_GRADE = 4


@dataclass(frozen=True)
class PointFinder:
    """A peak belongs to the tile whose core holds it, and is judged with the halo in view."""

    model: Model
    scale: Scale
    width_px: int
    height_px: int

    def in_tile(self, tile: Tile, maps: Pixels) -> Columns:
        model, step = self.model, self.model.map_px
        rows, columns = tile.core.within(tile.window)
        core = rows.start // step, columns.start // step, rows.stop // step, columns.stop // step
        radius = model.suppression_um / model.map_um
        peaks = kernels.find_peaks(maps[0], maps[1], 255 * model.thresholds[0], radius, core)
        x = (peaks.column + (tile.window.left // step + 0.5)) * (model.map_um / self.scale.x)
        y = (peaks.row + (tile.window.top // step + 0.5)) * (model.map_um / self.scale.y)
        edge_px = np.minimum(np.minimum(x, self.width_px - x), np.minimum(y, self.height_px - y))
        found = {
            "x": x,
            "y": y,
            "on_edge": edge_px * self.scale.mpp < model.suppression_um,
            "confidence": peaks.height / 255,
            **self._kinds(peaks.value / 255),
        }
        # Beyond the edge lies only the mirrored padding.
        return {name: column[edge_px >= 0] for name, column in found.items()}

    def _kinds(self, value: np.ndarray) -> Columns:
        if (kind := self.model.classes[1]) == "grade":
            grade = HIGHEST_GRADE * value
            return {"grade": np.floor(grade + 0.5).astype(np.int32), "grade_continuous": grade}
        is_of_kind = value >= self.model.thresholds[1]
        return {"class": np.where(is_of_kind, kind, "other"), "class_probability": value}
