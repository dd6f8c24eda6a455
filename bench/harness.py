"""Ways of timing, and the table that is printed."""

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import slidemeter

ROOT = Path(__file__).parents[1]
WORK = ROOT / "build/bench"
OUT = WORK / "results"
DATA = ROOT / os.environ.get("SLIDEMETER_DATA", "../shared/data")
SLIDEMETER = [sys.executable, "-m", "slidemeter"]
# Idle BLAS threads spin, which would count against a peer.
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


class Cost(NamedTuple):
    wall_s: float
    cpu_s: float


def timed(work, repeats=1):
    """The run of median wall time."""
    costs = []
    for _ in range(repeats):
        wall, cpu = time.perf_counter(), time.process_time()
        work()
        costs.append(Cost(time.perf_counter() - wall, time.process_time() - cpu))
    return sorted(costs)[repeats // 2]


def timed_command(*arguments):
    """The cost of `slidemeter` in a new process, and its peak memory in MB."""
    # A child inherits its parent's peak, so a small process stands between.
    script = (
        "import resource, subprocess, sys, time; start = time.perf_counter();"
        "subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True);"
        "used = resource.getrusage(resource.RUSAGE_CHILDREN);"
        "print(time.perf_counter() - start, used.ru_utime + used.ru_stime, used.ru_maxrss)"
    )
    printed = output_of(sys.executable, "-c", script, *SLIDEMETER, *arguments)
    wall_s, cpu_s, peak = map(float, printed.split())
    return Cost(wall_s, cpu_s), peak * (1 if sys.platform == "darwin" else 1024) / 1e6


def timed_scoring(path, *options):
    """`slidemeter score`, which must not skip what an earlier run has scored."""
    return timed_command("score", path, "--out", OUT, "--force", *options)


def timed_in_process(path, assay="morphometry", **options):
    return timed(lambda: slidemeter.score(path, assay, out=OUT, **options))


def in_turn(repeats, *timers):
    """The median of each one's seconds. They alternate, so that drift falls on all alike."""
    rounds = [[timer() for timer in timers] for _ in range(repeats)]
    return [statistics.median(seconds) for seconds in zip(*rounds, strict=True)]


def output_of(*command, **environment):
    words = [*map(str, command)]
    done = subprocess.run(words, capture_output=True, text=True, env=os.environ | environment)
    if done.returncode:
        sys.exit(f"{' '.join(words)} failed:\n{done.stderr}")
    return done.stdout


def report(what, figure, target=""):
    print(f"| {what} | {figure} | {target} |", flush=True)
