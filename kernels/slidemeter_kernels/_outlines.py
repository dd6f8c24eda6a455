"""Polygons along the pixel edges of objects."""

from typing import NamedTuple

import numpy as np

from slidemeter_kernels._compile import Array, kernel
from slidemeter_kernels._components import pieces
from slidemeter_kernels._shapes import Shapes


class Outlines(NamedTuple):
    """Multipolygons in GeoArrow's layout: offsets of `objects` into `polygons` into `rings`.

    Those index `points`, which are (x, y); pixel (0, 0) spans 0 to 1. Rings repeat their first
    point. A polygon's first ring is its shell, and the others are holes.
    """

    points: Array
    rings: Array
    polygons: Array
    objects: Array


def trace_outlines(shapes: Shapes) -> Outlines:
    """Outline exactly the pixels of `shapes`. The result is valid by the OGC's rules."""
    parted, objects = pieces(shapes, connectivity=1)
    return Outlines(*_trace(parted.runs, parted.offsets, parted.boxes()), objects)


@kernel
def _trace(runs: Array, offsets: Array, boxes: Array) -> tuple[Array, Array, Array]:
    # A run has four corners at most, and starts one ring at most.
    points = np.empty((5 * len(runs), 2), np.int32)
    rings, polygons = np.zeros(len(runs) + 1, np.int64), np.zeros(len(offsets), np.int64)
    count = ring = 0
    for i in range(len(offsets) - 1):
        top, left = boxes[i, 0] - 1, boxes[i, 1] - 1
        # 1 is the object, and 2 a pixel of it whose left edge has been walked.
        image = np.zeros((boxes[i, 2] - top + 1, boxes[i, 3] - left + 1), np.uint8)
        for run in range(offsets[i], offsets[i + 1]):
            image[runs[run, 0] - top, runs[run, 1] - left : runs[run, 2] - left] = 1
        for run in range(offsets[i], offsets[i + 1]):
            x, y = runs[run, 1] - left, runs[run, 0] - top
            if image[y, x] == 1:
                start, count = count, _walk_ring(image, x, y + 1, points, count)
                for point in range(start, count):
                    points[point, 0] += left
                    points[point, 1] += top
                ring += 1
                rings[ring] = count
        polygons[i + 1] = ring
    return points[:count], rings[: ring + 1], polygons


@kernel
def _walk_ring(image: Array, x: int, y: int, points: Array, count: int) -> int:
    """Walk up from corner (x, y) with the object on the right, and append the turns.

    Where two pixels meet at a corner the walk turns left, which keeps it around one
    background region. A ring therefore never touches itself.
    """
    first, start_x, start_y, dx, dy = count, x, y, 0, -1
    while True:
        if dy == -1:
            image[y - 1, x] = 2
        x, y = x + dx, y + dy
        ahead_left = image[y + (dy - dx - 1) // 2, x + (dx + dy - 1) // 2]
        ahead_right = image[y + (dy + dx - 1) // 2, x + (dx - dy - 1) // 2]
        if ahead_left or not ahead_right:
            dx, dy = (dy, -dx) if ahead_left else (-dy, dx)
            points[count, 0], points[count, 1] = x, y
            count += 1
        if x == start_x and y == start_y and dy == -1:
            break
    points[count, 0], points[count, 1] = points[first, 0], points[first, 1]
    return count + 1
