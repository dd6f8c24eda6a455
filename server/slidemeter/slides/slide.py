"""What every reader gives."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

import slidemeter_kernels as kernels
from slidemeter.errors import InputError
from slidemeter.slides.scale import StatedScale

Pixels = NDArray[np.uint8]
GLASS = 255
# Headers round a pixel's size, so a stated reduction may be off by this share.
ROUNDING = 0.005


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
    """One image of a pyramid. `read` gives RGB for a box inside it, from any thread.

    `reduction` is its pixel's (x, y) size in level-0 pixels, where the file states that. `shrunk`
    has the level by each whole factor to which its codec can decode it, which is quicker.
    `shift_px` is how far a pixel's centre lies before that of the square which it stands for.
    """

    width: int
    height: int
    read: Callable[[Box], Pixels]
    reduction: tuple[float, float] | None = None
    shrunk: Mapping[int, "Level"] = field(default_factory=dict)
    shift_px: float = 0.0


class Retouch(NamedTuple):
    """A step that pixels take once they are resampled. It needs those within `reach_um` too.

    `apply` gets the pixels, and the places in µm of their rows and of their columns.
    """

    apply: Callable[[Pixels, NDArray[np.float64], NDArray[np.float64]], Pixels]
    reach_um: float = 0.0


@dataclass(frozen=True)
class Slide:
    """An open slide, largest level first. Its files close when it is no longer referenced.

    `bounds_origin` is the level-0 (x, y) of the scanned area, from which QuPath measures.
    A `Grid` applies the `retouches`, and a level gives the pixels as they are stored.
    """

    path: Path
    files: Sequence[Path]
    format: str
    reader: str
    levels: Sequence[Level]
    stated_scale: StatedScale | None
    bounds_origin: tuple[int, int] = (0, 0)
    retouches: Sequence[Retouch] = ()

    @property
    def width(self) -> int:
        return self.levels[0].width

    @property
    def height(self) -> int:
        return self.levels[0].height

    def downsample(self, level: Level) -> tuple[float, float]:
        """Level-0 pixels per pixel of `level`, in x and y.

        What the file states comes first, as some writers pad each level to whole tiles.
        """
        by_size = reduction_by_size((self.width, self.height), (level.width, level.height))
        if level.reduction is None:
            return by_size
        stated, whole = np.array(level.reduction), round(level.reduction[0])
        exact = min((whole, whole), by_size, key=lambda each: np.abs(each / stated - 1).max())
        return exact if np.allclose(exact, stated, rtol=ROUNDING) else level.reduction


def reduction_by_size(finest: tuple[int, int], level: tuple[int, int]) -> tuple[float, float]:
    """The (x, y) reduction that two (width, height) sizes imply. Writers round a level's size."""
    ratio = max(max(finest) / max(level), 1)
    for whole, slack in ((2 ** round(math.log2(ratio)), 1), (round(ratio), 1.5)):
        if all(abs(side / whole - own) < slack for side, own in zip(finest, level, strict=True)):
            return whole, whole
    return finest[0] / level[0], finest[1] / level[1]


def fits_padded(
    reduction: tuple[float, float],
    finest: tuple[int, int],
    level: tuple[int, int],
    tile: tuple[int, int],
) -> bool:
    """Whether a level has the size that `reduction` gives, if it may be padded to whole tiles.

    Many writers copy level 0's scale into every level's header, which this finds out.
    """
    return min(reduction) > 1 + ROUNDING and all(
        abs(own - side / by) <= padding + ROUNDING * own
        for by, side, own, padding in zip(reduction, finest, level, tile, strict=True)
    )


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
