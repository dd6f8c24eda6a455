"""Agreement on the order of cases, which no reader's bias or choice of scale can change."""

import math
from collections.abc import Iterable

import numpy as np
from scipy import stats

from slidemeter.study.values import Figures, Floats, estimate

LEAST_CASES = 3


def can_correlate(first: Floats, second: Floats) -> bool:
    return len(first) >= LEAST_CASES and bool(np.ptp(first) and np.ptp(second))


def spearman(first: Floats, second: Floats) -> float:
    return float(np.corrcoef(stats.rankdata([first, second], axis=1))[0, 1])


def correlations(first: Floats, second: Floats) -> Figures:
    if not can_correlate(first, second):
        return {"spearman": math.nan, "pearson": estimate(math.nan)}
    pearson = stats.pearsonr(first, second)
    with np.errstate(all="ignore"):
        ends = pearson.confidence_interval()
    return {"spearman": spearman(first, second), "pearson": estimate(pearson.statistic, *ends)}


def rank_agreement(columns: Iterable[tuple[Floats, Floats]]) -> Figures:
    """Rank correlations, averaged over pairs of readers by the number of cases that they share."""
    values, weights = [], []
    for first, second in columns:
        shared = np.isfinite(first + second)
        if can_correlate(first := first[shared], second := second[shared]):
            tau = stats.kendalltau(first, second, method="asymptotic").statistic
            values.append((tau, spearman(first, second)))
            weights.append(len(first))
    tau, rho = np.average(values, axis=0, weights=weights) if values else (math.nan, math.nan)
    return {"reader_pairs": len(values), "kendall_tau_b": tau, "spearman": rho}
