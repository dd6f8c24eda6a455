"""Intervals for means over pairs of readings, where both slides and readers are a sample.

A mean's variance is a jackknife over readers and one over slides, less the noise of single
readings, which both hold (Obuchowski and Rockette's method, with Hillis's degrees of freedom).
The squares of a few readers' biases are too skewed for that, so a limit takes them apart, and has
a generalised pivotal interval (Weerahandi).
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri, expit, logit, ndtr, ndtri, stdtrit

from slidemeter.errors import UsageError
from slidemeter.study.inputs.readings import Pairs
from slidemeter.study.values import TAILS, Figures, Floats, Indices, estimate

LEAST_RESAMPLES = 100
MOST_RESAMPLES = 1_000_000
# Quantile functions are slow, so they are taken at these normal scores, and interpolated.
_KNOTS = np.linspace(-5, 5, 81)
_LARGEST_EXPONENT = 100


class Span(NamedTuple):
    """The widest difference of two scores: by their stated range, or else among those at hand."""

    width: float = math.inf
    is_stated: bool = True

    def bounded(self, value: float, lower: float, upper: float) -> Figures:
        """An end beyond the stated range is cut to it. Without one, such an end is unknown."""
        most = max(self.width, abs(value) * (1 if self.is_stated else 2))
        beyond = most if self.is_stated else math.nan
        return estimate(
            value, -beyond if lower < -most else lower, beyond if upper > most else upper
        )


class Design:
    """What a study's intervals share: each case's slide, and the pivots' random numbers.

    Those are even quantiles in a random order, so that the seed matters little.
    """

    def __init__(
        self, slide_of: Indices, resamples: int, seed: int, span: Span | None = None
    ) -> None:
        if seed < 0 or not LEAST_RESAMPLES <= resamples <= MOST_RESAMPLES:
            raise UsageError(
                f"--resamples must be from {LEAST_RESAMPLES} to {MOST_RESAMPLES:,}, and --seed 0 "
                "or more"
            )
        self.slide_of, self.span = slide_of, span or Span()
        even = np.tile(ndtri((np.arange(resamples) + 0.5) / resamples), (3, 1))
        self.normal, self._for_t, self._for_chi = np.random.default_rng(seed).permuted(even, axis=1)

    def student(self, freedom: float) -> Floats:
        return np.asarray(np.interp(self._for_t, _KNOTS, stdtrit(freedom, ndtr(_KNOTS))))

    def chi_square(self, freedom: float) -> Floats:
        logarithms = np.log(chdtri(freedom, ndtr(_KNOTS)))
        return np.asarray(np.exp(np.interp(self._for_chi, _KNOTS, logarithms)))


class _Variance(NamedTuple):
    """A mean's variance: the part that is judged from the readers, and the rest."""

    readers: float = math.nan
    slides: float = math.nan


class _Biases(NamedTuple):
    """The biases of each pair's two readers, their variance, and the pivot's draws of it.

    The readers' mean has that `share` of the variance.
    """

    first: Floats
    second: Floats
    variance: float
    drawn: Floats
    share: float


class _MeanSquare(NamedTuple):
    """A mean squared difference in two parts.

    `of_biases` has the pivot's draws of the part that the readers' biases make. `rest` has each
    pair's square without those biases.
    """

    value: float
    of_biases: Floats
    rest: Floats

    def limits(self, error: Floats | float) -> Floats:
        """Draws of the limit. Squares are skewed, so the rest's `error` acts on its log."""
        rest = self.rest.mean()
        exponent = np.minimum(error / rest, _LARGEST_EXPONENT) if rest else 0
        return limit_of(self.of_biases + rest * np.exp(exponent))


