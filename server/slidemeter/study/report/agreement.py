"""The tables of an agreement study."""

from collections.abc import Iterator

from slidemeter.study.report.cells import Section, decimals_for, figure, interval
from slidemeter.study.statistics.limits import (
    LEAST_READERS_FOR_VERDICT,
    LEAST_SLIDES_FOR_VERDICT,
    are_too_few,
)
from slidemeter.study.values import Figures, listed
from slidemeter.tables import number

_GROUPINGS = {"bands": "bands", "cutoff": "the cut-off", "categories": "categories"}
_COMPARED = ("against_readers", "between_readers", "difference", "bias")
_KAPPAS = ["Kappa", "Linear weights", "Quadratic weights"]


def subject(figures: Figures) -> str:
    names, algorithm = figures["readers"], figures["algorithm"]
    readers = listed(names) if len(names) <= 4 else f"{len(names)} readers"
    return f"{algorithm['name']} against {readers}" if algorithm else readers


def sections(figures: Figures) -> Iterator[Section]:
    labels = {
        "cases": "Cases",
        "slides": "Slides",
        "readings": "Readings",
        "scores": "With a score",
    }
    counts = {"Readers": len(figures["readers"])}
    counts |= {label: figures[key] for key, label in labels.items() if figures[key] is not None}
    yield "The study", [[*counts], [number(n, 0) for n in counts.values()]]
    if "overall" in figures:
        yield from _limits(figures)
        yield from _variances(figures)
    judges = [("Between readers", figures)]
    if algorithm := figures["algorithm"]:
        judges.append((f"{algorithm['name']} and readers", algorithm))
    rows = [["", "Pairs of readers", "Kendall's tau-b", "Spearman"]]
    for name, judge in judges:
        pairs, tau, rho = judge["ranks"].values()
        rows.append([name, str(pairs), number(tau, 3), number(rho, 3)])
    yield "Rank agreement", rows
    for grouping, between in figures["categories"].items():
        own = [(name, judge["categories"][grouping]) for name, judge in judges]
        yield f"Pairs that agree on {_GROUPINGS[grouping]} (%)", _shares(own)
        kappas = [_mean_kappas(name, each["kappa"]) for name, each in own]
        yield (
            f"Light's kappa on {_GROUPINGS[grouping]}: the mean over pairs",
            [["", *_KAPPAS], *kappas],
        )
        rows = [["At least", "Cases", "%"]]
        for level in between["consensus"]:
            rows.append([level["at_least"], str(level["cases"]), number(level["percent"])])
        yield f"Consensus on {_GROUPINGS[grouping]}", rows
    if evaluable := figures["evaluable"]:
        own = [(name, each) for (name, _), each in zip(judges, evaluable.values(), strict=False)]
        yield "Pairs that agree on whether a case is evaluable (%)", _shares(own)
    if figures["conditions"]:
        yield from _conditions(figures["conditions"])
    if "overall" in figures:
        rows = [["Reader, bin", *_comparison_headings(figures)]]
        for reader in figures["left_out"]:
            rows += _comparison(figures, reader, f"{reader['reader']}, ")
        yield "Each reader against the others", rows


def _limits(figures: Figures) -> Iterator[Section]:
    settings, places = figures["settings"], decimals_for(figures["overall"]["value"])
    overall = [{"bin": "all", **figures["overall"]}] if settings["bins"] else []
    rows = [["Case mean", "Cases", "Ordered pairs", "MSD", "Limit"]]
    for limit in figures["limits_of_agreement"] + overall:
        counts = (number(limit[key], 0) for key in ("cases", "ordered_pairs"))
        rows.append([limit["bin"], *counts, figure(limit["msd"]), interval(limit, places)])
    yield f"Limits of agreement ({settings['method']}, {settings['scale']} scale)", rows
    if algorithm := figures["algorithm"]:
        headings = ["Readers' mean", *_comparison_headings(figures)]
        rows = [headings, *_comparison(figures, algorithm)]
        yield f"{algorithm['name']} against the readers", rows
        rows = [["Reader", "Cases", "Limit", "Bias"]]
        for each in algorithm["each_reader"]:
            cells = (number(each[key], places) for key in ("limit", "bias"))
            rows.append([each["reader"], str(each["cases"]), *cells])
        yield f"{algorithm['name']} against each reader", rows


