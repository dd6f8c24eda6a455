"""A whole benchmark: its slides, each concurrency in turn, and its files."""

import json
import math
import platform
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path

from slidemeter.benchmark.figures import Figures, figures_of
from slidemeter.benchmark.local import measure_locally
from slidemeter.benchmark.remote import ServerLoad
from slidemeter.benchmark.report import plot_png
from slidemeter.benchmark.synthetic import drawn_for, write_square
from slidemeter.errors import UsageError
from slidemeter.files import replace_file, staging_in
from slidemeter.inference.devices.cores import usable_cores
from slidemeter.pipeline.settings import Settings
from slidemeter.slides.drawn import MPP

JSON_FILE = "bench.json"
PLOT_FILE = "bench.png"
WARM_UP_MM2 = 0.25
FEWEST_RUNS = 8
MOST_AT_ONCE = 128
LEAST_AREA_MM2 = 0.01
MOST_AREA_MM2 = 2000


@dataclass(frozen=True)
class BenchmarkPlan:
    """What to time. Without `slides`, one of `area_mm2` is drawn. `runs` is per concurrency."""

    settings: Settings
    slides: Sequence[Path]
    area_mm2: float
    concurrencies: Sequence[int]
    runs: int | None = None

    def __post_init__(self) -> None:
        least, most = LEAST_AREA_MM2, MOST_AREA_MM2
        if not least <= self.area_mm2 <= most:
            raise UsageError(f"--area must be from {least} to {most} mm², not {self.area_mm2}")
        if not all(1 <= each <= MOST_AT_ONCE for each in self.concurrencies):
            raise UsageError(f"--concurrency takes numbers from 1 to {MOST_AT_ONCE}")
        if self.runs is not None and self.runs < max(self.concurrencies):
            raise UsageError(f"--runs {self.runs} cannot keep {max(self.concurrencies)} going")
        if self.settings.mpp and not self.slides:
            raise UsageError(f"--mpp is for your own slides; a drawn one has {MPP} µm/px")

    def queue(self, slides: Sequence[Path]) -> list[Path]:
        """The slides of one concurrency, each equally often."""
        runs = self.runs or max(FEWEST_RUNS, 2 * max(self.concurrencies))
        return [*slides] * math.ceil(runs / len(slides))


def run_benchmark(
    plan: BenchmarkPlan, out: Path, tell: Callable[[str], None], server: ServerLoad | None = None
) -> Figures:
    """Time the plan and write its figures. Results pass through `out`, whose speed counts."""
    settings, patch, levels = plan.settings, drawn_for(plan.settings.assay), []
    with staging_in(out) as staging:
        scratch = staging.folder
        warm_up = write_square(patch, scratch / "bench-warm-up.tif", WARM_UP_MM2)
        slides = plan.slides or [write_square(patch, scratch / "bench.tif", plan.area_mm2)]
        queue = plan.queue(slides)
        measure = server.measure if server else partial(measure_locally, settings, scratch)
        for concurrency in sorted({*plan.concurrencies}):
            tell(f"Slides at once: {concurrency}; in all: {len(queue):,}.")
            levels.append(measure(warm_up, queue, concurrency))
    machine = {"processor": processor(), "cores": usable_cores(), "threads": settings.thread_count}
    figures = {
        "version": version("slidemeter"),
        "assay": settings.assay,
        "exports": settings.exports,
        "drawn": not plan.slides,
        "machine": None if server else machine,
        **figures_of(levels),
    }
    replace_file(out / JSON_FILE, json.dumps(figures, indent=1).encode() + b"\n")
    replace_file(out / PLOT_FILE, plot_png(figures))
    return figures


def processor() -> str:
    with suppress(OSError):
        if found := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            return found[1]
    return platform.processor() or platform.machine()
