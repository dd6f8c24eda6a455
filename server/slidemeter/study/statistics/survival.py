"""Survival of the cases that a test calls positive, against the rest."""

import math

import numpy as np
from scipy import stats

from slidemeter.study.statistics.cox import cox_model
from slidemeter.study.values import TAILS, Figures, Flags, Floats, Indices, estimate

_NO_TEST = {"chi_square": math.nan, "p": math.nan}


def compare_survival(
    time: Floats, event: Flags, positive: Flags, case_of: Indices | None = None
) -> Figures:
    """Where rows share a case, `case_of` numbers them, and there is no log-rank test or band."""
    groups, is_pooled = {"negative": ~positive, "positive": positive}, case_of is not None
    curves = {name: _kaplan_meier(time[own], event[own], is_pooled) for name, own in groups.items()}
    why_not = _why_no_ratio(time, event, groups)
    fitted = None if why_not else cox_model(time, event, positive[:, None].astype(float), case_of)
    return {
        "kaplan_meier": curves,
        "log_rank": _NO_TEST if is_pooled else _log_rank(time, event, positive),
        "hazard_ratio": fitted[0]["hazard_ratio"] if fitted else estimate(math.nan),
        "hazard_ratio_p": fitted[0]["p"] if fitted else math.nan,
        "no_hazard_ratio_reason": why_not,
    }


def _kaplan_meier(time: Floats, event: Flags, is_pooled: bool) -> Figures:
    """The curve at each distinct time, with Greenwood's band on the log-log scale."""
    times, place, leaving = np.unique(time, return_inverse=True, return_counts=True)
    at_risk, deaths = np.cumsum(leaving[::-1])[::-1], np.bincount(place, event, len(times))
    survival = np.cumprod(1 - deaths / at_risk)
    with np.errstate(all="ignore"):
        error = np.sqrt(np.cumsum(deaths / (at_risk * (at_risk - deaths)))) / np.log(survival)
        lower, upper = (survival ** np.exp(z * error) for z in stats.norm.ppf(TAILS))
    return {
        "cases": len(time),
        "events": event.sum(),
        "censored_times": np.sort(time[~event]),
        "times": times,
        "at_risk": at_risk,
        "survival": survival,
        "lower": None if is_pooled else lower,
        "upper": None if is_pooled else upper,
    }


def _log_rank(time: Floats, event: Flags, positive: Flags) -> Figures:
    if positive.all() or not positive.any() or not event.any():
        return _NO_TEST
    samples = (stats.CensoredData.right_censored(time[g], ~event[g]) for g in (positive, ~positive))
    with np.errstate(all="ignore"):
        test = stats.logrank(*samples)
    return {"chi_square": test.statistic**2, "p": test.pvalue}


def _why_no_ratio(time: Floats, event: Flags, groups: dict[str, Flags]) -> str | None:
    """Why Cox's likelihood has no maximum, if it has none."""
    for name, own in groups.items():
        if not event[own].any():
            return f"the {name} group has no {'event' if own.any() else 'case'}"
    for name, own in groups.items():
        if time[own & event].min() > time[~own].max():
            return f"the {name} group has no event while the other is still followed"
    return None
