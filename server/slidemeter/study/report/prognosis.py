"""The tables of a prognosis study."""

from collections.abc import Iterator

from slidemeter.study.report.cells import Section, interval
from slidemeter.study.values import Figures
from slidemeter.tables import number

_SHARES = {
    "sensitivity_percent": "Sensitivity (%)",
    "specificity_percent": "Specificity (%)",
    "precision_percent": "Precision (%)",
    "false_omission_percent": "False omission (%)",
}


def named_tests(figures: Figures) -> list[tuple[str, Figures]]:
    """Each marker at each of its cut-offs, then each estimate at each of its levels."""
    return [
        (f"{marker['name']} {'≤' if marker['protective'] else '≥'} {cutoff['value']:g}", cutoff)
        for marker in figures["markers"]
        for cutoff in marker["cutoffs"]
    ] + [(f"{each['name']} ≥ {each['at_least']}", each) for each in figures["estimates"]]


def p_text(p: float | None) -> str:
    return "< 0.001" if p is not None and p < 0.001 else number(p, 3)


def sections(figures: Figures) -> Iterator[Section]:
    rows = [["Marker", "Cases", "Events", "AUC"]]
    for each in figures["markers"]:
        counts = str(each["cases"]), str(each["events"])
        rows.append([each["name"], *counts, interval(each["auc"], 3)])
    yield f"Outcome: {figures['outcome']}", rows
    rows = [["Markers", "Cases", "Difference"]]
    for each in figures["auc_differences"]:
        rows.append([" less ".join(each["markers"]), str(each["cases"]), interval(each, 3)])
    yield "Differences in AUC", rows
    calls = [["Positive", *_SHARES.values()]]
    survival = [["Positive", "Events, positive", "Events, negative", "Log-rank p", "Hazard ratio"]]
    for name, test in named_tests(figures):
        calls.append([name, *(interval(test[key]) for key in _SHARES)])
        groups = (test["kaplan_meier"][group] for group in ("positive", "negative"))
        why_not = test["no_hazard_ratio_reason"]
        ratio = f"none: {why_not}" if why_not else interval(test["hazard_ratio"], 2)
        events = (f"{group['events']} of {group['cases']}" for group in groups)
        survival.append([name, *events, p_text(test["log_rank"]["p"]), ratio])
    yield "Cut-offs and estimates", calls
    yield "Survival", survival
    if figures["regions"]:
        yield from _regions(figures["regions"])


def _regions(regions: Figures) -> Iterator[Section]:
    rows = [["Regions", "Cases with as many", "AUC"]]
    for each in regions["auc_by_count"]:
        count = str(each["cases_with_as_many"])
        rows.append([f"Mean of the first {each['regions']}", count, interval(each["auc"], 3)])
    rows.append(["SD between them", "", interval(regions["sd_between_auc"], 3)])
    if hotspots := regions["hotspots"]:
        rows.append(["Share of hotspots", "", interval(hotspots["auc"], 3)])
    yield f"AUC by the regions used: {regions['marker']}", rows
    if hotspots:
        rows = [["Hotspots (%)", "Events", "Others", *_SHARES.values()]]
        for each in hotspots["levels"]:
            counts = (number(each[key], 0) for key in ("percent", "events", "others"))
            rows.append([*counts, *(interval(each[key]) for key in _SHARES)])
        yield f"Hotspot regions at {hotspots['cutoff']:g}; positive from that share up", rows