class PairPool:
    """Means of a value of each of some pairs of readings, and their intervals."""

    def __init__(self, design: Design, pairs: Pairs) -> None:
        self._design, self._count = design, len(pairs.case)
        slides, slide = _renumbered(design.slide_of[pairs.case])
        readers, reader = _renumbered(np.concatenate([pairs.first, pairs.second]))
        self.slide_count, self.reader_count = slides, readers
        self._first, self._second = reader.reshape(2, -1)
        self._cell = np.tile(slide, 2) * readers + reader
        self._slide_share = np.bincount(slide) / max(self._count, 1)
        self._reader_share = np.bincount(reader) / max(self._count, 1)

    def mean(self, values: Floats, least_of_readers: float = 0) -> Figures:
        if not self._count:
            return estimate(math.nan)
        value, margin = values.mean(), self._margin(self._variance(values, least_of_readers))
        return self._design.span.bounded(value, value - margin, value + margin)

    def percent(self, hits: Floats, tries: Floats) -> Figures:
        """The share that the `hits` of all pairs are of their `tries`."""
        if not tries.any():
            return estimate(math.nan)
        if not 0 < (share := hits.sum() / tries.sum()) < 1:
            return estimate(100 * share)
        variance = self._variance((hits - share * tries) / tries.mean())
        margin = self._margin(variance) / (share * (1 - share))
        return estimate(100 * share, *(100 * expit(logit(share) + np.array([-margin, margin]))))

    def between(self, first: Floats, second: Floats) -> Figures:
        """The limit of agreement of each pair's two scores."""
        if not self._count:
            return estimate(math.nan)
        return self._limit(self._between(first, second, self._biases(first, second)))

    def compared(self, own: Floats, first: Floats, second: Floats) -> Figures:
        """A candidate's limit to each pair's scores, theirs, the difference, and its bias."""
        keys = "against_readers", "between_readers", "difference", "bias"
        if not self._count:
            return {key: estimate(math.nan) for key in keys}
        biases = self._biases(first, second)
        against = self._against(own, first, second, biases)
        between = self._between(first, second, biases)
        # Two readers leave no pair to a jackknife, but their biases do differ.
        least = biases.variance * biases.share if self.reader_count == 2 else 0
        bias = self.mean(own - (first + second) / 2, least)
        found = self._limit(against), self._limit(between), self._difference(against, between), bias
        return dict(zip(keys, found, strict=True))

    def _biases(self, first: Floats, second: Floats) -> _Biases:
        """Fit each reader's bias to the pairs' differences, by least squares."""
        size, ends = self.reader_count, (self._first, self._second)
        shared = np.bincount(ends[0] * size + ends[1], minlength=size**2).reshape(size, size)
        shared = shared + shared.T
        normal = np.diag(shared.sum(axis=1)) - shared
        sums = np.subtract(*(np.bincount(end, first - second, size) for end in ends))
        each, weights = np.linalg.lstsq(normal, sums)[0], self._reader_share / 2
        each -= weights @ each
        variance = float(np.mean((each[ends[0]] - each[ends[1]]) ** 2)) / 2
        # Satterthwaite's: readers less one, and fewer where some of them read most of the cases.
        freedom = np.trace(normal) ** 2 / (normal.astype(float) ** 2).sum()
        drawn = variance * freedom / self._design.chi_square(freedom)
        return _Biases(each[ends[0]], each[ends[1]], variance, drawn, float(weights @ weights))

    def _between(self, first: Floats, second: Floats, biases: _Biases) -> _MeanSquare:
        rest = (first - biases.first - second + biases.second) ** 2
        return _MeanSquare(float(np.mean((first - second) ** 2)), 2 * biases.drawn, rest)

    def _against(self, own: Floats, first: Floats, second: Floats, biases: _Biases) -> _MeanSquare:
        value = float(np.mean((own - first) ** 2 + (own - second) ** 2)) / 2
        rest = ((own - first + biases.first) ** 2 + (own - second + biases.second) ** 2) / 2
        # The rest holds the candidate's bias from the mean of these few readers. Its square is
        # drawn to first order, since squaring a draw would add the draw's own variance.
        bias, of_mean = abs(np.mean(own - (first + second) / 2)), biases.drawn * biases.share
        square = bias**2 - 2 * bias * np.sqrt(of_mean) * self._design.normal
        change = np.maximum(square, 0) - bias**2 + biases.drawn
        seen = biases.variance * (1 - biases.share)
        return _MeanSquare(value, value - rest.mean() - seen + change, rest)

    def _limit(self, square: _MeanSquare) -> Figures:
        value = float(limit_of(square.value))
        if (error := self._error(square.rest, square.value)) is None:
            return estimate(value)
        return self._design.span.bounded(value, *np.quantile(square.limits(error), TAILS))

    def _difference(self, first: _MeanSquare, second: _MeanSquare) -> Figures:
        """The two rests vary together, so the first takes the error of their difference."""
        value = float(limit_of(first.value) - limit_of(second.value))
        slope = math.sqrt(first.value / second.value) if second.value else 0
        if (error := self._error(first.rest - slope * second.rest, first.value)) is None:
            return estimate(value)
        drawn = first.limits(error) - second.limits(0)
        return self._design.span.bounded(value, *np.quantile(drawn, TAILS))

    def _error(self, values: Floats, size: float) -> Floats | None:
        """Draws of the error of the values' mean, or None if they do not vary beside `size`."""
        readers, slides = self._variance(values)
        if not (total := readers + slides) > (1e-10 * size) ** 2:
            return None
        squares = readers**2 / (self.reader_count - 1) + slides**2 / (self.slide_count - 1)
        return math.sqrt(total) * self._design.student(total**2 / squares)

    def _variance(self, values: Floats, least_of_readers: float = 0) -> _Variance:
        """NaN where the values do not vary: no interval may claim certainty."""
        n, k = self.slide_count, self.reader_count
        if n < 2:
            return _Variance()
        centred = np.tile(values - values.mean(), 2) / self._count
        cells = np.bincount(self._cell, centred, n * k).reshape(n, k)
        by_slide = cells.sum(axis=1) / 2
        # What leaving a reader out would change, slide by slide. One who is in every pair stays.
        left = np.where(self._reader_share < 1, 1 - self._reader_share, np.inf)
        cells = (cells - np.outer(by_slide, self._reader_share)) / left
        by_reader = cells.sum(axis=0)
        slides = np.sum((by_slide / (1 - self._slide_share)) ** 2) * (n - 1) / n
        readers = max(np.sum(by_reader**2) * (k - 1) / k, least_of_readers)
        noise = cells - np.outer(self._slide_share, by_reader)
        both = np.sum(noise**2) * (k - 1) / k * n / (n - 1)
        # Where the noise seems larger than either, taking it off could leave less than nothing.
        total = readers * slides / both if both > max(readers, slides) else readers + slides - both
        if not total > 1e-20 * np.mean(values**2):
            return _Variance()
        # The noise goes with those that are fewer, whose t is the larger.
        of_readers = min(readers, total) if k <= n else max(total - slides, 0)
        return _Variance(of_readers, total - of_readers)

    def _margin(self, variance: _Variance) -> float:
        """Half an interval's width. The readers' and the slides' parts each have their own t."""
        t = stdtrit([self.reader_count - 1, self.slide_count - 1], TAILS[1])
        return math.sqrt(t**2 @ variance)


def limit_of(msd: Floats | float) -> Floats:
    return np.asarray(2 * np.sqrt(np.maximum(msd, 0)))


def _renumbered(indices: Indices) -> tuple[int, Indices]:
    """How many of the indices differ, and each one's place among those."""
    is_used = np.bincount(indices, minlength=1) > 0
    return int(is_used.sum()), (np.cumsum(is_used) - 1)[indices]
