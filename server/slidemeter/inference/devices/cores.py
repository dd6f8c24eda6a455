"""How many cores this process may use, within the limits that containers and systemd set."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def usable_cores() -> int:
    """The cores that this process may run on, within its control groups' quotas."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min([cores or 1, *map(math.ceil, cpu_quotas())])


def cpu_quotas(root: Path = Path("/")) -> Iterator[float]:
    """The quota, in cores, of this process's control group and of each one above it.

    A container's own group is mounted at the top, whatever path the kernel gives for it.
    """
    try:
        lines = (root / "proc/self/cgroup").read_text(errors="surrogateescape").splitlines()
    except OSError:
        return
    for _, controllers, group in (line.split(":", 2) for line in lines):
        if controllers and "cpu" not in controllers.split(","):
            continue
        names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        mount, own = root / "sys/fs/cgroup" / ("cpu" if controllers else ""), Path(group[1:])
        for folder in (own, *own.parents):
            with suppress(OSError, ValueError):  # no such group in sight, or "max"
                text = " ".join((mount / folder / name).read_text() for name in names)
                quota_us, period_us = map(int, text.split())
                if quota_us > 0:
                    yield quota_us / period_us
