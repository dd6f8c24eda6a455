"""A benchmark's figures, as tables and as a plot."""

import io
from collections.abc import Iterator

from matplotlib.figure import Figure

from slidemeter.benchmark.figures import Figures
from slidemeter.tables import Parameter, number, terminal_table

_COLUMNS = (
    Parameter("concurrency", "At once", 0),
    Parameter("slides_per_hour", "Slides/hour", 0),
    Parameter("s_per_mm2", "s/mm²", 3),
    Parameter("cpu_s_per_mm2", "CPU s/mm²", 3),
    Parameter("p50_s", "p50 (s)", 2),
    Parameter("p99_s", "p99 (s)", 2),
    Parameter("peak_memory_mb", "Peak MB", 0),
)
_PLAIN = "#4a6fa5"
_MARKED = "#c0271d"
_SLIDES_FOR_P99 = 100


def lines_of(figures: Figures) -> Iterator[str]:
    levels, bottleneck = figures["levels"], figures["bottleneck"]
    rows = [[number(level[key], places) for key, _, places in _COLUMNS] for level in levels]
    yield f"{_heading(figures)}\n"
    yield terminal_table([[column.label for column in _COLUMNS], *rows])
    if levels[0]["slides"] < _SLIDES_FOR_P99:
        yield f"Below {_SLIDES_FOR_P99} slides a row, p99 is the slowest; --runs gives more."
    stages = levels[0]["stages_s"]
    total_s = sum(stages.values())
    rows = [[name, number(s, 3), f"{s / total_s:.0%}"] for name, s in stages.items()]
    heading = [f"Stage, {levels[0]['concurrency']} at once", "s/slide", "Share"]
    yield f"\n{terminal_table([heading, *rows])}\n"
    yield "Bottleneck: {stage}, with {percent:.0f}% of the time; {remedy}.".format(**bottleneck)


def plot_png(figures: Figures) -> bytes:
    figure = Figure((11, 3.8), layout="constrained")
    figure.suptitle(_heading(figures), fontsize=10, parse_math=False)
    rate, latency, stages = figure.subplots(1, 3)
    levels = figures["levels"]
    at_once = [str(level["concurrency"]) for level in levels]

    def column(key: str) -> list[float]:
        return [level[key] for level in levels]

    rate.bar_label(rate.bar(at_once, column("slides_per_hour"), 0.6, color=_PLAIN), fmt="{:,.0f}")
    rate.margins(y=0.12)
    rate.set(title="Throughput", xlabel="Slides at once", ylabel="Slides per hour")
    latency.plot(at_once, column("p99_s"), "s--", color=_MARKED, label="p99")
    latency.plot(at_once, column("p50_s"), "o-", color=_PLAIN, label="p50")
    latency.set(title="Latency", xlabel="Slides at once", ylabel="Seconds")
    latency.set_ylim(0, 1.1 * max(column("p99_s")))
    latency.legend(frameon=False)
    seconds, slowest = levels[0]["stages_s"], figures["bottleneck"]["stage"]
    colours = [_MARKED if name == slowest else _PLAIN for name in seconds]
    stages.barh([*seconds], [*seconds.values()], color=colours)
    stages.invert_yaxis()
    stages.set(title=f"Bottleneck: {slowest}", xlabel=f"Seconds per slide, {at_once[0]} at once")
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(png := io.BytesIO(), format="png", dpi=130)
    return png.getvalue()


def _heading(figures: Figures) -> str:
    inference, machine = figures["inference"], figures["machine"]
    place = f"{machine['processor']}, {machine['threads']} threads" if machine else "a server"
    slides = "drawn slides" if figures["drawn"] else "your slides"
    return (
        f"{figures['assay']} on {place} ({inference['device']}, {inference['precision']}); "
        f"{slides}, {figures['tissue_per_slide_mm2']:,.2f} mm² of tissue each"
    )
