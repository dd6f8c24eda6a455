"""Boxes that cover a mask at little cost, where each box costs its area with a margin."""

import numpy as np
from numpy.typing import NDArray

from slidemeter.preparation.coarse_map import Mask
from slidemeter.slides import Box

Edges = NDArray[np.intp]
# What one more call of a small network costs, besides its pixels.
CALL_COST_PX = 50_000


def covering(mask: Mask, ys: Edges, xs: Edges, margin: int | None) -> list[Box]:
    """The box around `mask`, cut in two for as long as that pays. Without a `margin`, it is not.

    `ys` and `xs` are the edges of the mask's rows and columns, in pixels.
    """
    top, last_row = np.flatnonzero(mask.any(axis=1))[[0, -1]]
    left, last_column = np.flatnonzero(mask.any(axis=0))[[0, -1]]
    mask = mask[top : last_row + 1, left : last_column + 1]
    ys, xs = ys[top : last_row + 2], xs[left : last_column + 2]
    box = Box(int(ys[0]), int(xs[0]), int(ys[-1]), int(xs[-1]))
    if margin is None:
        return [box]
    across, down = _cut_costs(mask, ys, xs, margin), _cut_costs(mask.T, xs, ys, margin)
    if min(across.min(), down.min()) >= min(across[-1], down[-1]) - CALL_COST_PX:
        return [box]
    if across.min() <= down.min():
        at = int(across.argmin()) + 1
        parts = (mask[:at], ys[: at + 1], xs), (mask[at:], ys[at:], xs)
    else:
        at = int(down.argmin()) + 1
        parts = (mask[:, :at], ys, xs[: at + 1]), (mask[:, at:], ys, xs[at:])
    return [box for part in parts for box in covering(*part, margin)]


def _cut_costs(mask: Mask, ys: Edges, xs: Edges, margin: int) -> NDArray[np.intp]:
    """For a cut below each row, the cost of the two boxes. The last is that of no cut."""

    def down_to(mask: Mask, ys: Edges) -> NDArray[np.intp]:
        seen = np.logical_or.accumulate(mask)
        widths = xs[::-1][seen[:, ::-1].argmax(axis=1)] - xs[seen.argmax(axis=1)]
        heights = np.maximum.accumulate(abs(ys[1:] - ys[0]) * mask.any(axis=1))
        return np.asarray((widths + 2 * margin) * (heights + 2 * margin))

    below = np.append(down_to(mask[::-1], ys[::-1])[-2::-1], 0)
    return np.asarray(down_to(mask, ys) + below)
