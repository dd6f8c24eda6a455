"""The tables of a prognosis study."""

from collections import defaultdict
from collections.abc import Iterator

from slidemeter.study.report.cells import Section, decimals_for, figure, interval
from slidemeter.study.values import Figures, listed
from slidemeter.tables import number

_SHARES = {
    "sensitivity_percent": "Sensitivity (%)",
    "specificity_percent": "Specificity (%)",
    "precision_percent": "Precision (%)",
    "false_omission_percent": "False omission (%)",
}


def subject(figures: Figures) -> str:
    names = dict.fromkeys(map(name_of, [*figures["markers"], *figures["estimates"]]))
    return f"{listed(list(names), 3)}, for {figures['outcome']}"


def name_of(tested: Figures) -> str:
    return f"{tested['name']} (pooled)" if tested["pooled"] else str(tested["name"])


def named_tests(figures: Figures) -> list[tuple[str, Figures]]:
    """Each marker at each of its cut-offs, then each estimate at each of its levels.

    Cut-offs that call the same cases positive are one test.
    """
    tests = []
    for marker in figures["markers"]:
        alike = defaultdict(list)
        for cutoff in marker["cutoffs"]:
            alike[cutoff["kaplan_meier"]["positive"]["cases"]].append(cutoff)
        for same in alike.values():
            values = " or ".join(dict.fromkeys(f"{each['value']:g}" for each in same))
            sign = "≤" if marker["protective"] else "≥"
            tests.append((f"{name_of(marker)} {sign} {values}", same[0]))
    return tests + [(f"{name_of(e)} ≥ {e['at_least']}", e) for e in figures["estimates"]]


def p_text(p: float | None) -> str:
    return "< 0.001" if p is not None and p < 0.001 else number(p, 3)


def sections(figures: Figures) -> Iterator[Section]:
    rows = [["Marker", "Cases", "Events", "AUC"]]
    for each in figures["markers"]:
        counts = str(each["cases"]), str(each["events"])
        rows.append([name_of(each), *counts, interval(each["auc"], 3)])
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
    is_adjusted = any(
        each["cox"]["covariates"]
        for each in figures["markers"] + figures["estimates"]
        if each["cox"]
    )
    yield "Cox's model" + ", adjusted for the covariates" * is_adjusted, _cox(figures)
    for kind in ("pearson", "spearman") if figures["correlations"] else ():
        yield (
            f"{kind.title()}'s correlation between markers",
            _matrix(figures["correlations"], kind),
        )
    yield from _estimates(figures["estimates_against_markers"])
    if figures["regions"]:
        yield from _regions(figures["regions"])


def _cox(figures: Figures) -> list[list[str]]:
    """Each model's own term, with its covariates under it."""
    rows = [["Term", "Cases", "Events", "Hazard ratio", "p"]]
    per_unit = [(f"{name_of(each)}, per unit", each) for each in figures["markers"]]
    for name, tested in per_unit + named_tests(figures):
        if not (model := tested["cox"]):
            continue
        counts = str(model["cases"]), str(model["events"])
        if model["p"] is None:
            rows.append([name, *counts, "none: the model has no best fit", ""])
            continue
        rows.append([name, *counts, interval(model["hazard_ratio"], 3), p_text(model["p"])])
        for each in model["covariates"]:
            ratio = interval(each["hazard_ratio"], 3)
            rows.append([f"  with {each['name']}", "", "", ratio, p_text(each["p"])])
    return rows


def _matrix(pairs: list[Figures], kind: str) -> list[list[str]]:
    names = list(dict.fromkeys(name for each in pairs for name in each["markers"]))
    values = {
        frozenset(each["markers"]): each[kind]["value"] if kind == "pearson" else each[kind]
        for each in pairs
    }
    return [["", *map(str, range(1, len(names) + 1))]] + [
        [f"{place}. {a}", *(number(values.get(frozenset((a, b)), 1), 3) for b in names)]
        for place, a in enumerate(names, start=1)
    ]


def _estimates(relations: list[Figures]) -> Iterator[Section]:
    lines = [["Marker, by estimate", "Cases", "Rise per category", "R²"]]
    levels = [
        ["Marker, by estimate", "Category", "Cases", "First quartile", "Median", "Third quartile"]
    ]
    for each in relations:
        name, slope = f"{each['marker']}, by {each['estimate']}", each["slope"]
        rise = interval(slope, decimals_for(slope["value"]))
        lines.append([name, str(each["cases"]), rise, number(each["r_squared"], 3)])
        for level, cases, *quartiles in map(dict.values, each["levels"]):
            levels.append([name, level, str(cases), *map(figure, quartiles)])
    yield "Estimates against measurements", lines
    yield "Measurements in each category", levels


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
