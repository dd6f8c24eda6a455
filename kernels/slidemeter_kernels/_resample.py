"""Resampling in which a pixel's value depends on its place alone, not on the block around it."""

from typing import NamedTuple

import numpy as np

from slidemeter_kernels._compile import Array, kernel

_BITS = 11


class Taps(NamedTuple):
    """Along one axis: output `i` is `weights[i]` applied to the source from `first[i]` on."""

    first: Array
    weights: Array

    @property
    def start(self) -> int:
        return int(self.first[0])

    @property
    def stop(self) -> int:
        return int(self.first[-1] + self.weights.shape[1])


def area_taps(start: int, stop: int, step: float) -> Taps:
    """Outputs `start` to `stop`, each the mean of the `step` source pixels that it covers."""
    edges = np.arange(start, stop) * step
    first = np.floor(edges)
    count = int(step) if step == int(step) else int(step) + 2
    covered = np.clip((first - edges)[:, None] + np.arange(count + 1), 0, step) / step
    return _quantised(first, covered)


def cubic_taps(start: int, stop: int, step: float) -> Taps:
    """Outputs `start` to `stop`, `step` source pixels apart, by Catmull-Rom interpolation."""
    centres = (np.arange(start, stop) + 0.5) * step - 0.5
    t = centres - np.floor(centres)
    weights = [
        np.zeros_like(t),
        ((2 - t) * t - 1) * t / 2,
        ((3 * t - 5) * t * t + 2) / 2,
        ((4 - 3 * t) * t + 1) * t / 2,
        (t - 1) * t * t / 2,
    ]
    return _quantised(np.floor(centres) - 1, np.cumsum(weights, axis=0).T)


def resample(rgb: Array, rows: Taps, columns: Taps) -> Array:
    """`rgb` is uint8 and spans exactly the source rows and columns `start` to `stop`."""
    if rgb.shape != (rows.stop - rows.start, columns.stop - columns.start, 3):
        raise ValueError(f"an image of shape {rgb.shape} is not what the taps cover")
    lines = np.ascontiguousarray(rgb).reshape(len(rgb), -1).view()
    lines.flags.writeable = False  # one signature, whoever owns the memory
    return _resample(
        lines, rows.first - rows.start, rows.weights, columns.first - columns.start, columns.weights
    )


def _quantised(first: Array, running_totals: Array) -> Taps:
    """Rounding the running totals keeps each sum of weights exact."""
    weights = np.diff(np.rint(running_totals * (1 << _BITS)), axis=1)
    return Taps(first.astype(np.int64), np.ascontiguousarray(weights, np.int32))


@kernel
def _resample(
    lines: Array, first_rows: Array, row_weights: Array, first_columns: Array, weights: Array
) -> Array:
    out = np.empty((len(first_rows), len(first_columns), 3), np.uint8)
    blended = np.empty(lines.shape[1], np.int32)
    half = 1 << (2 * _BITS - 1)
    for y in range(len(first_rows)):
        blended[:] = 0
        for tap in range(row_weights.shape[1]):
            line, weight = lines[first_rows[y] + tap], row_weights[y, tap]
            for i in range(len(line)):
                blended[i] += np.int32(weight * np.int32(line[i]))
        for x in range(len(first_columns)):
            red = green = blue = half
            for tap in range(weights.shape[1]):
                at = np.uint64(3 * (first_columns[x] + tap))
                red += weights[x, tap] * blended[at]
                green += weights[x, tap] * blended[at + np.uint64(1)]
                blue += weights[x, tap] * blended[at + np.uint64(2)]
            out[y, x, 0] = min(max(red >> (2 * _BITS), 0), 255)
            out[y, x, 1] = min(max(green >> (2 * _BITS), 0), 255)
            out[y, x, 2] = min(max(blue >> (2 * _BITS), 0), 255)
    return out
