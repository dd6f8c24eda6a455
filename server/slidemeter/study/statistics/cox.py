"""Cox's proportional hazards model, with Efron's handling of ties."""

import math

import numpy as np
from scipy import stats

from slidemeter.study.values import TAILS, Figures, Flags, Floats, Indices, estimate

MOST_STEPS = 60
_TOLERANCE = 1e-8
_MOST_LOG_RATIO = 700


def cox_model(
    time: Floats, event: Flags, terms: Floats, case_of: Indices | None = None
) -> list[Figures] | None:
    """Each column's hazard ratio per unit, with Wald's interval and `p`.

    It is None where the likelihood has no maximum. Where rows share a case, `case_of` numbers the
    cases, and the variance is Lin and Wei's robust one.
    """
    spread = terms.std(axis=0) if len(terms) else np.zeros(1)
    if not (event.any() and spread.all()):
        return None
    order = np.argsort(time, kind="stable")
    likelihood = _Likelihood(time[order], event[order], (terms[order] - terms.mean(0)) / spread)
    if (coefficients := _maximum(likelihood, terms.shape[1])) is None:
        return None
    _, residuals, information = likelihood.at(coefficients)
    covariance = np.linalg.inv(information)
    if case_of is not None:
        by_case = np.zeros((case_of.max() + 1, len(coefficients)))
        np.add.at(by_case, case_of[order], residuals @ covariance)
        covariance = by_case.T @ by_case
    logs, errors = coefficients / spread, np.sqrt(np.diag(covariance)) / spread
    ends = logs[:, None] + errors[:, None] * stats.norm.ppf([0.5, *TAILS])
    return [
        {"hazard_ratio": estimate(*np.exp(np.minimum(own, _MOST_LOG_RATIO))), "p": p}
        for own, p in zip(ends, 2 * stats.norm.sf(np.abs(logs) / errors), strict=True)
    ]


class _Likelihood:
    """The partial likelihood of rows that are sorted by time."""

    def __init__(self, time: Floats, event: Flags, terms: Floats) -> None:
        self._terms, self._deaths = terms, np.flatnonzero(event)
        times = time[event]
        self._first_at_risk = np.searchsorted(time, times)
        self._deaths_until = np.searchsorted(times, time, "right")
        self._ties = np.searchsorted(times, times), np.searchsorted(times, times, "right")
        self._tied = (self._ties[1] - self._ties[0])[:, None]
        # Efron: each of several deaths at one time finds a further share of them already gone.
        self._gone = (np.arange(len(times)) - self._ties[0])[:, None] / self._tied

    def at(self, coefficients: Floats) -> tuple[float, Floats, Floats]:
        """Its logarithm, each row's part of its gradient, and the information matrix."""
        terms, deaths = self._terms, self._deaths
        log_risk = (log_risk := terms @ coefficients) - log_risk.max()
        risk = np.exp(log_risk)[:, None]
        weighted = np.hstack([risk, risk * terms])
        at_risk = np.cumsum(weighted[::-1], axis=0)[::-1][self._first_at_risk]
        at_risk -= self._gone * self._over_ties(weighted[deaths])
        total, means = at_risk[:, :1], at_risk[:, 1:] / at_risk[:, :1]
        steps = np.hstack([1 / total, means / total])
        exposure = _running_sums(steps)[self._deaths_until]
        exposure[deaths] -= self._over_ties(self._gone * steps)
        expected = risk * exposure[:, :1]
        residuals = risk * exposure[:, 1:] - expected * terms
        residuals[deaths] += terms[deaths] - self._over_ties(means) / self._tied
        information = terms.T @ (expected * terms) - means.T @ means
        return float(log_risk[deaths].sum() - np.log(total).sum()), residuals, information

    def _over_ties(self, values: Floats) -> Floats:
        """For each death, the sum over those at its time."""
        starts, group = np.unique(self._ties[0], return_inverse=True)
        return np.asarray(np.add.reduceat(values, starts)[group])


def _running_sums(values: Floats) -> Floats:
    return np.vstack([np.zeros(values.shape[1]), np.cumsum(values, axis=0)])


def _maximum(likelihood: _Likelihood, count: int) -> Floats | None:
    """Newton's method, which goes back halfway where a step overshoots."""
    coefficients, step, best = np.zeros(count), np.zeros(count), -math.inf
    for _ in range(MOST_STEPS):
        with np.errstate(all="ignore"):
            value, residuals, information = likelihood.at(coefficients)
        if not (math.isfinite(value) and value >= best - _TOLERANCE):
            step /= 2
            coefficients -= step
            continue
        # It flattens where a term parts the events from the rest, or repeats other terms.
        if not np.isfinite(information).all() or np.linalg.eigvalsh(information)[0] < _TOLERANCE:
            return None
        best, step = value, np.linalg.solve(information, residuals.sum(axis=0))
        coefficients += step
        if np.abs(step).max() < _TOLERANCE:
            return coefficients
    return None
