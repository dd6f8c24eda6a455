"""From samples to the figures of `bench.json`."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from slidemeter.benchmark.load import LoadStep, Sample

Figures = dict[str, Any]

# A result sums these over its threads. They overlap, and fill the time that the others leave.
_ON_THREADS = ("decode", "colour", "network", "objects")
QUEUE = "queue"
REMEDIES = {
    "network": "a GPU or more cores help",
    "decode": "more cores help, or faster storage, or JPEG in place of JPEG 2000",
    "objects": "a GPU or more cores help",
    "colour": "more cores help",
    "upload": "a faster link to the server helps",
    "exports": "more slides at once help, and leaving out any --export",
}


def figures_of(levels: Sequence[LoadStep]) -> Figures:
    """The content of `bench.json`. Stages are of the lowest concurrency, which waits least."""
    rows = [_row(level) for level in sorted(levels, key=lambda level: level.concurrency)]
    stages = rows[0]["stages_s"]
    slowest = max((name for name in stages if name != QUEUE), key=stages.get)
    return {
        "inference": levels[0].samples[0].inference,
        "tissue_per_slide_mm2": float(np.mean([each.area_mm2 for each in levels[0].samples])),
        "levels": rows,
        "bottleneck": {
            "stage": slowest,
            "percent": 100 * stages[slowest] / sum(stages.values()),
            "remedy": REMEDIES.get(slowest, "more slides at once help"),
        },
    }


def wall_stages_s(sample: Sample) -> dict[str, float]:
    """Each stage's wall seconds, which add up to the latency."""
    timing = {name.removesuffix("_s"): seconds for name, seconds in sample.timing.items()}
    beyond_s = max(sample.latency_s - (total_s := timing.pop("total")), 0)
    threaded = {name: timing.pop(name) for name in _ON_THREADS if name in timing}
    scale = max(total_s - sum(timing.values()), 0) / (sum(threaded.values()) or 1)
    stages = timing | {name: seconds * scale for name, seconds in threaded.items()}
    if sample.upload_s is None:
        return stages | {"publish": beyond_s}
    return stages | {"upload": sample.upload_s, QUEUE: max(beyond_s - sample.upload_s, 0)}


def _row(level: LoadStep) -> Figures:
    count, area_mm2 = len(level.samples), sum(sample.area_mm2 for sample in level.samples)
    latencies_s = [sample.latency_s for sample in level.samples]
    p50_s, p99_s = np.percentile(latencies_s, (50, 99), method="inverted_cdf").tolist()
    stages = Counter[str]()
    for sample in level.samples:
        stages.update(wall_stages_s(sample))
    return {
        "concurrency": level.concurrency,
        "slides": count,
        "wall_s": level.wall_s,
        "slides_per_hour": 3600 * count / level.wall_s,
        "s_per_mm2": level.wall_s / area_mm2,
        "cpu_s_per_mm2": None if level.cpu_s is None else level.cpu_s / area_mm2,
        "p50_s": p50_s,
        "p99_s": p99_s,
        "peak_memory_mb": level.peak_memory_mb,
        "stages_s": {name: seconds / count for name, seconds in stages.most_common()},
        "latencies_s": latencies_s,
    }
