"""A study's plots, each with its caption, as SVG and as PDF."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from slidemeter.study.inputs.readings import Readings, pairs_in
from slidemeter.study.report.prognosis import name_of, named_tests, p_text
from slidemeter.study.values import Figures, Floats, row_means
from slidemeter.tables import printable


class Plot(NamedTuple):
    caption: str
    svg: bytes
    pdf: bytes
    is_on_page: bool = True


Plots = list[Plot]
_STYLE: Any = {
    "text.parse_math": False,  # a dollar sign in a name stays one
    "svg.fonttype": "none",
    "pdf.fonttype": 42,  # text that can be edited, as journals ask
    "svg.hashsalt": "slidemeter",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}
_GUIDE: Any = {"color": "#7a8494", "linewidth": 0.8, "linestyle": "--"}
_LIMIT = "#c0271d"
# With more plots of single readers than this, the page leaves them to the files.
_MOST_OF_READERS = 12
_LONGEST_LEGEND = 6
_MOST_PLACES = 150


def plots_of(figures: Figures, readings: Readings | None) -> Plots:
    if figures["study"] == "prognosis":
        return _prognosis_plots(figures)
    draw = _agreement_plots if figures["study"] == "agreement" else _accuracy_plots
    return draw(figures, readings) if readings else []


def _agreement_plots(figures: Figures, readings: Readings) -> Plots:
    plots: Plots = []
    settings, own = figures["settings"], None
    scale, edges = settings["scale"], settings["bins"]
    if algorithm := figures["algorithm"]:
        column = readings.reader(algorithm["name"])
        own, readings = readings.on_scale(scale)[:, column], readings.without(column)
    scores, unit = readings.on_scale(scale), "" if scale == "linear" else f" ({scale})"
    pairs = pairs_in(np.isfinite(scores))
    first, second = pairs.of(scores)
    x, y, means = np.r_[first, second], np.r_[second, first], row_means(readings.scores, least=2)
    caption = "Every pair of readings, both ways round. Larger dots hold more pairs."
    with _plot(plots, caption, f"One reader{unit}", f"Another reader{unit}") as axes:
        _scatter(axes, x, y, has_diagonal=True)
        if readings.categories:
            for axis in (axes.xaxis, axes.yaxis):
                axis.set_ticks(range(len(readings.categories)), map(printable, readings.categories))
    if readings.categories:
        return plots
    caption = "Bland-Altman, between readers, with each bin's limits of agreement."
    with _plot(plots, caption, "Case mean", f"Difference{unit}") as axes:
        _scatter(axes, np.tile(means[pairs.case], 2), x - y)
        _limits(axes, means, edges, figures["limits_of_agreement"])
    if own is not None:
        name = algorithm["name"]
        with _plot(plots, f"{name} against every reading.", f"Reader{unit}", name + unit) as axes:
            _scatter(axes, scores, own[:, None], has_diagonal=True)
        caption = f"Bland-Altman, {name} less each reader, with each bin's limits of agreement."
        with _plot(plots, caption, "Readers' mean", f"Difference{unit}") as axes:
            _scatter(axes, means[:, None], own[:, None] - scores)
            _limits(axes, means, edges, [each["against_readers"] for each in algorithm["bins"]])
    paired = np.isfinite(means)
    variances = np.nanvar(scores[paired], axis=1, ddof=1)
    with _plot(plots, "Mean against variance, by case.", "Case mean", f"Variance{unit}") as axes:
        _scatter(axes, means[paired], variances)
    caption = "Coefficient of variation, for each case with a positive mean."
    with _plot(plots, caption, "Case mean", "SD / mean") as axes:
        positive = means > 0
        spread = np.nanstd(readings.scores[positive], axis=1, ddof=1)
        _scatter(axes, means[positive], spread / means[positive])
        for edge in edges:
            axes.axvline(edge, **_GUIDE)
    return plots


def _accuracy_plots(figures: Figures, readings: Readings) -> Plots:
    plots: Plots = []
    reference, cutoff = figures["reference"], figures["cutoff"]
    column = readings.reader(reference)
    truth, others = readings.scores[:, column], readings.without(column)
    for name, scores in zip(others.readers, others.scores.T, strict=True):
        with _plot(plots, f"{name} against {reference}.", reference, name) as axes:
            _scatter(axes, truth, scores, has_diagonal=True)
            if cutoff is not None:
                axes.axvline(cutoff, color=_LIMIT, linewidth=0.8)
                axes.axhline(cutoff, color=_LIMIT, linewidth=0.8)
        with _plot(plots, f"The errors of {name}.", reference, "Score less reference") as axes:
            _scatter(axes, truth, scores - truth)
            axes.axhline(0, **_GUIDE)
    return [each._replace(is_on_page=n < 2 * _MOST_OF_READERS) for n, each in enumerate(plots)]


def _prognosis_plots(figures: Figures) -> Plots:
    plots: Plots = []

    def place(test: Figures) -> tuple[Floats, Floats]:
        specificity, sensitivity = test["specificity_percent"], test["sensitivity_percent"]
        if isinstance(specificity, dict):
            specificity, sensitivity = specificity["value"], sensitivity["value"]
        return 100 - np.array(specificity, float), np.array(sensitivity, float)

    caption = "ROC curves. Dots are cut-offs, and other marks are readers' estimates."
    with _plot(plots, caption, "100 − specificity (%)", "Sensitivity (%)") as axes:
        axes.plot([0, 100], [0, 100], **_GUIDE)
        legend = []
        for marker in figures["markers"]:
            (line,) = axes.plot(*place(marker["roc"]))
            legend.append((line, f"{name_of(marker)}, AUC {marker['auc']['value']:.3f}"))
            for cutoff in marker["cutoffs"]:
                axes.plot(*place(cutoff), "o", color=line.get_color())
        names = dict.fromkeys(map(name_of, figures["estimates"]))
        for name, shape in zip(names, cycle("^sDvPX*")):
            points = [place(each) for each in figures["estimates"] if name_of(each) == name]
            legend.append((axes.plot(*np.transpose(points), shape, markersize=4.5)[0], name))
        _legend(axes, legend, "lower right")
    if regions := figures["regions"]:
        caption = f"AUC of {regions['marker']} by the number of regions, with 95% intervals."
        with _plot(plots, caption, "Regions", "AUC") as axes:
            rows = [[each["regions"], *each["auc"].values()] for each in regions["auc_by_count"]]
            count, value, lower, upper = np.array(rows, float).T
            axes.plot(count, value, "o-")
            axes.vlines(count, lower, upper)
            axes.locator_params("x", integer=True)
    of_readers = [each for each in figures["estimates"] if not each["pooled"]]
    for name, test in named_tests(figures):
        caption = f"Kaplan-Meier, {name}, with each reading as a case."
        if not test["pooled"]:
            p = p_text(test["log_rank"]["p"])
            caption = f"Kaplan-Meier, {name}, with 95% bands; log-rank p {p}."
        with _plot(
            plots, f"{caption} Ticks are censored cases.", figures["time"], "Survival"
        ) as axes:
            _survival(axes, test["kaplan_meier"])
        if len(of_readers) > _MOST_OF_READERS and test in of_readers:
            plots[-1] = plots[-1]._replace(is_on_page=False)
    relations = figures["estimates_against_markers"]
    for marker, levels, alike in _by_categories(relations) if relations else ():
        caption = f"{marker} in each reader's categories: medians, with quartiles."
        with _plot(plots, caption, "Category", marker) as axes:
            _categories(axes, levels, alike)
    return plots


def _by_categories(relations: list[Figures]) -> Iterator[tuple[str, list[str], list[Figures]]]:
    """The first marker, with each list of categories and the readers who used only those."""
    marker = relations[0]["marker"]
    left = [each for each in relations if each["marker"] == marker]
    while left:
        levels = max(([own["level"] for own in each["levels"]] for each in left), key=len)
        alike = [each for each in left if all(own["level"] in levels for own in each["levels"])]
        left = [each for each in left if each not in alike]
        yield marker, levels, alike


def _survival(axes: Any, curves: Figures) -> None:
    """Both groups' curves, above the numbers that are still at risk at each tick."""
    axes.set_position((0.18, 0.28, 0.78, 0.69))
    legend = []
    for group, curve in curves.items():
        times, survival = np.r_[0, curve["times"]], np.r_[1, curve["survival"]]
        (line,) = axes.step(times, survival, where="post")
        steps = np.searchsorted(times, curve["censored_times"], side="right") - 1
        axes.plot(times[steps], survival[steps], "|", color=line.get_color())
        if curve["lower"]:
            band = (np.array([1, *curve[end]], float) for end in ("lower", "upper"))
            axes.fill_between(times, *band, step="post", color=line.get_color(), alpha=0.15, lw=0)
        legend.append((line, f"{group}: {curve['events']} events in {curve['cases']}"))
    axes.set(xlim=(0, None), ylim=(0, 1.04))
    _legend(axes, legend, "lower left")
    ticks = [tick for tick in axes.get_xticks() if 0 <= tick <= axes.get_xlim()[1]]
    axes.text(-0.21, -0.22, "At risk", transform=axes.transAxes)
    for row, ((group, curve), (line, _)) in enumerate(zip(curves.items(), legend, strict=True)):
        height, colour = -0.29 - 0.07 * row, line.get_color()
        axes.text(-0.21, height, group, color=colour, transform=axes.transAxes)
        counts = np.array([*curve["at_risk"], 0])[np.searchsorted(curve["times"], ticks)]
        for tick, count in zip(ticks, counts, strict=True):
            place = axes.get_xaxis_transform()
            axes.text(tick, height, str(count), color=colour, ha="center", transform=place)


