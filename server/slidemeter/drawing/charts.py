"""The numbers behind histograms and heat maps."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from slidemeter.drawing.views import Window
from slidemeter.results.record import Scores, number_in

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


class HeatSquare(NamedTuple):
    """One of a record's `fields`, in the colour of its value."""

    crop: int
    window: Window
    value: float
    colour: str
    scores: Scores


class Heat(NamedTuple):
    """A heat map, with the colours of its scale from `low` to `high`."""

    squares: list[HeatSquare]
    ramp: list[str]
    low: float
    high: float


def heat_of(fields: Sequence[Scores], key: str, span: tuple[float, float] | None) -> Heat | None:
    """A heat map of the fields that have the score `key`. Without `span`, their values set it."""
    valued = [(each, value) for each in fields if (value := number_in(each, key)) is not None]
    if not valued:
        return None
    values = [value for _, value in valued]
    low, high = span or (min(values), max(values))
    squares = [
        HeatSquare(int(number_in(each, "crop") or 0), Window.of_field(each), value, colour, each)
        for (each, value), colour in zip(valued, colours(values, low, high), strict=True)
    ]
    return Heat(squares, colours(np.linspace(0, 1, 24).tolist(), 0, 1), low, high)
