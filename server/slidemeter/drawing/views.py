"""Parts of an image, and what is laid over them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from slidemeter.pages import overlay_address
from slidemeter.results.objects import Columns, rows_of_crop
from slidemeter.results.record import ImageRecord, Scores, number_in

MOST_OVERLAY_PX = 1500
# An object whose centre lies this far outside a window may still reach into it.
OBJECT_MARGIN_UM = 30.0
Rgba = tuple[int, int, int, int]


class Window(NamedTuple):
    """A rectangle of an image, in level-0 pixels."""

    left: float
    top: float
    right: float
    bottom: float

    @classmethod
    def whole(cls, image: ImageRecord) -> Self:
        return cls(0, 0, image.width_px, image.height_px)

    @classmethod
    def of_field(cls, scores: Scores) -> Self:
        """The place of one of a record's `fields`."""
        keys = "x", "y", "width_px", "height_px"
        x, y, width, height = (number_in(scores, key) or 0 for key in keys)
        return cls(x, y, x + width, y + height)

    @classmethod
    def around(cls, image: ImageRecord, x: float, y: float, size_um: tuple[float, float]) -> Self:
        """A window centred on a point; moved, and if need be cut, to lie inside the image."""
        width = min(size_um[0] / image.mpp_x, image.width_px)
        height = min(size_um[1] / image.mpp_y, image.height_px)
        left = min(max(float(x) - width / 2, 0), image.width_px - width)
        top = min(max(float(y) - height / 2, 0), image.height_px - height)
        return cls(left, top, left + width, top + height)

    @property
    def width(self) -> float:
        return self.right - self.left

    @property
    def height(self) -> float:
        return self.bottom - self.top

    def rows_seen(self, objects: Columns, crop: int, image: ImageRecord) -> NDArray[np.intp]:
        """The rows of the objects that may show in the window."""
        margin, own = OBJECT_MARGIN_UM / image.mpp, rows_of_crop(objects, crop)
        y = objects["y"][own]
        rows = own.start + np.flatnonzero((y >= self.top - margin) & (y <= self.bottom + margin))
        x = objects["x"][rows]
        return np.asarray(rows[(x >= self.left - margin) & (x <= self.right + margin)])


class Layer(NamedTuple):
    """A picture as a data address, and the rectangle that it covers in level-0 pixels."""

    address: str
    x: float
    y: float
    width: float
    height: float


@dataclass
class View:
    """A picture in a report. The slide's pixels go under `layers` when the report is written.

    `paths` are SVG paths by style, in the pixels of the stored shapes.
    """

    crop: int
    image: ImageRecord
    window: Window
    mpp: float
    caption: str
    paths: dict[str, str] = field(default_factory=dict)
    layers: list[Layer] = field(default_factory=list)


class ColouredMap(NamedTuple):
    """A coarse map to lay over a slide. A cell is 0, or a place in `legend` from 1."""

    cells: NDArray[np.uint8]
    cell_um: float
    legend: Sequence[tuple[str, Rgba]]

    def layer(self, image: ImageRecord, window: Window) -> Layer:
        """The part of the map that a window shows."""
        cells, (x, y) = self.cells, image.size_px(self.cell_um)
        top = min(int(window.top / y), cells.shape[0] - 1)
        left = min(int(window.left / x), cells.shape[1] - 1)
        part = cells[top : math.ceil(window.bottom / y), left : math.ceil(window.right / x)]
        step = math.ceil(max(part.shape) / MOST_OVERLAY_PX)
        palette = [(0, 0, 0, 0), *(colour for _, colour in self.legend)]
        address = overlay_address(part[::step, ::step], palette)
        return Layer(address, left * x, top * y, part.shape[1] * x, part.shape[0] * y)
