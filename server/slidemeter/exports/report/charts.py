"""The numbers behind a page's histograms and colour scales."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

BINS = 40
# From light to dark, so that it also reads in grey.
RAMP = ((255, 247, 188), (254, 196, 79), (236, 112, 20), (153, 52, 4), (80, 20, 10))


class Histogram(NamedTuple):
    """`heights` are shares of `tallest`. `beyond` values lie off the axis, in the end bars."""

    title: str
    heights: list[float]
    tallest: int
    ticks: list[float]
    beyond: int


def histogram(title: str, values: NDArray[Any], low: float, high: float) -> Histogram:
    bins = np.clip((values - low) * (BINS / (high - low)), 0, BINS - 1).astype(np.intp)
    counts = np.bincount(bins, minlength=BINS)
    return Histogram(
        title,
        (counts / counts.max()).round(3).tolist(),
        int(counts.max()),
        np.linspace(low, high, 5).round(6).tolist(),
        int(np.count_nonzero((values < low) | (values > high))),
    )


def round_above(value: float) -> float:
    """An axis's end, whose quarters are round too."""
    power = 10.0 ** math.floor(math.log10(value))
    return next(step * power for step in (1, 1.2, 1.6, 2, 4, 6, 8, 10) if step * power >= value)


def colours(values: Sequence[float], low: float, high: float) -> list[str]:
    stops = np.linspace(low, max(high, low + 1e-9), len(RAMP))
    channels = [np.interp(values, stops, channel).astype(int) for channel in np.transpose(RAMP)]
    return [f"#{r:02x}{g:02x}{b:02x}" for r, g, b in np.transpose(channels).tolist()]
