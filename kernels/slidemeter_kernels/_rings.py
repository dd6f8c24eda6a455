"""Many small polygons of one ring each, in a few bytes a corner and with no Python object."""

import math
from dataclasses import dataclass

import numpy as np

from slidemeter_kernels._compile import Array, kernel, uncounted
from slidemeter_kernels._outlines import Outlines


@dataclass(frozen=True)
class Rings:
    """Closed rings that do not touch themselves. Ring `i` has `sizes[i]` points.

    From `packed[starts[i]]` on come its number of decimals, and then the step to each point in
    units of the last decimal, all as integers of variable length.
    """

    packed: Array
    starts: Array
    sizes: Array

    def outlines(self, indices: Array) -> Outlines:
        """The rings at these `indices`, with exactly the numbers that their decimals stand for."""
        points, rings = _unpack(self.packed, self.starts[indices], self.sizes[indices])
        return Outlines(points, rings, np.arange(len(rings)), np.arange(len(rings)))

    def traits(self, indices: Array) -> Array:
        """Left, top, right, bottom, area and length at these `indices`, summed as GEOS does."""
        return _traits(*self.outlines(indices)[:2])


@uncounted
def pack_ring(points: Array, decimals: int, packed: Array, end: int) -> int:
    """Append a ring of whole numbers, and return the new `end`."""
    packed[end], end = decimals, end + 1
    for i in range(len(points)):
        for axis in range(2):
            step = points[i, axis] - (points[i - 1, axis] if i else 0)
            bits = (step << 1) ^ (step >> 63)
            while bits >= 128:
                packed[end], bits, end = bits & 127 | 128, bits >> 7, end + 1
            packed[end], end = bits, end + 1
    return end


@kernel
def _unpack(packed: Array, starts: Array, sizes: Array) -> tuple[Array, Array]:
    rings = np.zeros(len(sizes) + 1, np.int64)
    for ring in range(len(sizes)):
        rings[ring + 1] = rings[ring] + sizes[ring]
    points, whole = np.empty((rings[-1], 2)), np.empty(2, np.int64)
    for ring in range(len(sizes)):
        unit, at = float(10 ** np.int64(packed[starts[ring]])), starts[ring] + 1
        whole[0] = whole[1] = 0
        for i in range(rings[ring], rings[ring + 1]):
            for axis in range(2):
                bits, shift = np.int64(packed[at] & 127), 7
                while packed[at] >= 128:
                    at += 1
                    bits, shift = bits | np.int64(packed[at] & 127) << shift, shift + 7
                at += 1
                whole[axis] += (bits >> 1) ^ -(bits & 1)
                points[i, axis] = whole[axis] / unit
    return points, rings


@kernel
def _traits(points: Array, rings: Array) -> Array:
    traits = np.empty((len(rings) - 1, 6))
    for ring in range(len(traits)):
        own = points[rings[ring] : rings[ring + 1]]
        left, top, right, bottom, area, length = (
            own[0, 0],
            own[0, 1],
            own[0, 0],
            own[0, 1],
            0.0,
            0.0,
        )
        for i in range(1, len(own)):
            x, y = own[i, 0], own[i, 1]
            left, top, right, bottom = min(left, x), min(top, y), max(right, x), max(bottom, y)
            length += math.sqrt((x - own[i - 1, 0]) ** 2 + (y - own[i - 1, 1]) ** 2)
            if i < len(own) - 1:
                area += (x - own[0, 0]) * (own[i - 1, 1] - own[i + 1, 1])
        traits[ring, 0], traits[ring, 1], traits[ring, 2] = left, top, right
        traits[ring, 3], traits[ring, 4], traits[ring, 5] = bottom, abs(area / 2), length
    return traits


@uncounted
def is_simple(points: Array, turns: Array) -> bool:
    """Whether a closed ring of whole numbers, under 2³¹ apart, nowhere meets itself.

    It is cut where it turns back in x or in y. Such a chain cannot meet itself, and lies in the
    box of its two ends. `turns` is scratch space, as long as `points`.
    """
    last, chains, way_x, way_y = len(points) - 1, 0, 0, 0
    turns[0] = 0
    for i in range(last):
        dx, dy = points[i + 1, 0] - points[i, 0], points[i + 1, 1] - points[i, 1]
        if dx == 0 and dy == 0:
            return False
        if dx * way_x < 0 or dy * way_y < 0:
            chains += 1
            turns[chains], way_x, way_y = i, 0, 0
        way_x, way_y = dx if dx else way_x, dy if dy else way_y
    turns[chains + 1] = last
    for one in range(chains):
        for other in range(one + 1, chains + 1):
            start, stop = turns[other], turns[other + 1]
            if not _boxes_meet(points, turns[one], turns[one + 1], start, stop):
                continue
            for i in range(turns[one], turns[one + 1]):
                for j in range(start, stop if _boxes_meet(points, i, i + 1, start, stop) else 0):
                    if _boxes_meet(points, i, i + 1, j, j + 1) and _sides_meet(points, i, j):
                        return False
    return True


@uncounted
def _boxes_meet(points: Array, a: int, b: int, c: int, d: int) -> bool:
    """The box of points `a` and `b`, and that of `c` and `d`."""
    meet = True
    for axis in range(2):
        p, q, r, s = points[a, axis], points[b, axis], points[c, axis], points[d, axis]
        meet &= (min(p, q) <= max(r, s)) & (min(r, s) <= max(p, q))
    return meet


@uncounted
def _sides_meet(points: Array, i: int, j: int) -> bool:
    """Side `i` and the later side `j`, whose boxes meet. Neighbours may share their corner."""
    if j == i + 1 or j - i == len(points) - 2:
        into, out = (i, j) if j == i + 1 else (j, i)
        along = 0
        for axis in range(2):
            before = points[into + 1, axis] - points[into, axis]
            along += before * (points[out + 1, axis] - points[out, axis])
        return along < 0 and _hand(points, into, out + 1) == 0
    straddles = _hand(points, i, j) * _hand(points, i, j + 1) <= 0
    return straddles and _hand(points, j, i) * _hand(points, j, i + 1) <= 0


@uncounted
def _hand(points: Array, side: int, point: int) -> int:
    """1 or -1 by the hand of a side on which a point lies, and 0 on its line."""
    x, y = points[side, 0], points[side, 1]
    one = (points[side + 1, 0] - x) * (points[point, 1] - y)
    other = (points[side + 1, 1] - y) * (points[point, 0] - x)
    return int(one > other) - int(one < other)
