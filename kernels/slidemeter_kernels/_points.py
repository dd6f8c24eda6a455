"""Cells as points: peaks of a heat map, and counts by zone and class."""

from typing import Any, NamedTuple

import numpy as np

from slidemeter_kernels._compile import Array, also_on_gpu, kernel, portable


class Peaks(NamedTuple):
    """Each peak's `row` and `column`, refined between pixels, its `height` and its `value`."""

    row: Array
    column: Array
    height: Array
    value: Array


@also_on_gpu
def find_peaks(
    heat: Array,
    values: Array,
    threshold: float,
    radius: float,
    window: tuple[int, int, int, int] | None = None,
) -> Peaks:
    """The pixels of uint8 `heat`, from `threshold` up, that are highest within `radius`.

    Peaks are in raster order, and of equals the first wins. A pixel's fate depends only on what
    lies within `radius`, so tiles agree with the whole. The place, and the value from `values`, are
    means over 3 x 3 pixels, weighted by heat. `window` is top, left, bottom, right.
    """
    heat, values = np.ascontiguousarray(heat), np.ascontiguousarray(values)
    bounds = window or (0, 0, heat.shape[0], heat.shape[1])
    return Peaks(*_peaks(heat, values, float(threshold), float(radius), *map(int, bounds)).T)


@also_on_gpu
def find_peaks_in_tiles(
    maps: Array, threshold: float, radius: float, window: tuple[int, int, int, int] | None = None
) -> tuple[Peaks, Array]:
    """`find_peaks(*tile, threshold, radius, window)` for each of `maps`, and each peak's tile."""
    found = [find_peaks(heat, values, threshold, radius, window) for heat, values in maps]
    tiles = np.repeat(np.arange(len(found)), [len(peaks.row) for peaks in found])
    return Peaks(*np.hstack(found)), tiles


@also_on_gpu
def tally(zones: Array, classes: Array, zone_count: int, class_count: int) -> Array:
    """Count items by `zones` (below `zone_count`) and `classes` (below `class_count`).

    An item with an index out of range counts nowhere.
    """
    return _tally(*as_items(zones, classes), zone_count, class_count)


def as_items(zones: Array, classes: Array, xp: Any = np) -> tuple[Array, Array]:
    zones, classes = (xp.asarray(each, np.int64).ravel() for each in (zones, classes))
    if len(zones) != len(classes):
        raise ValueError(f"{len(zones)} zones were given for {len(classes)} classes")
    return zones, classes


def within_distance(mask: Array, radius: float) -> Array:
    """The pixels whose centre is at most `radius` from that of a true one in `mask`."""
    half_widths = np.sqrt(radius**2 - np.arange(int(radius) + 1) ** 2.0).astype(np.int32)
    return _within(np.ascontiguousarray(mask, np.bool_), np.append(half_widths, np.int32(-1)))


@portable
def is_peak(heat: Array, row: int, column: int, radius: float) -> bool:
    reach, own = int(radius), heat[row, column]
    for y in range(max(row - reach, 0), min(row + reach + 1, heat.shape[0])):
        for x in range(max(column - reach, 0), min(column + reach + 1, heat.shape[1])):
            is_earlier = y < row or (y == row and x < column)
            is_higher = heat[y, x] > own or (heat[y, x] == own and is_earlier)
            if is_higher and (y - row) ** 2 + (x - column) ** 2 <= radius**2:
                return False
    return True


@portable
def describe_peak(heat: Array, values: Array, row: int, column: int, peak: Array) -> None:
    """Fill `peak` with the fields of `Peaks`. Sums are integers, so order is nothing."""
    mass = down = right = value = 0
    for y in range(max(row - 1, 0), min(row + 2, heat.shape[0])):
        for x in range(max(column - 1, 0), min(column + 2, heat.shape[1])):
            weight = int(heat[y, x]) ** 2 + 1
            mass, value = mass + weight, value + weight * int(values[y, x])
            down, right = down + weight * (y - row), right + weight * (x - column)
    # To 1/256, so that adding a tile's origin is exact.
    peak[0], peak[1] = row + (256 * down // mass) / 256, column + (256 * right // mass) / 256
    peak[2], peak[3] = heat[row, column], value / mass


@kernel
def _peaks(
    heat: Array,
    values: Array,
    threshold: float,
    radius: float,
    top: int,
    left: int,
    bottom: int,
    right: int,
) -> Array:
    found, count = np.empty(((heat >= threshold).sum(), 4)), 0
    for row in range(max(top, 0), min(bottom, heat.shape[0])):
        for column in range(max(left, 0), min(right, heat.shape[1])):
            if heat[row, column] >= threshold and is_peak(heat, row, column, radius):
                describe_peak(heat, values, row, column, found[count])
                count += 1
    return found[:count].copy()


@kernel
def _tally(zones: Array, classes: Array, zone_count: int, class_count: int) -> Array:
    counts = np.zeros((zone_count, class_count), np.int64)
    for i in range(len(zones)):
        if 0 <= zones[i] < zone_count and 0 <= classes[i] < class_count:
            counts[zones[i], classes[i]] += 1
    return counts


@kernel
def _within(mask: Array, half_widths: Array) -> Array:
    """A true pixel `d` rows away covers `half_widths[d]` columns each way. The last is none."""
    height, width, far = mask.shape[0], mask.shape[1], len(half_widths) - 1
    near = np.zeros(mask.shape, np.bool_)
    for step in (1, -1):
        rows_away = np.full(width, far)
        for y in range(height):
            row = y if step == 1 else height - 1 - y
            for x in range(width):
                rows_away[x] = 0 if mask[row, x] else min(rows_away[x] + 1, far)
            rightwards = leftwards = -1
            for x in range(width):
                rightwards = max(rightwards - 1, half_widths[rows_away[x]])
                leftwards = max(leftwards - 1, half_widths[rows_away[width - 1 - x]])
                near[row, x] |= rightwards >= 0
                near[row, width - 1 - x] |= leftwards >= 0
    return near
