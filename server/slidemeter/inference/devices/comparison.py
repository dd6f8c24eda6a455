"""The test that a GPU or a Triton must pass: a drawn tile gives the objects that the CPU finds."""

from typing import Any

import numpy as np
from PIL import Image

from slidemeter.clock import Clock
from slidemeter.inference.cleanup import cleaned_maps
from slidemeter.inference.devices.cpu import Device
from slidemeter.inference.manifest import Model
from slidemeter.preparation.stain import IRON
from slidemeter.slides import Pixels, drawn

CHECK_TILE_PX = 512
# A total may differ from the CPU's by this share, or by that of this many objects.
TOLERANCE = 0.01
SPARE_OBJECTS = 2


def disagreement(model: Model, tested: Device, cpu: Device, turns: int = 1) -> str | None:
    """How a device differs from the CPU, if it does. GPUs take `turns`, one each."""
    wanted = _totals(cpu, model)
    slack = max(min(SPARE_OBJECTS / (wanted.get("count") or np.inf), 0.05), TOLERANCE)
    for found in (_totals(tested, model) for _ in range(turns)):
        for name, total in wanted.items():
            if abs(found[name] - total) > total * slack:
                return (
                    f"on a test tile, '{model.name}' gives a total {name} of {found[name]:g}, "
                    f"where the CPU gives {total:g}"
                )
    return None


def _totals(device: Device, model: Model) -> dict[str, float]:
    """Of the maps, and of the objects in them."""
    kernels = device.kernels
    with device.maps(model, [_tile(model)], Clock()) as maps:
        if model.takes_whole_tiles:
            return {"size of the values": float(abs(maps).sum())}
        columns: dict[str, Any] = {"probability": maps, "likeliest class": maps.max(axis=1)}
        if model.task == "instances":
            maps = cleaned_maps(maps, model)
            growth = model.separation_thresholds, model.zoom, model.growth_steps
            measured = kernels.measure_shapes(kernels.separate_tiles(maps, [(0, 0)], *growth))
            names = "area", "solidity", "eccentricity", "centroid_row", "centroid_column"
            columns |= {"count": measured["area"] > 0} | {name: measured[name] for name in names}
        elif model.task == "points":
            peaks, _ = kernels.find_peaks_in_tiles(maps[:, :2], *model.peak_rule)
            columns |= {"count": peaks.height > 0, "row": peaks.row, "value": peaks.value}
        return {name: float(column.sum()) for name, column in columns.items()}


def _tile(model: Model) -> Pixels:
    least, most = model.window_bounds_px
    side = min(max(CHECK_TILE_PX // model.stride_px * model.stride_px, least), most)
    is_iron = model.stain == IRON
    drawn_px = min(round(side * model.mpp / (1.0 if is_iron else drawn.MPP)), 2048)
    rgb = (drawn.draw_cytospin if is_iron else drawn.draw_tissue)(drawn_px, drawn_px)[0]
    return np.asarray(Image.fromarray(rgb).resize((side, side), Image.Resampling.BOX))
