"""Sums of a coarse grid's values over the pixels of each object."""

import numpy as np
from numpy.typing import ArrayLike

from slidemeter_kernels._compile import Array, kernel
from slidemeter_kernels._shapes import Shapes


def pool_cells(
    shapes: Shapes, cells: Array, cell_px: int, origins: ArrayLike, windows: ArrayLike
) -> Array:
    """For each of the `shapes`, each value's sum over its pixels, and then their number.

    `cells` is uint8, (tiles, rows, columns, values), and a cell is `cell_px` pixels square. A tile
    begins at its row and column in `origins`. Only the pixels within a tile's top, left, bottom
    and right in `windows` are read in it. The sums are whole numbers, so an object's parts add up
    to it exactly.
    """
    origins = np.asarray(origins, np.int64).reshape(len(cells), 2)
    windows = np.asarray(windows, np.int64).reshape(len(cells), 4)
    ends = origins + np.multiply(cells.shape[1:3], cell_px)
    if cell_px < 1 or (windows[:, :2] < origins).any() or (windows[:, 2:] > ends).any():
        raise ValueError("each window must lie within its tile")
    cells = np.ascontiguousarray(cells)
    return _pool(shapes.runs, shapes.offsets, cells, cell_px, origins, windows)


@kernel
def _pool(
    runs: Array, offsets: Array, cells: Array, cell_px: int, origins: Array, windows: Array
) -> Array:
    count, values = len(offsets) - 1, cells.shape[3]
    sums = np.zeros((count, values + 1), np.int64)
    # How many of the object's pixels lie in each cell of one row of cells.
    weights = np.zeros(cells.shape[2], np.int64)
    for i in range(count):
        for tile in range(len(cells)):
            top, left = origins[tile, 0], origins[tile, 1]
            first, last, cell_row = len(weights), -1, 0
            for run in range(offsets[i], offsets[i + 1]):
                row = runs[run, 0]
                start = max(runs[run, 1], windows[tile, 1]) - left
                stop = min(runs[run, 2], windows[tile, 3]) - left
                if start >= stop or not windows[tile, 0] <= row < windows[tile, 2]:
                    continue
                if row - top >= (cell_row + 1) * cell_px:
                    _add_row(cells[tile, cell_row], weights, first, last, sums[i])
                    first, last, cell_row = len(weights), -1, (row - top) // cell_px
                column = start // cell_px
                first = min(first, column)
                while start < stop:
                    end = min(stop, (column + 1) * cell_px)
                    weights[column] += end - start
                    start, column = end, column + 1
                last = max(last, column - 1)
            if last >= 0:
                _add_row(cells[tile, cell_row], weights, first, last, sums[i])
    return sums


@kernel
def _add_row(cells: Array, weights: Array, first: int, last: int, sums: Array) -> None:
    """Add a row of cells to `sums`, and clear their `weights`."""
    for column in range(first, last + 1):
        weight, weights[column] = weights[column], 0
        for value in range(cells.shape[1]):
            sums[value] += weight * cells[column, value]
        sums[-1] += weight
