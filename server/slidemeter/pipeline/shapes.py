"""From shapes to the rows of `objects.parquet`."""

from typing import NamedTuple

import numpy as np

import slidemeter_kernels as kernels
from slidemeter.inference.manifest import SHAPE_MPP
from slidemeter.results.objects import Outlined
from slidemeter.slides import Scale


class ShapeGrid(NamedTuple):
    """The pixels that shapes are made of: how many span the image, and how large one is."""

    width: int
    height: int
    pixel_px: tuple[float, float]
    pixel_um2: float


def standard_grid(width_px: int, height_px: int, scale: Scale) -> ShapeGrid:
    """The 0.25 µm grid over an image."""
    x, y = SHAPE_MPP / scale.x, SHAPE_MPP / scale.y
    width, height = (max(int(round(size, 2)), 1) for size in (width_px / x, height_px / y))
    return ShapeGrid(width, height, (x, y), SHAPE_MPP**2)


def measured(shapes: kernels.Shapes, grid: ShapeGrid) -> Outlined:
    found = kernels.measure_shapes(shapes)
    top, left, bottom, right = (found[side] for side in ("top", "left", "bottom", "right"))
    x, y = grid.pixel_px
    columns = {
        "x": (found["centroid_column"] + 0.5) * x,
        "y": (found["centroid_row"] + 0.5) * y,
        "on_edge": (top <= 0) | (left <= 0) | (bottom >= grid.height) | (right >= grid.width),
        "area_um2": found["area"] * grid.pixel_um2,
        "eccentricity": found["eccentricity"],
        "solidity": found["solidity"],
        "x_min": np.floor(left * x).astype(np.int32),
        "y_min": np.floor(top * y).astype(np.int32),
        "x_max": np.ceil(right * x).astype(np.int32),
        "y_max": np.ceil(bottom * y).astype(np.int32),
    }
    return Outlined(columns, shapes)
