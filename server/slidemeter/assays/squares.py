"""A grid of 500 µm squares, fixed to an image's origin."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slidemeter.results.record import ImageRecord

SIDE_UM = 500.0


class Squares:
    """The squares over one image, numbered in raster order."""

    def __init__(self, image: ImageRecord) -> None:
        self._image = image
        self._across = math.floor(image.width_px * image.mpp_x / SIDE_UM) + 1
        self.count = self._across * (math.floor(image.height_px * image.mpp_y / SIDE_UM) + 1)

    def at(self, x_um: NDArray[Any], y_um: NDArray[Any]) -> NDArray[np.int64]:
        rows, columns = ((um // SIDE_UM).astype(np.int64) for um in (y_um, x_um))
        return np.asarray(rows * self._across + columns)

    def place(self, index: int) -> dict[str, float]:
        """A square's rectangle, as one of a record's `fields` gives it."""
        image, (row, column) = self._image, divmod(index, self._across)
        width, height = SIDE_UM / image.mpp_x, SIDE_UM / image.mpp_y
        return {
            "x": column * width,
            "y": row * height,
            "width_px": min(width, image.width_px - column * width),
            "height_px": min(height, image.height_px - row * height),
        }
