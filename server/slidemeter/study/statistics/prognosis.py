"""Does a score predict outcome? The analyses of Haghofer et al."""

from collections.abc import Mapping, Sequence
from itertools import combinations

import numpy as np

from slidemeter.errors import InputError, UsageError
from slidemeter.study.inputs.cohort import Cohort
from slidemeter.study.statistics import roc
from slidemeter.study.statistics.survival import compare_survival
from slidemeter.study.values import Figures, Flags, Floats, row_means, with_nulls

FEW_EVENTS = 20


def assess_prognosis(
    cohort: Cohort,
    *,
    sensitivities_percent: Sequence[float] = (),
    cutoffs: Mapping[str, Sequence[float]] | None = None,
    protective: Sequence[str] = (),
) -> Figures:
    """Test how well the markers of a `cohort` predict its outcome, as `study prognosis` does.

    Each marker gets the `cutoffs` under its name, then one for each of `sensitivities_percent`. A
    case is positive at or above a cut-off, or for a `protective` marker at or below it.
    """
    cutoffs = cutoffs or {}
    if unknown := [name for name in (*cutoffs, *protective) if name not in cohort.markers]:
        raise UsageError(f"{unknown[0]} is not among the markers: {', '.join(cohort.markers)}")
    if not all(1 < wanted <= 100 for wanted in sensitivities_percent):
        raise UsageError("--sensitivity is a percentage, over 1 and up to 100")
    if not all(np.isfinite(values).all() for values in cutoffs.values()):
        raise UsageError("--cutoff must be a number")
    signs = {name: -1 if name in protective else 1 for name in cohort.markers}
    markers = [
        _marker(cohort, name, sign, cutoffs.get(name, ()), sensitivities_percent)
        for name, sign in signs.items()
    ]
    differences = []
    for first, second in combinations(signs, 2):
        a, b = (signs[name] * cohort.markers[name] for name in (first, second))
        both = np.isfinite(a + b + cohort.outcome)
        difference = roc.auc_difference(a[both], b[both], cohort.outcome[both] == 1)
        differences.append({"markers": [first, second], "cases": both.sum(), **difference})
    estimates = [
        {"name": name, "at_least": level, **_test(cohort, codes, codes >= index)}
        for name, (levels, codes) in cohort.estimates.items()
        for index, level in enumerate(levels[1:], start=1)
    ]
    figures = {
        "study": "prognosis",
        "outcome": cohort.description,
        "cases": np.isfinite(cohort.outcome).sum(),
        "events": np.sum(cohort.outcome == 1),
        "markers": markers,
        "auc_differences": differences,
        "estimates": estimates,
        "regions": None if cohort.regions is None else _regions(cohort, cohort.regions, markers[0]),
    }
    return with_nulls(figures | {"notes": _notes(cohort, figures)})


def _known(cohort: Cohort, values: Floats) -> tuple[Floats, Flags]:
    known = np.isfinite(values + cohort.outcome)
    return values[known], cohort.outcome[known] == 1


def _marker(
    cohort: Cohort, name: str, sign: int, given: Sequence[float], sensitivities: Sequence[float]
) -> Figures:
    risk = sign * cohort.markers[name]
    values, event = _known(cohort, risk)
    if event.all() or not event.any():
        raise InputError(
            f"{event.sum()} of the {len(event)} cases with {name} had the event; "
            "an ROC curve needs cases with it and without"
        )
    chosen: list[tuple[float, float | None]] = [(sign * value, None) for value in given]
    chosen += [(roc.cutoff_for(values, event, wanted), wanted) for wanted in sensitivities]
    return {
        "name": name,
        "protective": sign < 0,
        "cases": len(event),
        "events": event.sum(),
        "auc": roc.auc(values, event),
        "roc": roc.curve(values, event),
        "cutoffs": [
            {"value": sign * value, "wanted_sensitivity_percent": wanted}
            | _test(cohort, risk, risk >= value)
            for value, wanted in chosen
        ],
    }


def _test(cohort: Cohort, values: Floats, positive: Flags) -> Figures:
    known, followed = np.isfinite(values + cohort.outcome), np.isfinite(values + cohort.time)
    return roc.performance(positive[known], cohort.outcome[known] == 1) | compare_survival(
        cohort.time[followed], cohort.event[followed], positive[followed]
    )


def _regions(cohort: Cohort, regions: Floats, marker: Figures) -> Figures:
    """The AUC by the number of regions. A case with fewer gives the mean of those that it has."""
    sign = -1 if marker["protective"] else 1
    regions, counts = sign * regions, np.isfinite(regions).sum(axis=1)
    by_count = [
        {
            "regions": count,
            "cases_with_as_many": np.sum((counts >= count) & np.isfinite(cohort.outcome)),
            "auc": roc.auc(*_known(cohort, row_means(regions[:, :count]))),
        }
        for count in range(1, counts.max() + 1)
    ]
    squares = row_means((regions - row_means(regions)[:, None]) ** 2, least=2)
    spread = np.sqrt(squares * counts / np.maximum(counts - 1, 1))
    hotspots = None
    if marker["cutoffs"]:
        cutoff = marker["cutoffs"][0]["value"]
        hot = 100 * (regions >= sign * cutoff).sum(axis=1)
        shares, event = _known(cohort, hot / np.where(counts > 0, counts, np.nan))
        levels = [
            {
                "percent": share,
                "events": np.sum(event & (shares == share)),
                "others": np.sum(~event & (shares == share)),
                **roc.performance(shares >= share, event),
            }
            for share in np.unique(shares)
        ]
        hotspots = {"cutoff": cutoff, "auc": roc.auc(shares, event), "levels": levels}
    return {
        "marker": marker["name"],
        "auc_by_count": by_count,
        "sd_between_auc": roc.auc(*_known(cohort, spread)),
        "hotspots": hotspots,
    }


def _notes(cohort: Cohort, figures: Figures) -> list[str]:
    notes, markers = list(cohort.notes), figures["markers"]
    if (events := min(each["events"] for each in [figures, *markers])) < FEW_EVENTS:
        notes.append(
            f"Warning: only {events} events. Under {FEW_EVENTS}, these figures are unstable."
        )
    for marker in markers:
        if missing := figures["cases"] - marker["cases"]:
            notes.append(f"{marker['name']}: cases left out for a missing value: {missing}.")
    for name, (levels, _) in cohort.estimates.items():
        if len(levels) < 2:
            notes.append(f"{name} does not vary, so it has no point on the curve.")
    if any(cutoff["wanted_sensitivity_percent"] for each in markers for cutoff in each["cutoffs"]):
        notes.append("A cut-off that is derived from these cases tends to do less well on others.")
    return notes
