"""What every reader gives."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

import slidemeter_kernels as kernels
from slidemeter.errors import InputError
from slidemeter.slides.scale import StatedScale

Pixels = NDArray[np.uint8]
GLASS = 255


class Box(NamedTuple):
    """A rectangle of pixels. `bottom` and `right` are one past it."""

    top: int
    left: int
    bottom: int
    right: int

    @property
    def height(self) -> int:
        return self.bottom - self.top

    @property
    def width(self) -> int:
        return self.right - self.left

    def grown(self, margin: int) -> "Box":
        return Box(self.top - margin, self.left - margin, self.bottom + margin, self.right + margin)

    def clipped(self, other: "Box") -> "Box":
        return Box(*map(max, self[:2], other[:2]), *map(min, self[2:], other[2:]))

    def within(self, outer: "Box") -> tuple[slice, slice]:
        """The slices that cut this box out of an array that holds `outer`."""
        return (
            slice(self.top - outer.top, self.bottom - outer.top),
            slice(self.left - outer.left, self.right - outer.left),
        )


@dataclass(frozen=True)
class Level:
    """One image of a pyramid. `read` gives RGB for a box inside it, from any thread."""

    width: int
    height: int
    read: Callable[[Box], Pixels]


@dataclass(frozen=True)
class Slide:
    """An open slide, largest level first. Its files close when it is no longer referenced.

    `bounds_origin` is the level-0 (x, y) of the scanned area, from which QuPath measures.
    """

    path: Path
    files: Sequence[Path]
    format: str
    reader: str
    levels: Sequence[Level]
    stated_scale: StatedScale | None
    bounds_origin: tuple[int, int] = (0, 0)

    @property
    def width(self) -> int:
        return self.levels[0].width

    @property
    def height(self) -> int:
        return self.levels[0].height

    def downsample(self, level: Level) -> tuple[float, float]:
        """Level-0 pixels per pixel of `level`, in x and y. Writers round a level's size."""
        whole = round(max(self.width, self.height) / max(level.width, level.height))
        misfit = max(abs(self.width / whole - level.width), abs(self.height / whole - level.height))
        if misfit < 1.5:
            return whole, whole
        return self.width / level.width, self.height / level.height


@contextmanager
def reading() -> Iterator[None]:
    """Name a file that vanishes, or a disk that fails, as a fault of that input."""
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror or error}") from error


def on_glass(pixels: Pixels, premultiplied: bool = False) -> Pixels:
    """RGB from RGB or RGBA, with whatever is transparent showing glass."""
    return pixels if pixels.shape[2] == 3 else kernels.over_white(pixels, premultiplied)
