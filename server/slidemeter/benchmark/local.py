"""Load on this machine."""

import multiprocessing
import re
import resource
import tempfile
import threading
import time
from collections.abc import Sequence
from concurrent.futures import CancelledError, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

from slidemeter.benchmark.load import LoadStep, Sample, under_load, warm_up_with
from slidemeter.errors import RunnerError
from slidemeter.pipeline.scorer import Scorer
from slidemeter.pipeline.settings import Settings
from slidemeter.results.publishing import OutputFolder


def measure_locally(
    settings: Settings, scratch: Path, warm_up: Path, slides: Sequence[Path], concurrency: int
) -> LoadStep:
    """Time one concurrency in a new process, whose peak memory is then its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        try:
            return process.submit(
                _measure, settings, scratch, warm_up, slides, concurrency
            ).result()
        except BrokenProcessPool as error:
            cause = f"scoring {concurrency} at once crashed, perhaps for want of memory"
            raise RunnerError(cause) from error


def peak_memory_mb() -> float:
    """This process's peak memory. On Linux, `getrusage` would count its parent's too."""
    status = Path("/proc/self/status")
    if status.exists() and (found := re.search(r"VmHWM:\s*(\d+)", status.read_text())):
        return int(found[1]) * 1024 / 1e6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def _measure(
    settings: Settings, scratch: Path, warm_up: Path, slides: Sequence[Path], concurrency: int
) -> LoadStep:
    stopped = threading.Event()

    def go_on(*tiles: int) -> None:
        if stopped.is_set():
            raise CancelledError

    def score(slide: Path) -> Sample:
        with tempfile.TemporaryDirectory(dir=scratch) as out:
            began = time.perf_counter()
            result = scorer.score([slide], None, OutputFolder(Path(out), "result"), go_on)
            return Sample.of(result.document, time.perf_counter() - began)

    with Scorer(settings) as scorer:
        warm_up_with(score, warm_up, 1, stopped.set)
        cpu_s = time.process_time()
        level = under_load(score, slides, concurrency, stopped.set)
        return level._replace(cpu_s=time.process_time() - cpu_s, peak_memory_mb=peak_memory_mb())
