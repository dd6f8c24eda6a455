"""A fixed number of slides at a time: each caller sends its next as soon as it has a result."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

from slidemeter.errors import InputError

T = TypeVar("T")
Score = Callable[[Path], "Sample"]
Stop = Callable[[], None]


class Sample(NamedTuple):
    """The timing of one slide. `timing` is its result's, and only a server has `upload_s`."""

    latency_s: float
    area_mm2: float
    timing: dict[str, float]
    inference: dict[str, str]
    upload_s: float | None = None

    @classmethod
    def of(cls, document: dict[str, Any], latency_s: float, upload_s: float | None = None) -> Self:
        """From a result. A slide that was turned away is an error, or it would pass for fast."""
        timing, area_mm2 = document["timing"], document["quality"]["analysed_area_mm2"]
        if "network_s" not in timing or not area_mm2:
            raise InputError(f"not evaluable: {document['reason']}")
        return cls(latency_s, area_mm2, timing, document["provenance"]["inference"], upload_s)


class LoadStep(NamedTuple):
    """The slides of one concurrency. A server does not tell its CPU time or memory."""

    concurrency: int
    wall_s: float
    samples: list[Sample]
    cpu_s: float | None = None
    peak_memory_mb: float | None = None


def warm_up_with(score: Score, slide: Path, count: int, stop: Stop) -> None:
    """Score a drawn slide, which a user's own model or scale may well refuse."""

    def attempt(path: Path) -> None:
        with suppress(InputError):
            score(path)

    _in_parallel(attempt, [slide] * count, count, stop)


def under_load(score: Score, slides: Sequence[Path], concurrency: int, stop: Stop) -> LoadStep:
    """Time the slides. After a failure or an interruption, `stop` ends the calls under way."""

    def named(slide: Path) -> Sample:
        try:
            return score(slide)
        except InputError as error:
            raise InputError(f"{slide}: {error}") from error

    began = time.perf_counter()
    samples = _in_parallel(named, slides, concurrency, stop)
    return LoadStep(concurrency, time.perf_counter() - began, samples)


def _in_parallel(work: Callable[[Path], T], slides: Sequence[Path], n: int, stop: Stop) -> list[T]:
    with ThreadPoolExecutor(n, "slidemeter-bench") as pool:
        try:
            return list(pool.map(work, slides))
        except BaseException:
            stop()
            raise
