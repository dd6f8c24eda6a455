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


class Resampler:
    """Holds how often each resample draws each slide and each reader."""

    def __init__(self, slide_of: Indices, reader_count: int, resamples: int, seed: int) -> None:
        slide_count = int(slide_of.max()) + 1
        most = MOST_DRAWS // max(slide_count, reader_count)
        if seed < 0 or not LEAST_RESAMPLES <= resamples <= most:
            raise UsageError(
                f"--resamples must be from {LEAST_RESAMPLES} to {most:,}, and --seed 0 or more"
            )
        random = np.random.default_rng(seed)
        self.slide_of = slide_of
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
        value, margin = float(replicates[0]), self._margin(self._variance(replicates))
        return estimate(value, value - margin, value + margin)

    def limit(self, replicates: Floats) -> Figures:
        """The estimate of the root of a mean square, whose interval is skewed."""
        value, variance = float(replicates[0]), self._variance(replicates)
        if not (value > 0 and (margin := self._margin(variance)) > 0):
            return estimate(value)
        factor = math.exp(min(margin / value, 100))
        # A few readers usually differ less than all would: their part is scaled as a chi-square.
        freedom, own = self.reader_count - 1, max(variance.readers - variance.shared, 0)
        of_readers = math.sqrt(own * freedom / 2) * (freedom / chdtri(freedom, TAILS[1]) - 1)
        of_rest = math.sqrt(variance.total - own) * stdtrit(self.slide_count - 1, TAILS[1])
        upper = math.sqrt(value**2 + 2 * value * math.hypot(of_readers, of_rest))
        return estimate(value, value / factor, max(value * factor, upper))

    def percent(self, shares: Floats) -> Figures:
        share = float(shares[0])
        if not 0 < share < 1:
            return estimate(100 * share)
        margin = self._margin(self._variance(shares)) / (share * (1 - share))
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

    def _margin(self, variance: _Variance) -> float:
        """Half an interval's width. The readers' and the slides' parts each have their own t."""
        of_readers, of_slides = stdtrit([self.reader_count - 1, self.slide_count - 1], TAILS[1])
        rest = variance.total - variance.readers
        return math.sqrt(of_readers**2 * variance.readers + of_slides**2 * rest)
