"""Does a score predict outcome? The analyses of Haghofer et al."""

from collections.abc import Mapping, Sequence
from itertools import combinations

import numpy as np

from slidemeter.errors import InputError, UsageError
from slidemeter.study.inputs.cohort import Cohort
from slidemeter.study.statistics import relations, roc
from slidemeter.study.statistics.cox import cox_model
from slidemeter.study.statistics.survival import compare_survival
from slidemeter.study.values import Figures, Flags, Floats, Indices, estimate, row_means, with_nulls

FEW_EVENTS = 20
EVENTS_PER_TERM = 10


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
    owners = {name: each for each in (cohort, *cohort.pools) for name in each.markers}
    if len(owners) < sum(len(each.markers) for each in (cohort, *cohort.pools)):
        raise UsageError("a --pool needs another name than those of the markers")
    if unknown := [name for name in (*cutoffs, *protective) if name not in owners]:
        raise UsageError(f"{unknown[0]} is not among the markers: {', '.join(owners)}")
    if not all(1 < wanted <= 100 for wanted in sensitivities_percent):
        raise UsageError("--sensitivity is a percentage, over 1 and up to 100")
    if not all(np.isfinite(values).all() for values in cutoffs.values()):
        raise UsageError("--cutoff must be a number")
    signs = {name: -1 if name in protective else 1 for name in owners}
    markers = [
        _marker(owners[name], name, sign, cutoffs.get(name, ()), sensitivities_percent)
        for name, sign in signs.items()
    ]
    differences = []
    for first, second in combinations(cohort.markers, 2):
        a, b = (signs[name] * cohort.markers[name] for name in (first, second))
        both = np.isfinite(a + b + cohort.outcome)
        difference = roc.auc_difference(a[both], b[both], cohort.outcome[both] == 1)
        differences.append({"markers": [first, second], "cases": both.sum(), **difference})
    estimates = [
        {"name": name, "at_least": level, **_test(each, codes, codes >= index)}
        for each in (cohort, *cohort.pools)
        for name, (levels, codes) in each.estimates.items()
        for index, level in enumerate(levels[1:], start=1)
        if (codes == index).any()
    ]
    figures = {
        "study": "prognosis",
        "outcome": cohort.description,
        "time": cohort.time_name,
        "cases": np.isfinite(cohort.outcome).sum(),
        "events": np.sum(cohort.outcome == 1),
        "markers": markers,
        "auc_differences": differences,
        "estimates": estimates,
        "correlations": relations.marker_correlations(cohort),
        "estimates_against_markers": relations.estimates_against_markers(cohort),
        "regions": None if cohort.regions is None else _regions(cohort, cohort.regions, markers[0]),
    }
    return with_nulls(figures | {"notes": _notes(cohort, figures)})


def _known(cohort: Cohort, values: Floats) -> tuple[Floats, Flags]:
    known = np.isfinite(values + cohort.outcome)
    return values[known], cohort.outcome[known] == 1


def _cases_of(cohort: Cohort, rows: Flags) -> Indices | None:
    return None if cohort.case_of is None else cohort.case_of[rows]


def _counts(cohort: Cohort, rows: Flags, event: Flags) -> Figures:
    """How many cases and events these rows hold. In a pool, several rows are one case."""
    case_of = np.arange(len(rows)) if cohort.case_of is None else cohort.case_of
    cases, events = (len(np.unique(case_of[each])) for each in (rows, rows & event))
    return {"cases": cases, "events": events}


def _cox(cohort: Cohort, values: Floats) -> Figures:
    """The hazard ratio of a unit of `values`, and those of the covariates beside it."""
    terms = np.column_stack([values, *cohort.covariates.values()])
    rows = np.isfinite(terms.sum(axis=1) + cohort.time)
    fitted = cox_model(cohort.time[rows], cohort.event[rows], terms[rows], _cases_of(cohort, rows))
    own, *others = fitted or [{"hazard_ratio": estimate(np.nan), "p": np.nan}] * terms.shape[1]
    named = [{"name": name, **each} for name, each in zip(cohort.covariates, others, strict=True)]
    return _counts(cohort, rows, cohort.event) | own | {"covariates": named}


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
    known = np.isfinite(risk + cohort.outcome)
    return {
        "name": name,
        "protective": sign < 0,
        "pooled": cohort.case_of is not None,
        **_counts(cohort, known, cohort.outcome == 1),
        "auc": roc.auc(values, event, _cases_of(cohort, known)),
        "cox": _cox(cohort, cohort.markers[name]),
        "roc": roc.curve(values, event),
        "cutoffs": [
            {"value": sign * value, "wanted_sensitivity_percent": wanted}
            | _test(cohort, risk, risk >= value)
            for value, wanted in dict.fromkeys(chosen)
        ],
    }


def _test(cohort: Cohort, values: Floats, positive: Flags) -> Figures:
    known, followed = np.isfinite(values + cohort.outcome), np.isfinite(values + cohort.time)
    found = roc.performance(positive[known], cohort.outcome[known] == 1)
    if cohort.case_of is not None:  # Wilson's interval would take each reading for a case
        found |= {key: estimate(each["value"]) for key, each in found.items() if "percent" in key}
    rows = cohort.time[followed], cohort.event[followed], positive[followed]
    calls = np.where(np.isfinite(values), positive, np.nan)
    return (
        found
        | compare_survival(*rows, _cases_of(cohort, followed))
        | {"pooled": cohort.case_of is not None}
        | {"cox": _cox(cohort, calls) if cohort.covariates else None}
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
    if cohort.pools:
        notes.append(
            "In a pool, each reading counts. The intervals of its AUC and hazard ratios allow for "
            "readings of one case, and hold for these readers."
        )
    if (terms := len(cohort.covariates) + 1) > 1:
        if events < EVENTS_PER_TERM * terms:
            notes.append(
                f"Warning: Cox's model has {terms} terms for {events} events. With under "
                f"{EVENTS_PER_TERM} events to a term, its ratios are unstable."
            )
        if lacking := np.isnan(sum(cohort.covariates.values())).sum():
            notes.append(f"Cases left out of Cox's model for a missing covariate: {lacking}.")
    if any(cutoff["wanted_sensitivity_percent"] for each in markers for cutoff in each["cutoffs"]):
        notes.append("A cut-off that is derived from these cases tends to do less well on others.")
    return notes
