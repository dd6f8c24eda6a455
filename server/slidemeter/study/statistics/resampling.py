"""Intervals for means over pairs of readings, from a bootstrap over slides and over readers.

Drawing both at once counts the noise of single readings three times. So each is drawn alone, the
variances are added, and the noise that both hold is taken off once (Cameron, Gelbach and Miller's
rule for two-grouping clusters). Student's t allows for how few the slides or readers are.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri, expit, logit, stdtrit

from slidemeter.errors import UsageError
from slidemeter.study.inputs.readings import Pairs
from slidemeter.study.values import TAILS, Figures, Floats, Indices, estimate

LEAST_RESAMPLES = 100
MOST_DRAWS = 200_000_000


class _Variance(NamedTuple):
    """A figure's variance over draws of slides and of readers. Both hold the `shared` noise."""

    slides: float = math.nan
    readers: float = math.nan
    shared: float = math.nan

    @property
    def total(self) -> float:
        return max(self.slides + self.readers - self.shared, self.slides, self.readers)

    @property
    def own(self) -> float:
        """The part that only the readers bring."""
        return max(self.readers - self.shared, 0)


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


class Resampler:
    """Holds how often each resample draws each slide and each reader."""

    def __init__(
        self,
        slide_of: Indices,
        reader_count: int,
        resamples: int,
        seed: int,
        span: Span | None = None,
    ) -> None:
        slide_count = int(slide_of.max()) + 1
        most = MOST_DRAWS // max(slide_count, reader_count)
        if seed < 0 or not LEAST_RESAMPLES <= resamples <= most:
            raise UsageError(
                f"--resamples must be from {LEAST_RESAMPLES} to {most:,}, and --seed 0 or more"
            )
        random = np.random.default_rng(seed)
        self.slide_of, self.span = slide_of, span or Span()
        self.slide_draws, self.reader_draws = (
            random.multinomial(count, np.full(count, 1 / count), resamples).astype(float)
            for count in (slide_count, reader_count)
        )


class PairPool:
    """Means over some pairs of readings, and their intervals.

    `mean` gives replicates, which may be combined before `estimate` reads them: the value itself,
    then in each draw of slides, each draw of readers, and without each reader on each slide.
    """

    def __init__(self, resampler: Resampler, pairs: Pairs) -> None:
        self._draws, self._pairs = resampler, pairs
        self._slide = resampler.slide_of[pairs.case]
        self._resamples, self._width = resampler.reader_draws.shape
        readers = np.concatenate([pairs.first, pairs.second])
        cells = np.tile(self._slide, 2) * self._width + readers
        self._cell = (np.cumsum(np.bincount(cells, minlength=1) > 0) - 1)[cells]
        self.slide_count = int(np.count_nonzero(np.bincount(self._slide)))
        self.reader_count = int(np.count_nonzero(np.bincount(readers)))
        self._counts = self._totals(np.ones(len(pairs.case)))

    def mean(self, values: Floats) -> Floats:
        return np.maximum(self.signed_mean(values), 0)

    def signed_mean(self, values: Floats) -> Floats:
        return self._totals(values) / np.where(self._counts > 0, self._counts, np.nan)

    def estimate(self, replicates: Floats) -> Figures:
        value, variance = float(replicates[0]), self._variance(replicates)
        # The shared noise too gets the readers' t, or a bias would be missed too often.
        margin = self._margin(variance, variance.readers)
        return self._draws.span.bounded(value, value - margin, value + margin)

    def limit(self, replicates: Floats, of_biases: float) -> Figures:
        """The estimate of the root of a mean square, of which `of_biases` is the readers' biases'.

        A few readers usually differ less than all would, so their part of the square is bounded
        as a chi-square, and then combined with the rest as in Graybill and Wang's interval.
        """
        value, variance = float(replicates[0]), self._variance(replicates)
        if not (value > 0 and variance.total > 0):
            return estimate(value)
        freedom, own = self.reader_count - 1, variance.own
        share = max(of_biases / value**2, math.sqrt(2 * own * freedom) / value)
        down, up = min(share, 1) * np.abs(freedom / chdtri(freedom, TAILS) - 1)
        rest = 2 * math.sqrt(variance.total - own) / value * stdtrit(self.slide_count - 1, TAILS[1])
        lower = max(1 - math.hypot(down, -math.expm1(-rest)), 0)
        upper = 1 + math.hypot(up, math.expm1(min(rest, 100)))
        return self._draws.span.bounded(value, value * math.sqrt(lower), value * math.sqrt(upper))

    def bias_variance(self, first: Floats, second: Floats) -> float:
        """The variance between the readers' biases, from each pair's two scores."""
        if self.reader_count < 2:
            return 0
        readers = np.concatenate([self._pairs.first, self._pairs.second])
        counts = np.bincount(readers)
        sums = np.bincount(readers, np.concatenate([first - second, second - first]))
        # A reader's mean difference from the others overstates their bias by k / (k - 1).
        squares = (sums**2 / np.maximum(counts, 1)).sum() / counts.sum()
        return float(squares * (self.reader_count - 1) / self.reader_count)

    def percent(self, shares: Floats) -> Figures:
        share = float(shares[0])
        if not 0 < share < 1:
            return estimate(100 * share)
        variance = self._variance(shares)
        margin = self._margin(variance, variance.own) / (share * (1 - share))
        return estimate(100 * share, *(100 * expit(logit(share) + np.array([-margin, margin]))))

    def _totals(self, values: Floats) -> Floats:
        slides, readers, width = self._draws.slide_draws, self._draws.reader_draws, self._width
        by_slide = np.bincount(self._slide, values, slides.shape[1])
        by_pair = np.bincount(self._pairs.first * width + self._pairs.second, values, width**2)
        # A reader who is drawn twice is never paired with themselves.
        of_readers = np.einsum("ij,ij->i", readers @ by_pair.reshape(width, width), readers)
        total = values.sum()
        without_cell = total - np.bincount(self._cell, np.tile(values, 2))
        return np.concatenate([[total], slides @ by_slide, of_readers, without_cell])

    def _variance(self, replicates: Floats) -> _Variance:
        """The variance of replicates, or NaN where none vary: no interval may claim certainty."""
        slides, readers = self.slide_count, self.reader_count
        parts = np.split(replicates[1:], [self._resamples, 2 * self._resamples])
        of_slides, of_readers, of_cells = (part[np.isfinite(part)] for part in parts)
        if min(slides, len(of_slides), len(of_readers), len(of_cells)) < 2:
            return _Variance()
        variance = _Variance(
            of_slides.var() * slides / (slides - 1),
            of_readers.var() * readers / max(readers - 2, 1),
            of_cells.var() * len(of_cells),
        )
        return variance if variance.total > 1e-20 * replicates[0] ** 2 else _Variance()

    def _margin(self, variance: _Variance, readers_part: float) -> float:
        """Half an interval's width. The readers' and the slides' parts each have their own t."""
        of_readers, of_slides = stdtrit([self.reader_count - 1, self.slide_count - 1], TAILS[1])
        rest = variance.total - readers_part
        return math.sqrt(of_readers**2 * readers_part + of_slides**2 * rest)
