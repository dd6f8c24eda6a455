"""Survival of the cases that a test calls positive, against the rest."""

import math

import numpy as np
from scipy import stats

from slidemeter.study.values import Figures, Flags, Floats, estimate


def compare_survival(time: Floats, event: Flags, positive: Flags) -> Figures:
    groups = {"negative": ~positive, "positive": positive}
    curves = {name: _kaplan_meier(time[own], event[own]) for name, own in groups.items()}
    why_not = _why_no_ratio(time, event, groups)
    return {
        "kaplan_meier": curves,
        "log_rank": _log_rank(time, event, positive),
        "hazard_ratio": estimate(math.nan) if why_not else hazard_ratio(time, event, positive),
        "no_hazard_ratio_reason": why_not,
    }


def hazard_ratio(time: Floats, event: Flags, positive: Flags) -> Figures:
    """Cox's hazard ratio, with Efron's handling of ties and Wald's interval."""
    from statsmodels.duration.hazard_regression import PHReg

    model = PHReg(time, positive[:, None].astype(float), status=event.astype(int), ties="efron")
    # Newton's method alone can overshoot where the ratio is large.
    fit = model.fit(method="bfgs", gtol=1e-7)
    return estimate(*np.exp([fit.params[0], *fit.conf_int()[0]]))


def _kaplan_meier(time: Floats, event: Flags) -> Figures:
    found: Figures = {
        "cases": len(time),
        "events": event.sum(),
        "censored_times": np.sort(time[~event]),
    }
    if not len(time):
        return found | {"times": [], "survival": []}
    survival = stats.ecdf(stats.CensoredData.right_censored(time, ~event)).sf
    return found | {"times": survival.quantiles, "survival": survival.probabilities}


def _log_rank(time: Floats, event: Flags, positive: Flags) -> Figures:
    if positive.all() or not positive.any() or not event.any():
        return {"chi_square": math.nan, "p": math.nan}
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
