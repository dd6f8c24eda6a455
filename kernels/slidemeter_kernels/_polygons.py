"""The pixels inside polygons."""

import numpy as np

from slidemeter_kernels._compile import Array
from slidemeter_kernels._components import coalesced
from slidemeter_kernels._outlines import Outlines
from slidemeter_kernels._shapes import Shapes


def fill_polygons(outlines: Outlines) -> tuple[Shapes, Array]:
    """The pixels whose centre is inside each multipolygon of `outlines`, by the even-odd rule.

    A centre on a top or left side is inside. Polygons that hold no centre are left out, and
    the second result gives the index of those that remain.
    """
    points, rings, polygons, objects = outlines
    owners = np.repeat(np.arange(len(objects) - 1), np.diff(rings[polygons[objects]]))
    is_side = np.ones(len(points), bool)
    is_side[rings[1:] - 1] = False
    sides = np.flatnonzero(is_side)
    (x0, y0), (x1, y1) = points[sides].T, points[sides + 1].T

    first_row = np.ceil(np.minimum(y0, y1) - 0.5).astype(np.int64)
    crossings = np.ceil(np.maximum(y0, y1) - 0.5).astype(np.int64) - first_row
    side = np.repeat(np.arange(len(sides)), crossings)
    rows = first_row[side] + np.arange(len(side)) - (np.cumsum(crossings) - crossings)[side]
    x = x0[side] + (rows + 0.5 - y0[side]) * (x1 - x0)[side] / (y1 - y0)[side]
    columns, owners = np.ceil(x - 0.5), owners[sides][side]

    order = np.lexsort((columns, rows, owners))
    entries, exits = order[::2], order[1::2]
    runs = np.column_stack([rows[entries], columns[entries], columns[exits]]).astype(np.int32)
    filled = runs[:, 2] > runs[:, 1]
    owners = owners[entries][filled]
    return coalesced(Shapes.grouped(runs[filled], owners)), np.unique(owners)