def _comparison_headings(figures: Figures) -> list[str]:
    margin = figures["settings"]["margin"]
    verdict = [] if margin is None else [f"At margin {margin:g}"]
    return ["Cases", "Limit to readers", "Limit between them", "Difference", "Bias", *verdict]


def _comparison(figures: Figures, compared: Figures, prefix: str = "") -> list[list[str]]:
    places = decimals_for(figures["overall"]["value"])
    overall = [{"bin": "all", **compared["overall"]}] if figures["settings"]["bins"] else []
    return [
        [prefix + row["bin"], str(row["cases"]), *(interval(row[key], places) for key in _COMPARED)]
        + ([row["verdict"] + "*" * _is_small(row)] if row["verdict"] else [])
        for row in compared["bins"] + overall
        if row["cases"] or not prefix
    ]


def _is_small(row: Figures) -> bool:
    return are_too_few(row["readers"], row["slides"])


def footnotes(sections: list[Section]) -> list[str]:
    if not any(row[-1] == "inconclusive*" for _, rows in sections for row in rows):
        return []
    return [
        f"* This row has under {LEAST_READERS_FOR_VERDICT} readers or under "
        f"{LEAST_SLIDES_FOR_VERDICT} slides, too few for a verdict."
    ]


def _variances(figures: Figures) -> Iterator[Section]:
    rows = [["", "Value"]]
    if model := figures["crossed_model"]:
        rows += [
            ["ICC(2,1)", interval(model["icc"], 3)],
            ["  with Shrout and Fleiss's interval", interval(model["icc_shrout_fleiss"], 3)],
            ["Variance between cases", figure(model["case_variance"])],
            ["Systematic variance, between readers", figure(model["systematic_variance"])],
            ["Residual variance", figure(model["residual_variance"])],
            ["Systematic share of the two", number(model["systematic_share"], 3)],
        ]
    if around := figures["uncertainty_interval"]:
        ends = f"{figure(around['lower'])} to {figure(around['upper'])}"
        rows.append([f"80% uncertainty interval around {around['cutoff']:g}", ends])
    yield "Sources of variation", rows


def _shares(judges: list[tuple[str, Figures]]) -> list[list[str]]:
    rows = [["", "All", *(each["category"] for each in judges[0][1]["specific_percent"])]]
    for name, shares in judges:
        rows.append([name, *map(interval, [shares["same_percent"], *shares["specific_percent"]])])
    return rows


def _mean_kappas(name: str, kappa: Figures) -> list[str]:
    return [name, *(number(kappa[key], 3) for key in ("light", "linear", "quadratic"))]


def _conditions(conditions: Figures) -> Iterator[Section]:
    first, second = conditions["names"]
    if variance := conditions["variance"]:
        rows = [["Variance", first, second, "Reduction (%)"]]
        for kind in ("error", "systematic", "residual"):
            before, after, share = variance[kind].values()
            rows.append([kind.capitalize(), figure(before), figure(after), number(share)])
        yield f"From {first} to {second}, on {variance['readings']:,} readings", rows
    for grouping, kappa in conditions["kappa_within_readers"].items():
        rows = [["Reader", *_KAPPAS]]
        for own in [*kappa["pairs"], {"readers": ["Pooled"], **kappa["pooled"]}]:
            weighted = (number(own[key], 3) for key in ("linear", "quadratic"))
            rows.append([*own["readers"], interval(own["cohen"], 3), *weighted])
        rows.append(_mean_kappas("Mean", kappa))
        yield f"Kappa within readers on {_GROUPINGS[grouping]}, {first} against {second}", rows
