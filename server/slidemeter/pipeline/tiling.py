"""Which tiles the network sees. The grid is fixed to the slide's origin, in the model's pixels."""

import math
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

import numpy as np

from slidemeter.inference.manifest import Model
from slidemeter.preparation.coarse_map import CoarseMap
from slidemeter.slides import Box, Grid

MOST_BLOCK_TILES = 16


class Tile(NamedTuple):
    """The network reads `window`, and its answer is kept in `core`. Cores do not overlap."""

    row: int
    column: int
    core: Box
    window: Box


class Block(NamedTuple):
    """Neighbouring tiles of one row, which are decoded together."""

    tiles: list[Tile]

    @property
    def window(self) -> Box:
        tops, lefts, bottoms, rights = zip(*(tile.window for tile in self.tiles), strict=True)
        return Box(min(tops), min(lefts), max(bottoms), max(rights))


def plan_tiles(grid: Grid, wanted: CoarseMap, model: Model) -> Iterator[Tile]:
    """In raster order. Each tile shrinks to the box around its wanted cells."""
    side, stride, cell_px = model.tile_px, model.stride_px, wanted.cell_um / grid.mpp
    image = _image_box(grid, model)

    def cells_under(start: int) -> slice:
        return slice(math.floor(start / cell_px), math.ceil((start + side) / cell_px))

    def span(is_wanted: np.ndarray | np.bool_, first_cell: int) -> tuple[int, int]:
        first, last = (np.flatnonzero(is_wanted)[[0, -1]] + first_cell).tolist()
        start, stop = first * cell_px / stride, (last + 1) * cell_px / stride
        return math.floor(start) * stride, math.ceil(stop) * stride

    for row, top in enumerate(range(0, image.bottom, side)):
        for column, left in enumerate(range(0, image.right, side)):
            rows, columns = cells_under(top), cells_under(left)
            cells = wanted.cells[rows, columns]
            if cells.any():
                y, x = span(cells.any(axis=1), rows.start), span(cells.any(axis=0), columns.start)
                whole = Box(top, left, top + side, left + side).clipped(image)
                core = Box(y[0], x[0], y[1], x[1]).clipped(whole)
                if model.fixed_size:  # past the image's edge, it sees a mirror image
                    window = Box(top, left, top + side, left + side).grown(model.halo_px)
                else:
                    window = core.grown(model.halo_px).clipped(image)
                yield Tile(row, column, core, window)


def in_whole_window(tile: Tile, grid: Grid, model: Model) -> Tile:
    """The tile with a window of the one size that all can have. Its answer stays the same.

    At the image's edge the window moves inwards, so that the network meets that edge as before.
    """
    side, image = model.window_bounds_px[1], _image_box(grid, model)
    top = max(min(tile.row * model.tile_px - model.halo_px, image.bottom - side), 0)
    left = max(min(tile.column * model.tile_px - model.halo_px, image.right - side), 0)
    window = Box(top, left, top + side, left + side).clipped(image)
    return tile if model.fixed_size else tile._replace(window=window)


def in_blocks(tiles: list[Tile], model: Model, block_px: int | None) -> list[Block]:
    """By default a block is one tile."""
    across = min(math.ceil(block_px / model.tile_px), MOST_BLOCK_TILES) if block_px else 1
    groups = groupby(tiles, lambda tile: (tile.row, tile.column // across))
    return [Block(list(group)) for _, group in groups]


def alike_in(tiles: list[Tile], grid: Grid) -> Iterator[slice]:
    """In order, tiles of one row whose cores lie alike in their windows, and alike in the image."""

    def layout(tile: Tile) -> object:
        return tile.row, tile.core.within(tile.window), min(grid.width - tile.core.right, 2)

    stop = 0
    for _, group in groupby(tiles, layout):
        start, stop = stop, stop + len(list(group))
        yield slice(start, stop)


def _image_box(grid: Grid, model: Model) -> Box:
    stride = model.stride_px
    return Box(0, 0, *(math.ceil(size / stride) * stride for size in (grid.height, grid.width)))
