"""How a cohort's markers go with each other, and with the readers' estimates."""

import math
from itertools import combinations, product

import numpy as np
from scipy import stats

from slidemeter.study.inputs.cohort import Cohort
from slidemeter.study.statistics.ranks import can_correlate, correlations
from slidemeter.study.values import TAILS, Figures, Floats, estimate


def marker_correlations(cohort: Cohort) -> list[Figures]:
    """Each two markers' correlations, on the cases that have both."""
    rows = []
    for (first, a), (second, b) in combinations(cohort.markers.items(), 2):
        both = np.isfinite(a + b)
        rows.append(
            {"markers": [first, second], "cases": both.sum()} | correlations(a[both], b[both])
        )
    return rows


def estimates_against_markers(cohort: Cohort) -> list[Figures]:
    """Each marker's values in each of a reader's categories, and its regression on their rank."""
    rows = []
    pairs = product(cohort.markers.items(), cohort.estimates.items())
    for (marker, values), (name, (levels, codes)) in pairs:
        both = np.isfinite(values + codes)
        by_level = [
            {"level": level, **_quartiles(values[both & (codes == index)])}
            for index, level in enumerate(levels)
        ]
        described = {"estimate": name, "marker": marker, "cases": both.sum(), "levels": by_level}
        rows.append(described | _regression(codes[both], values[both]))
    return rows


def _quartiles(values: Floats) -> Figures:
    found = np.quantile(values, [0.25, 0.5, 0.75]) if len(values) else [math.nan] * 3
    keys = "first_quartile", "median", "third_quartile"
    return {"cases": len(values), **dict(zip(keys, found, strict=True))}


def _regression(ranks: Floats, values: Floats) -> Figures:
    if not can_correlate(ranks, values):
        return {"slope": estimate(math.nan), "intercept": math.nan, "r_squared": math.nan}
    line = stats.linregress(ranks, values)
    ends = line.slope + line.stderr * stats.t.ppf(TAILS, len(ranks) - 2)
    return {
        "slope": estimate(line.slope, *ends),
        "intercept": line.intercept,
        "r_squared": line.rvalue**2,
    }
