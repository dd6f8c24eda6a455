"""Which tiles the network sees. The grid is fixed to the slide's origin, in the model's pixels."""

import math
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from slidemeter.inference.manifest import Model
from slidemeter.pipeline.covering import covering
from slidemeter.preparation.coarse_map import CoarseMap, Mask
from slidemeter.slides import Box, Grid

MOST_BLOCK_TILES = 16
# Cores begin and end at multiples of this, or of the next whole stride.
LEAST_STEP_PX = 16


class Tile(NamedTuple):
    """The network reads `window`, and its answer is kept in `core`. Cores do not overlap.

    `row` and `column` name the grid's square, which holds the whole core.
    """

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


def plan_tiles(
    grid: Grid, wanted: CoarseMap, model: Model, may_part: bool = False
) -> Iterator[Tile]:
    """Square by square in raster order, the box around its wanted cells.

    With `may_part`, it is several boxes where they take less work, as along a slanting core.
    """
    side, image, cell_px = model.tile_px, _image_box(grid, model), wanted.cell_um / grid.mpp
    step = math.ceil(LEAST_STEP_PX / model.stride_px) * model.stride_px
    margin = model.halo_px if may_part and not model.fixed_size else None

    def cells_under(start: int, stop: int) -> slice:
        return slice(math.floor(start / cell_px), math.ceil(stop / cell_px))

    def in_steps(cells: Mask, start: int, stop: int) -> tuple[Mask, NDArray[np.intp]]:
        """Whether each step down holds a wanted cell, and the steps' edges."""
        edges = np.append(np.arange(start, stop, step), stop)
        places = (edges / cell_px - cells_under(start, stop).start).clip(max=len(cells))
        totals = np.pad(cells.cumsum(axis=0), [(1, 0), (0, 0)])
        return totals[np.ceil(places[1:]).astype(int)] > totals[places[:-1].astype(int)], edges

    for row, top in enumerate(range(0, image.bottom, side)):
        for column, left in enumerate(range(0, image.right, side)):
            square = Box(top, left, top + side, left + side)
            _, _, bottom, right = whole = square.clipped(image)
            cells, cores = wanted.cells[cells_under(top, bottom), cells_under(left, right)], [whole]
            if not cells.any():
                continue
            if not cells.all():
                cells, ys = in_steps(cells, top, bottom)
                cells, xs = in_steps(cells.T, left, right)
                cores = covering(cells.T, ys, xs, margin)
            for core in cores:
                if model.fixed_size:  # past the image's edge, it sees a mirror image
                    yield Tile(row, column, core, square.grown(model.halo_px))
                else:
                    yield Tile(row, column, core, core.grown(model.halo_px).clipped(image))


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
    if not block_px:
        return [Block([tile]) for tile in tiles]
    across = min(math.ceil(block_px / model.tile_px), MOST_BLOCK_TILES)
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
