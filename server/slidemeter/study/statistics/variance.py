"""The crossed model, score = case + reader + residual, and its intraclass correlation (ICC).

Mean squares come from Henderson's method III, which allows missing readings. With none missing they
are those of the two-grouping analysis of variance, and positive variances equal REML's.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import stats

from slidemeter.study.values import TAILS, Figures, Floats, estimate, row_means

_PIVOTS = 20_000


class _Term(NamedTuple):
    """A source of variation. Its mean square expects the residual variance plus `weight` of it."""

    mean_square: float
    freedom: int
    weight: float = 1.0


def crossed_model(scores: Floats, seed: int = 0) -> Figures | None:
    """The ICC and the variances, or None where the readings are too few or all alike."""
    if not (terms := _terms(scores)):
        return None
    cases, readers, residual = terms
    between_cases, systematic = (
        (term.mean_square - residual.mean_square) / term.weight for term in (cases, readers)
    )
    if not (total := between_cases + systematic + residual.mean_square) > 0:
        return None
    icc, systematic = between_cases / total, max(systematic, 0)
    error = systematic + residual.mean_square
    return {
        "icc": estimate(icc, *_pivotal_interval(terms, seed)),
        "icc_shrout_fleiss": estimate(icc, *_f_interval(icc, *terms)),
        "case_variance": max(between_cases, 0),
        "systematic_variance": systematic,
        "residual_variance": residual.mean_square,
        "error_variance": error,
        "systematic_share": systematic / error if error else math.nan,
    }


def variance_reduction(first: Floats, second: Floats) -> Figures | None:
    """How far the variances fall between two conditions, on the readings that both have."""
    both = np.isfinite(first + second)
    before, after = (crossed_model(np.where(both, each, np.nan)) for each in (first, second))
    if not (before and after):
        return None
    reduction: Figures = {"readings": int(both.sum())}
    for kind in ("error", "systematic", "residual"):
        old, new = before[f"{kind}_variance"], after[f"{kind}_variance"]
        share = 100 * (1 - new / old) if old else math.nan
        reduction[kind] = {"first": old, "second": new, "reduction_percent": share}
    return reduction


def uncertainty_interval(scores: Floats, cutoff: float) -> Figures:
    """Bertram et al.'s interval: the cut-off plus the 10% and 90% quantiles of readers' errors."""
    errors = scores - row_means(scores, least=2)[:, None]
    lower, upper = cutoff + np.nanquantile(errors, [0.1, 0.9])
    return {"cutoff": cutoff, "lower": lower, "upper": upper}


def _terms(scores: Floats) -> tuple[_Term, _Term, _Term] | None:
    scores = scores[np.isfinite(scores).any(axis=1)][:, np.isfinite(scores).any(axis=0)]
    present = np.isfinite(scores).astype(float)
    (case_count, reader_count), count = scores.shape, int(present.sum())
    if min(scores.shape) < 2 or np.nanmin(scores) == np.nanmax(scores):
        return None
    within_cases = np.nan_to_num(scores - row_means(scores)[:, None])
    within_readers = np.nan_to_num(scores - row_means(scores.T))
    # The readers' normal equations, once the cases are absorbed.
    normal = np.diag(present.sum(axis=0)) - (present.T / present.sum(axis=1)) @ present
    effects, _, rank, _ = np.linalg.lstsq(normal, within_cases.sum(axis=0), rcond=1e-10)
    of_readers = float(effects @ within_cases.sum(axis=0))
    left = max(float((within_cases**2).sum()) - of_readers, 0)
    of_cases = max(float((within_readers**2).sum()) - left, 0)
    reader_freedom = int(rank)
    case_freedom, freedom = case_count - reader_count + reader_freedom, count - case_count - rank
    if min(reader_freedom, case_freedom, freedom) < 1:
        return None
    return (
        _Term(of_cases / case_freedom, case_freedom, (count - reader_count) / case_freedom),
        _Term(of_readers / reader_freedom, reader_freedom, (count - case_count) / reader_freedom),
        _Term(left / int(freedom), int(freedom)),
    )


def _pivotal_interval(terms: tuple[_Term, _Term, _Term], seed: int) -> Floats:
    """The generalised interval of Tian and Cappelleri, which holds up with few readers."""
    random = np.random.default_rng(seed)
    cases, readers, residual = (
        term.mean_square * term.freedom / random.chisquare(term.freedom, _PIVOTS) for term in terms
    )
    between = (cases - residual) / terms[0].weight
    total = between + (readers - residual) / terms[1].weight + residual
    return np.asarray(np.quantile(between / total, TAILS))


def _f_interval(icc: float, cases: _Term, readers: _Term, residual: _Term) -> tuple[float, float]:
    """Shrout and Fleiss's interval of the ICC, which other programs print."""
    k, n = cases.weight, readers.weight
    if not 0 < icc < 1:
        return math.nan, math.nan
    of_readers = k * icc * readers.mean_square
    of_residual = (n * (1 + (k - 1) * icc) - k * icc) * residual.mean_square
    freedom = (of_readers + of_residual) ** 2 / (
        of_readers**2 / readers.freedom + of_residual**2 / residual.freedom
    )
    error = k * readers.mean_square + (k * n - k - n) * residual.mean_square
    upper, lower = cases.mean_square / stats.f.ppf(TAILS, cases.freedom, freedom)
    return (
        n * (lower - residual.mean_square) / (error + n * lower),
        n * (upper - residual.mean_square) / (error + n * upper),
    )
