"""From a `points` model's maps to the rows of `objects.parquet`."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

import slidemeter_kernels as kernels
from slidemeter.inference.devices.cpu import Device
from slidemeter.inference.manifest import Model
from slidemeter.pipeline.detectors.object_maps import likeliest_class
from slidemeter.pipeline.tiling import Tile
from slidemeter.results.objects import Columns
from slidemeter.slides import Pixels, Scale

HIGHEST_GRADE = 4


@dataclass(frozen=True)
class PointFinder:
    """Finds cells as the peaks of a model's first map, and reads its other maps at each.

    A peak belongs to the tile whose core holds it, and is judged with the halo in view.
    """

    model: Model
    device: Device
    scale: Scale
    width_px: int
    height_px: int

    def in_tiles(self, tiles: Sequence[Tile], maps: Pixels) -> Columns:
        model, step, to_host = self.model, self.model.map_px, self.device.to_host
        rows, columns = tiles[0].core.within(tiles[0].window)
        core = rows.start // step, columns.start // step, rows.stop // step, columns.stop // step
        # The kernel reads one map at each peak, and the peaks are the same for every map.
        values = []
        for index in range(1, len(model.classes)):
            pair = maps[:, : index + 1 : index]
            on_device, tile_of = self.device.kernels.find_peaks_in_tiles(
                pair, *model.peak_rule, core
            )
            peaks = kernels.Peaks(*map(to_host, on_device))
            values.append(peaks.value / 255)
        top, left = (np.array([tile.window[:2] for tile in tiles]) // step)[to_host(tile_of)].T
        x = (peaks.column + (left + 0.5)) * (model.map_um / self.scale.x)
        y = (peaks.row + (top + 0.5)) * (model.map_um / self.scale.y)
        edge_px = np.minimum(np.minimum(x, self.width_px - x), np.minimum(y, self.height_px - y))
        found = {
            "x": x,
            "y": y,
            "on_edge": edge_px * self.scale.mpp < model.suppression_um,
            "confidence": peaks.height / 255,
            **self._kinds(np.column_stack(values)),
        }
        # Beyond the edge lies only the mirrored padding.
        return {name: column[edge_px >= 0] for name, column in found.items()}

    def _kinds(self, values: np.ndarray) -> Columns:
        """A single map is a grade, or one class against `other`. Of several, the highest wins."""
        if len(names := self.model.classes[1:]) > 1:
            return likeliest_class(names, values)
        kind, value = names[0], values[:, 0]
        if kind == "grade":
            grade = HIGHEST_GRADE * value
            return {"grade": np.floor(grade + 0.5).astype(np.int32), "grade_continuous": grade}
        is_of_kind = value >= self.model.thresholds[1]
        return {"class": np.where(is_of_kind, kind, "other"), "class_probability": value}
