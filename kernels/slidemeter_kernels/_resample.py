"""Resampling in which a pixel's value depends on its place alone, not on the block around it."""

from typing import NamedTuple

import numpy as np

from slidemeter_kernels._compile import Array, inlined, kernel

_BITS = 11


class Taps(NamedTuple):
    """Along one axis: output `i` is `weights[i]` applied to the source from `first[i]` on."""

    first: Array
    weights: Array

    @property
    def start(self) -> int:
        """The first source pixel that is needed."""
        return int(self.first[0])

    @property
    def stop(self) -> int:
        """One past the last source pixel that is needed."""
        return int(self.first[-1] + self.weights.shape[1])


def area_taps(start: int, stop: int, step: float, shift: float = 0) -> Taps:
    """Outputs `start` to `stop`, each the mean of the `step` source pixels that it covers.

    The first output begins `shift` source pixels in.
    """
    edges = np.arange(start, stop) * step + shift
    first = np.floor(edges)
    count = int(step) if step == int(step) and not shift else int(step) + 2
    covered = np.clip((first - edges)[:, None] + np.arange(count + 1), 0, step) / step
    return _quantised(first, covered)


def cubic_taps(start: int, stop: int, step: float, shift: float = 0) -> Taps:
    """Outputs `start` to `stop`, `step` source pixels apart, by Catmull-Rom interpolation.

    All lie `shift` source pixels further on.
    """
    centres = (np.arange(start, stop) + 0.5) * step - 0.5 + shift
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
    """Resample uint8 `rgb`, which spans exactly the source of the taps `rows` and `columns`."""
    if rgb.shape != (rows.stop - rows.start, columns.stop - columns.start, 3):
        raise ValueError(f"an image of shape {rgb.shape} is not what the taps cover")
    lines = np.ascontiguousarray(rgb).reshape(len(rgb), -1).view()
    lines.flags.writeable = False  # one signature, whoever owns the memory
    return _resample(
        lines, rows.first - rows.start, rows.weights, columns.first - columns.start, columns.weights
    )


def _quantised(first: Array, running_totals: Array) -> Taps:
    """Weights as integers. Rounding the running totals keeps each sum exact."""
    weights = np.diff(np.rint(running_totals * (1 << _BITS)), axis=1)
    return Taps(first.astype(np.int64), np.ascontiguousarray(weights, np.int32))


@kernel
def _resample(
    lines: Array, first_rows: Array, row_weights: Array, first_columns: Array, weights: Array
) -> Array:
    out = np.empty((len(first_rows), 3 * len(first_columns)), np.uint8)
    blended, totals = np.empty(lines.shape[1], np.int32), np.empty(out.shape[1], np.int32)
    count, half = weights.shape[1], 1 << (2 * _BITS - 1)
    for y in range(len(first_rows)):
        blended[:] = 0
        for tap in range(row_weights.shape[1]):
            line, weight = lines[first_rows[y] + tap], row_weights[y, tap]
            for i in range(len(line) if weight else 0):
                blended[i] += np.int32(weight * np.int32(line[i]))
        # The usual counts are spelt out, so that their loops are unrolled.
        if count == 2:
            _blend_columns(blended, first_columns, weights, 2, totals)
        elif count == 3:
            _blend_columns(blended, first_columns, weights, 3, totals)
        elif count == 4:
            _blend_columns(blended, first_columns, weights, 4, totals)
        else:
            _blend_columns(blended, first_columns, weights, count, totals)
        line = out[y]
        for i in range(len(line)):
            line[i] = min(max(np.int32(totals[i] + half) >> (2 * _BITS), 0), 255)
    return out.reshape(len(first_rows), len(first_columns), 3)


@inlined
def _blend_columns(line: Array, first: Array, weights: Array, count: int, totals: Array) -> None:
    for x in range(len(first)):
        red = green = blue = 0
        for tap in range(count):
            at, weight = np.uint64(3 * (first[x] + tap)), weights[x, tap]
            red += weight * line[at]
            green += weight * line[at + np.uint64(1)]
            blue += weight * line[at + np.uint64(2)]
        totals[3 * x], totals[3 * x + 1], totals[3 * x + 2] = red, green, blue
