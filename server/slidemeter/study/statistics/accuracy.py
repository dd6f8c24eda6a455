"""How close do scores come to a reference?"""

import math
from collections.abc import Sequence

import numpy as np

from slidemeter.errors import InputError
from slidemeter.study.inputs.readings import Readings
from slidemeter.study.statistics.categories import cross_table, groupings_of, kappas
from slidemeter.study.statistics.ranks import correlations
from slidemeter.study.values import Figures, Flags, Floats, percent, with_nulls


def assess_accuracy(
    readings: Readings,
    reference: str,
    *,
    cutoff: float | None = None,
    bins: Sequence[float] = (),
    by_subgroup: bool = False,
) -> Figures:
    """Compare each other reader of `readings` with the `reference`, as `study accuracy` does.

    A `cutoff`, or `bins` of upper edges, adds a confusion matrix. `by_subgroup` repeats the figures
    for each of the readings' `slides`.
    """
    column, scores = readings.reader(reference), readings.scores
    groupings = groupings_of(scores, readings, list(bins), cutoff)
    groups: dict[str | None, Flags] = {None: np.ones(len(scores), bool)}
    if by_subgroup:
        groups |= {name: readings.slide_of == i for i, name in enumerate(readings.slides)}
    rows, notes = [], [*readings.notes, *readings.unit_notes(bins, cutoff)]
    for other, name in enumerate(readings.readers):
        if other == column:
            continue
        both = np.isfinite(scores[:, column] + scores[:, other])
        if not both.all():
            notes.append(f"{name}: cases left out for a missing score: {(~both).sum()}.")
        for group, members in groups.items():
            chosen = members & both
            row: Figures = {"score": name, "subgroup": group, "cases": chosen.sum()}
            if not readings.categories:
                row |= _errors(scores[chosen, column], scores[chosen, other])
            row["categories"] = {
                grouping: _confusion(codes[chosen, column], codes[chosen, other], names)
                for grouping, (names, codes) in groupings.items()
            }
            rows.append(row)
    if not any(row["cases"] for row in rows):
        raise InputError(f"no case has both a score and {reference}")
    described = {"study": "accuracy", "reference": readings.readers[column], "cutoff": cutoff}
    return with_nulls(described | {"comparisons": rows, "notes": notes})


def _errors(truth: Floats, scores: Floats) -> Figures:
    errors = scores - truth if len(truth) else np.array([math.nan])
    found = {"rmse": math.sqrt(np.mean(errors**2)), "bias": errors.mean()}
    return found | correlations(truth, scores)


def _confusion(truth: Floats, calls: Floats, names: list[str]) -> Figures:
    """Agreement of calls with the reference, which is in the rows. Of two, the last is positive."""
    table = cross_table(truth, calls, len(names))
    found = {
        "names": names,
        "confusion": table,
        "accuracy_percent": percent(int(table.trace()), int(table.sum())),
        "kappa": kappas(table),
    }
    if len(names) == 2:
        found["sensitivity_percent"] = percent(table[1, 1], table[1].sum())
        found["specificity_percent"] = percent(table[0, 0], table[0].sum())
    return found
