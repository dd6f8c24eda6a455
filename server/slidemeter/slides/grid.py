"""A slide seen at a chosen scale, on a grid of square pixels fixed to its origin."""

import copy
import math
from collections.abc import Iterable
from typing import Self

import numpy as np

import slidemeter_kernels as kernels
from slidemeter.slides.chunks import sharing_chunks
from slidemeter.slides.scale import Scale
from slidemeter.slides.slide import Box, Level, Pixels, Slide, reading

# A level this much coarser than the grid still serves: 0.263 µm/px scans halve to 0.526.
LEVEL_TOLERANCE = 1.1
# From this reduction on, averaging replaces interpolation, which would alias.
AVERAGE_FROM = 1.5
# Larger buffers come fresh from the system each time, which costs more than resampling them.
MAX_READ_PX = 8_000_000


class Grid:
    """Resamples the coarsest level that is fine enough, and mirrors past the slide's edge.

    The level is decoded at the smallest size that its codec offers and that is still fine enough.
    """

    def __init__(self, slide: Slide, scale: Scale, mpp: float) -> None:
        def steps(level: Level) -> tuple[float, float]:
            x, y = slide.downsample(level)
            # A resolution tag is a rounded fraction, which must not cost an exact 1 or 2.
            return round(mpp / (scale.x * x), 7), round(mpp / (scale.y * y), 7)

        fine_enough = [level for level in slide.levels if min(steps(level)) * LEVEL_TOLERANCE >= 1]
        stored = min(fine_enough, key=steps, default=slide.levels[0])
        x, y = steps(stored)
        factor = max((f for f in stored.shrunk if min(x, y) * LEVEL_TOLERANCE >= f), default=1)
        self.level = stored.shrunk.get(factor, stored)
        self._step_x, self._step_y = x / factor, y / factor
        self._is_level = x == y == factor and not self.level.shift_px
        self.mpp, self._retouches = mpp, slide.retouches
        self._reach = sum(math.ceil(each.reach_um / mpp) for each in slide.retouches)
        self.width = math.ceil(round(slide.width * scale.x / mpp, 2)) or 1
        self.height = math.ceil(round(slide.height * scale.y / mpp, 2)) or 1

    def for_reading(self, boxes: Iterable[Box]) -> Self:
        """The same pixels. Where `boxes` overlap, they are decoded once and not for each."""
        grid = copy.copy(self)
        parts = (part for box in boxes for part in self._parts(box.grown(self._reach)))
        grid.level = sharing_chunks(self.level, map(self._source_of, parts))
        return grid

    @reading()
    def read(self, box: Box) -> Pixels:
        """The pixels of a box. Each has the same value in whichever box it is read."""
        wider = box.grown(self._reach)
        pixels = self._resampled(wider)
        for retouch in self._retouches:
            y_um = (_mirrored(wider.top, wider.bottom, self.height) + 0.5) * self.mpp
            x_um = (_mirrored(wider.left, wider.right, self.width) + 0.5) * self.mpp
            pixels = retouch.apply(pixels, y_um, x_um)
        return np.ascontiguousarray(pixels[box.within(wider)]) if self._reach else pixels

    def _resampled(self, box: Box) -> Pixels:
        if self._is_level:
            return self._read_mirrored(box)
        pixels = np.empty((box.height, box.width, 3), np.uint8)
        for part in self._parts(box):
            source = self._read_mirrored(self._source_of(part))
            pixels[part.within(box)] = kernels.resample(source, *self._taps(part))
        return pixels

    def _parts(self, box: Box) -> list[Box]:
        """The box, halved until each part is small enough to resample at once."""
        source_px = box.height * self._step_y * box.width * self._step_x
        if source_px <= MAX_READ_PX or box.height * box.width == 1 or self._is_level:
            return [box]
        y, x = (box.top + box.bottom) // 2, (box.left + box.right) // 2
        if box.width > box.height:
            return self._parts(box._replace(right=x)) + self._parts(box._replace(left=x))
        return self._parts(box._replace(bottom=y)) + self._parts(box._replace(top=y))

    def _taps(self, box: Box) -> tuple[kernels.Taps, kernels.Taps]:
        taps = kernels.area_taps if self._step_x >= AVERAGE_FROM else kernels.cubic_taps
        shift = self.level.shift_px
        rows = taps(box.top, box.bottom, self._step_y, shift)
        return rows, taps(box.left, box.right, self._step_x, shift)

    def _source_of(self, box: Box) -> Box:
        if self._is_level:
            return box
        rows, columns = self._taps(Box(box.top, box.left, box.top + 1, box.left + 1))
        last_rows, last_columns = self._taps(Box(box.bottom - 1, box.right - 1, *box[2:]))
        return Box(rows.start, columns.start, last_rows.stop, last_columns.stop)

    def _read_mirrored(self, box: Box) -> Pixels:
        whole = Box(0, 0, self.level.height, self.level.width)
        if box.clipped(whole) == box:
            return self.level.read(box)
        rows = _mirrored(box.top, box.bottom, whole.height)
        columns = _mirrored(box.left, box.right, whole.width)
        top, left = int(rows.min()), int(columns.min())
        inside = Box(top, left, int(rows.max()) + 1, int(columns.max()) + 1)
        around = Box(*map(min, box[:2], inside[:2]), *map(max, box[2:], inside[2:]))
        margins = [
            (inside.top - around.top, around.bottom - inside.bottom),
            (inside.left - around.left, around.right - inside.right),
            (0, 0),
        ]
        return np.pad(self.level.read(inside), margins, "symmetric")[box.within(around)]


def _mirrored(start: int, stop: int, size: int) -> np.ndarray:
    folded = np.arange(start, stop) % (2 * size)
    return np.minimum(folded, 2 * size - 1 - folded)
