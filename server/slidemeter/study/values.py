"""What all of a study shares. An undefined figure is NaN, until `with_nulls` makes it None."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slidemeter.errors import UsageError

Figures = dict[str, Any]
Floats = NDArray[np.float64]
Indices = NDArray[np.intp]
Flags = NDArray[np.bool_]
TAILS = (0.025, 0.975)


def estimate(value: float, lower: float = math.nan, upper: float = math.nan) -> Figures:
    """A figure and its 95% interval."""
    return {"value": float(value), "lower": float(lower), "upper": float(upper)}


def percent(count: int, total: int) -> Figures:
    """A share in percent, with Wilson's interval."""
    from statsmodels.stats.proportion import proportion_confint

    if not total:
        return estimate(math.nan)
    lower, upper = proportion_confint(count, total, method="wilson")
    return estimate(100 * count / total, 100 * lower, 100 * upper)


def with_nulls(figures: Figures) -> Figures:
    def plain(value: Any) -> Any:
        if isinstance(value, dict):
            return with_nulls(value)
        if isinstance(value, list | tuple | np.ndarray):
            return [plain(each) for each in value]
        value = value.item() if isinstance(value, np.generic) else value
        return None if isinstance(value, float) and not math.isfinite(value) else value

    return {key: plain(value) for key, value in figures.items()}


def row_means(scores: Floats, least: int = 1) -> Floats:
    """Each row's mean, or NaN where it has fewer than `least` scores."""
    counts = np.isfinite(scores).sum(axis=1)
    return np.where(counts >= least, np.nansum(scores, axis=1) / np.maximum(counts, 1), np.nan)


def bin_of(values: Floats, edges: Sequence[float]) -> Floats:
    """Each value's bin, which holds its upper edge. Rounding keeps a mean on an edge in its bin."""
    found = np.searchsorted(np.round(edges, 9), np.round(values, 9))
    return np.where(np.isnan(values), np.nan, found)


def bin_names(edges: Sequence[float]) -> list[str]:
    if not np.isfinite(edges).all() or any(low >= high for low, high in pairwise(edges)):
        raise UsageError("--bins must be rising numbers, such as 10,40")
    if not edges:
        return ["all"]
    inner = [f"> {low:g} to {high:g}" for low, high in pairwise(edges)]
    return [f"≤ {edges[0]:g}", *inner, f"> {edges[-1]:g}"]


def listed(names: Sequence[str], most: int = 5) -> str:
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
