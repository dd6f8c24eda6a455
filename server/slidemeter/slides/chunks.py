"""Levels that are stored in chunks, such as tiles, each of which is decoded whole."""

import math
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from slidemeter.errors import InputError
from slidemeter.slides.slide import Box, Level, Pixels

# Two rows of 256 px tiles across 20 mm at 0.25 µm/px. Past this, a chunk is decoded again.
MOST_KEPT_BYTES = 128 * 2**20

ReadChunk = Callable[[int, int], Pixels]


def chunked_level(width: int, height: int, chunk: tuple[int, int], read_chunk: ReadChunk) -> Level:
    """A level that is read in (height, width) chunks, by row and column of a fixed grid."""
    return Level(width, height, _ChunkReader(chunk, read_chunk))


def shrinkable_level(
    width: int,
    height: int,
    chunk: tuple[int, int],
    read_chunk: Callable[[int, int, int], Pixels],
    factors: Sequence[int],
    is_wavelet: bool = False,
) -> Level:
    """A `chunked_level` whose `read_chunk` first takes 1, or one of the `factors` to shrink by.

    A wavelet's pixel is centred on the first of those that it stands for, and not in their midst.
    """

    def by(factor: int) -> Level:
        sides = chunk[0] // factor, chunk[1] // factor
        level = chunked_level(width // factor, height // factor, sides, partial(read_chunk, factor))
        return replace(level, shift_px=is_wavelet * (factor - 1) / (2 * factor))

    fitting = [f for f in factors if not (chunk[0] % f or chunk[1] % f) and min(width, height) >= f]
    return replace(by(1), shrunk={factor: by(factor) for factor in fitting})


def sharing_chunks(level: Level, boxes: Iterable[Box]) -> Level:
    """The level, for reading each of `boxes` once. A shared chunk is kept until its last use."""
    if not isinstance(reader := level.read, _ChunkReader):
        return level
    whole = Box(0, 0, level.height, level.width)
    uses = np.zeros(_span(whole, reader.chunk)[2:], np.int32)
    for box in boxes:
        top, left, bottom, right = _span(box.clipped(whole), reader.chunk)
        uses[top:bottom, left:right] += 1
    kept: dict[tuple[int, int], Pixels] = {}
    most, lock = MOST_KEPT_BYTES // (3 * reader.chunk[0] * reader.chunk[1]), threading.Lock()

    def read_chunk(row: int, column: int) -> Pixels:
        place = row, column
        if (pixels := kept.get(place)) is None:
            pixels = reader.read_chunk(row, column)
        with lock:
            uses[place] -= 1
            if uses[place] <= 0:
                kept.pop(place, None)
            elif len(kept) < most:
                kept[place] = pixels
        return pixels

    return replace(level, read=replace(reader, read_chunk=read_chunk))


def chunks_under(box: Box, chunk: tuple[int, int]) -> list[tuple[int, int]]:
    top, left, bottom, right = _span(box, chunk)
    return [(row, column) for row in range(top, bottom) for column in range(left, right)]


def damaged_tile(x: int, y: int, level_width: int, cause: Exception | str) -> InputError:
    return InputError(
        f"the tile at x={x}, y={y} of the {level_width} px wide level is damaged or "
        f"does not decode ({cause}); copy or scan the slide again"
    )


@dataclass(frozen=True)
class _ChunkReader:
    chunk: tuple[int, int]
    read_chunk: ReadChunk

    def __call__(self, box: Box) -> Pixels:
        pixels, (height, width) = np.empty((box.height, box.width, 3), np.uint8), self.chunk
        for row, column in chunks_under(box, self.chunk):
            y, x = row * height - box.top, column * width - box.left
            part = pixels[max(y, 0) : y + height, max(x, 0) : x + width]
            chunk = self.read_chunk(row, column)[max(-y, 0) :, max(-x, 0) :]
            part[...] = chunk[: len(part), : part.shape[1]]
        return pixels


def _span(box: Box, chunk: tuple[int, int]) -> Box:
    """The rows and columns of the chunks under a box."""
    height, width = chunk
    bottom, right = math.ceil(box.bottom / height), math.ceil(box.right / width)
    return Box(box.top // height, box.left // width, bottom, right)