def _categories(axes: Any, levels: list[str], relations: list[Figures]) -> None:
    legend = []
    for place, each in enumerate(relations):
        keys = "first_quartile", "median", "third_quartile"
        low, median, high = (np.array([own[k] for own in each["levels"]], float) for k in keys)
        x = np.array([levels.index(own["level"]) for own in each["levels"]], float)
        x += 0.4 * ((place + 0.5) / len(relations) - 0.5)
        (line,) = axes.plot(x, median, "o-", linewidth=0.8)
        axes.vlines(x, low, high, line.get_color())
        legend.append((line, each["estimate"]))
    axes.set_xticks(range(len(levels)), map(printable, levels))
    _legend(axes, legend, "upper left")


@contextmanager
def _plot(plots: Plots, caption: str, x_label: str, y_label: str) -> Iterator[Any]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the browser draws the text
        figure = Figure((5.2, 3.9))
        axes = figure.add_axes((0.13, 0.13, 0.84, 0.84))
        axes.set(xlabel=printable(x_label), ylabel=printable(y_label))
        yield axes
        svg, pdf = io.BytesIO(), io.BytesIO()
        figure.savefig(svg, format="svg", dpi=170, bbox_inches="tight", metadata={"Date": None})
        figure.savefig(
            pdf, format="pdf", dpi=300, bbox_inches="tight", metadata={"CreationDate": None}
        )
    plots.append(Plot(printable(caption), svg.getvalue(), pdf.getvalue()))


