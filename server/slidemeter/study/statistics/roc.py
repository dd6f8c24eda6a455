"""How well a marker parts the cases with an event from the rest. Higher values mean the event."""

import math

import numpy as np
from scipy import stats
from scipy.special import expit, logit

from slidemeter.study.values import TAILS, Figures, Flags, Floats, Indices, estimate, percent

CUTOFF_COUNT = 200


def auc(values: Floats, event: Flags, case_of: Indices | None = None) -> Figures:
    """The area under the ROC curve, with DeLong's interval on the logit scale, unless perfect.

    Where rows share a case, `case_of` numbers the cases, and the variance is Obuchowski's.
    """
    if event.all() or not event.any():
        return estimate(math.nan)
    placements = _placements(values, event)
    area = float(placements[0].mean())
    if case_of is not None:
        placements = (
            _by_case(placements[0] - area, case_of[event]),
            _by_case(placements[1] - area, case_of[~event]),
        )
    margin = _margin(*placements) / (area * (1 - area)) if 0 < area < 1 else math.nan
    return estimate(area, *expit(logit(area) + np.array([-margin, margin])))


def auc_difference(first: Floats, second: Floats, event: Flags) -> Figures:
    """The first marker's AUC less the second's, on the same cases."""
    if event.all() or not event.any():
        return estimate(math.nan)
    of_events, of_others = map(np.subtract, _placements(first, event), _placements(second, event))
    difference, margin = of_events.mean(), _margin(of_events, of_others)
    return estimate(difference, max(difference - margin, -1), min(difference + margin, 1))


def curve(values: Floats, event: Flags) -> Figures:
    """The ROC curve, from calling no case positive to calling all, without evenly spaced points."""
    cutoffs = np.unique(values)[::-1]
    groups = np.sort(values[event]), np.sort(values[~event])
    positives = np.array([len(group) - np.searchsorted(group, cutoffs) for group in groups])
    is_corner = np.ones(len(cutoffs), bool)
    is_corner[1:-1] = np.diff(positives, 2).any(axis=0)
    true, false = (np.r_[0, counts[is_corner]] / counts[-1] for counts in positives)
    return {"sensitivity_percent": 100 * true, "specificity_percent": 100 * (1 - false)}


def cutoff_for(values: Floats, event: Flags, sensitivity_percent: float) -> float:
    """The highest of 200 even steps up from the lowest value that reaches the sensitivity.

    Sensitivity also counts as it is printed, so that 2 of 3 reach 66.7%.
    """
    steps = np.linspace(values.min(), values.max(), CUTOFF_COUNT, endpoint=False)
    # Twelve digits drop the binary noise that would put a step just over a value that lies on it.
    steps[1:] = [float(f"{step:.12g}") for step in steps[1:]]
    steps = np.minimum(steps, values.max())
    reached = 100 * (values[event] >= steps[:, None]).mean(axis=1)
    return float(steps[np.maximum(reached, reached.round(1)) >= sensitivity_percent].max())


def performance(positive: Flags, event: Flags) -> Figures:
    true_positives, false_positives, false_negatives, true_negatives = (
        int(np.sum(call & truth)) for call in (positive, ~positive) for truth in (event, ~event)
    )
    return {
        "true_positives": true_positives,
        "false_positives": false_positives,
        "false_negatives": false_negatives,
        "true_negatives": true_negatives,
        "sensitivity_percent": percent(true_positives, int(event.sum())),
        "specificity_percent": percent(true_negatives, int((~event).sum())),
        "precision_percent": percent(true_positives, int(positive.sum())),
        "false_omission_percent": percent(false_negatives, int((~positive).sum())),
    }


def _placements(values: Floats, event: Flags) -> tuple[Floats, Floats]:
    """For each case, the share of the other group against which it is ranked rightly."""
    ranks = stats.rankdata(values)
    of_events = (ranks[event] - stats.rankdata(values[event])) / (~event).sum()
    of_others = 1 - (ranks[~event] - stats.rankdata(values[~event])) / event.sum()
    return of_events, of_others


def _by_case(deviations: Floats, case_of: Indices) -> Floats:
    """Each case's sum, scaled so that their mean is that of the rows."""
    sums = np.bincount(np.unique(case_of, return_inverse=True)[1], deviations)
    return np.asarray(sums * len(sums) / len(deviations))


def _margin(*placements: Floats) -> float:
    counts = np.array([len(each) for each in placements])
    if counts.min() < 2:
        return math.nan
    parts = np.array([each.var(ddof=1) for each in placements]) / counts
    if not parts.sum() > 1e-20:
        return math.nan
    freedom = parts.sum() ** 2 / (parts**2 / (counts - 1)).sum()
    return float(stats.t.ppf(TAILS[1], freedom) * math.sqrt(parts.sum()))
