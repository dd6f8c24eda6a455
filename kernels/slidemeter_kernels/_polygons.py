"""The pixels inside polygons."""

import math

import numpy as np

from slidemeter_kernels._compile import Array, kernel, portable
from slidemeter_kernels._components import coalesced
from slidemeter_kernels._outlines import Outlines
from slidemeter_kernels._shapes import Shapes


def fill_polygons(outlines: Outlines) -> tuple[Shapes, Array]:
    """The pixels whose centre is inside each multipolygon of `outlines`, by the even-odd rule.

    A centre on a top or left side is inside. Polygons that hold no centre are left out, and
    the second result gives the index of those that remain.
    """
    points, rings, polygons, objects = outlines
    ends = rings.astype(np.int64)
    runs, offsets = _fill(
        np.require(points, float, ["C", "W"]), ends, polygons[objects].astype(np.int64)
    )
    kept = np.flatnonzero(np.diff(offsets))
    return coalesced(Shapes(runs, np.append(offsets[kept], offsets[-1]))), kept


@kernel
def _fill(points: Array, rings: Array, objects: Array) -> tuple[Array, Array]:
    """`objects` index `rings`. Each object's sides are crossed with the rows' centre lines."""
    rows, crossings = np.empty(len(points), np.int64), 0  # the first row below each point
    for ring in range(len(rings) - 1):
        for i in range(rings[ring], rings[ring + 1]):
            rows[i] = math.ceil(points[i, 1] - 0.5)
            crossings += abs(rows[i] - rows[i - 1]) if i > rings[ring] else 0
    runs, offsets = np.empty((crossings // 2, 3), np.int32), np.zeros(len(objects), np.int64)
    columns, count = np.empty(crossings, np.int32), 0
    for owner in range(len(objects) - 1):
        own = rings[objects[owner] : objects[owner + 1] + 1]
        if own[0] < own[-1]:
            top, ends = _cross(points, rows, own, columns)
            for row in range(len(ends)):
                line = columns[ends[row - 1] if row else 0 : ends[row]]
                _sort(line)
                for i in range(0, len(line) - 1, 2):
                    runs[count, 0], runs[count, 1], runs[count, 2] = top + row, line[i], line[i + 1]
                    count += line[i + 1] > line[i]
        offsets[owner + 1] = count
    return runs[:count], offsets


@kernel
def _cross(points: Array, rows: Array, rings: Array, columns: Array) -> tuple[int, Array]:
    """Put one object's crossings in `columns`. Returns its first row, and where each row's end."""
    top = bottom = rows[rings[0]]
    for i in range(rings[0], rings[-1]):
        top, bottom = min(top, rows[i]), max(bottom, rows[i])
    ends = np.zeros(bottom - top + 1, np.int64)
    for ring in range(len(rings) - 1):
        for i in range(rings[ring], rings[ring + 1] - 1):
            for row in range(min(rows[i], rows[i + 1]), max(rows[i], rows[i + 1])):
                ends[row - top + 1] += 1
    for row in range(1, len(ends)):
        ends[row] += ends[row - 1]
    for ring in range(len(rings) - 1):
        for i in range(rings[ring], rings[ring + 1] - 1):
            x, y = points[i, 0], points[i, 1]
            for row in range(min(rows[i], rows[i + 1]), max(rows[i], rows[i + 1])):
                at = x + (row + 0.5 - y) * (points[i + 1, 0] - x) / (points[i + 1, 1] - y)
                columns[ends[row - top]] = math.ceil(at - 0.5)
                ends[row - top] += 1
    return top, ends[:-1]


@portable
def _sort(values: Array) -> None:
    """Shell's sort: most rows have two crossings, and a region's may have thousands."""
    gap = len(values)
    while gap > 1:
        gap = max(gap * 5 // 11, 1)
        for i in range(gap, len(values)):
            value, at = values[i], i
            while at >= gap and values[at - gap] > value:
                values[at], at = values[at - gap], at - gap
            values[at] = value