def _scatter(axes: Any, x: Floats, y: Floats, has_diagonal: bool = False) -> None:
    """Draw points. Those that nearly coincide become one larger dot, at their mean."""
    points = np.stack([each.ravel() for each in np.broadcast_arrays(x, y)])
    if not (points := points[:, np.isfinite(points).all(axis=0)]).size:
        return
    low, span = points.min(axis=1, keepdims=True), np.ptp(points, axis=1, keepdims=True)
    across, up = np.rint((points - low) / np.where(span > 0, span, 1) * _MOST_PLACES)
    place = across * (_MOST_PLACES + 1) + up
    _, dot, counts = np.unique(place, return_inverse=True, return_counts=True)
    middles = (np.bincount(dot, each) / counts for each in points)
    sizes = 12 + min(12, 250 / counts.max()) * (counts - 1)
    axes.scatter(*middles, sizes, "#1b56b8", alpha=0.45, linewidths=0, rasterized=True)
    if has_diagonal:
        ends = points.min(), points.max()
        axes.plot(ends, ends, **_GUIDE)


def _limits(axes: Any, means: Floats, edges: list[float], limits: list[Figures]) -> None:
    ends = np.clip([-np.inf, *edges, np.inf], np.nanmin(means), np.nanmax(means))
    values = np.array([limit["value"] for limit in limits], float)
    axes.axhline(0, **_GUIDE)
    for sign in (-1, 1):
        axes.hlines(sign * values, ends[:-1], ends[1:], _LIMIT)


def _legend(axes: Any, entries: list[tuple[Any, str]], place: str) -> None:
    # The space keeps Matplotlib from hiding a name that starts with an underscore.
    labels = [printable(f" {label}") for _, label in entries]
    where: dict[str, Any] = {"loc": place}
    if len(entries) > _LONGEST_LEGEND:  # it would cover the data, so it goes underneath
        where = {"loc": "upper center", "bbox_to_anchor": (0.46, -0.14), "fontsize": 7.5}
        where |= {"ncols": 3 if max(map(len, labels)) > 12 else 5, "columnspacing": 0.8}
    axes.legend([line for line, _ in entries], labels, frameon=False, **where)
