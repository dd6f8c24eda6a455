"""The tables of an accuracy study."""

from collections.abc import Iterator

from slidemeter.study.report.cells import Section, figure, interval
from slidemeter.study.values import Figures, listed
from slidemeter.tables import number

_SHARES = ("accuracy_percent", "sensitivity_percent", "specificity_percent")


def subject(figures: Figures) -> str:
    scores = list(dict.fromkeys(each["score"] for each in figures["comparisons"]))
    return f"{listed(scores)} against {figures['reference']}"


def sections(figures: Figures) -> Iterator[Section]:
    reference, comparisons = figures["reference"], figures["comparisons"]
    named = [(", ".join(filter(None, [c["score"], c["subgroup"]])), c) for c in comparisons]
    rows = [["Score", "Cases", "RMSE", "Bias", "Spearman", "Pearson"]]
    for name, own in named:
        if "rmse" in own:
            errors = figure(own["rmse"]), figure(own["bias"])
            correlations = number(own["spearman"], 3), interval(own["pearson"], 3)
            rows.append([name, str(own["cases"]), *errors, *correlations])
    yield f"Against {reference}", rows
    for grouping, first in comparisons[0]["categories"].items():
        rows = [["Score", "Cases", "Accuracy (%)", "Sensitivity (%)", "Specificity (%)", "Kappa"]]
        matrix = [["Score", "Reference", *first["names"]]]
        for name, own in named:
            calls = own["categories"][grouping]
            shares = (interval(calls.get(key)) for key in _SHARES)
            rows.append([name, str(own["cases"]), *shares, interval(calls["kappa"]["cohen"], 3)])
            for truth, counts in zip(calls["names"], calls["confusion"], strict=True):
                matrix.append([name, truth, *map(str, counts)])
        names = ", ".join(first["names"])
        yield f"Calls of {names}", rows
        yield f"Confusion matrix of {names}: {reference} in rows, the score in columns", matrix
