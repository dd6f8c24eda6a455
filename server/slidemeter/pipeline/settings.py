"""What a caller may choose."""

import math
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from slidemeter.assays import morphometry
from slidemeter.errors import UsageError
from slidemeter.exports import EXPORTS
from slidemeter.inference.manifest import Model, load_model
from slidemeter.inference.triton.target import TritonTarget
from slidemeter.slides.scale import check_mpp

ASSAYS = (morphometry.NAME,)
# Each thread holds a block and a network's activations, and one thread writes for all.
MOST_DEFAULT_THREADS = 16


@dataclass(frozen=True)
class Settings:
    """The options of `slidemeter score`, under the same names."""

    assay: str = morphometry.NAME
    mpp: float | None = None
    roi: Path | None = None
    cutoffs: str | None = None
    models: tuple[Path, ...] = ()
    exports: tuple[str, ...] = ()
    block_size: int | None = None
    device: str = "auto"
    threads: int | None = None
    triton: TritonTarget | None = None

    def __post_init__(self) -> None:
        check_mpp(self.mpp)
        _check_choice("--assay", self.assay, ASSAYS)
        _check_choice("--device", self.device, ("auto", "cpu"))
        for export in self.exports:
            _check_choice("--export", export, tuple(EXPORTS))
        for option, value in (("--block-size", self.block_size), ("--threads", self.threads)):
            if value is not None and value < 1:
                raise UsageError(f"{option} must be 1 or more, not {value}")
        if len(self.models) > 1:
            raise UsageError(f"the {self.assay} assay takes one --model")

    @property
    def thread_count(self) -> int:
        """With Triton, a thread mostly waits for its call."""
        per_core = 2 if self.triton else 1
        return self.threads or per_core * min(usable_cores(), MOST_DEFAULT_THREADS)

    def load_model(self) -> Model:
        return load_model(self.models[0] if self.models else morphometry.MODEL)


def usable_cores() -> int:
    """The cores that this process may run on, within its container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with suppress(OSError, ValueError):
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        return min(cores or 1, math.ceil(int(quota) / int(period)))
    return cores or 1


def _check_choice(option: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise UsageError(f"{option} {value!r} is not available: choose from {', '.join(choices)}")
