"""Device arrays and launches. In Numba's simulator, NumPy stands for CuPy."""

import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import Any

import numba
import numpy as np
from numba import cuda

from slidemeter_kernels._compile import Array
from slidemeter_kernels._machine_code import users_folder

IS_SIMULATED = bool(cuda.config.ENABLE_CUDASIM)
xp: Any = np if IS_SIMULATED else import_module("cupy")
# Kernels stride over their items, so any grid is right. The simulator pays for each thread.
_BLOCK_THREADS = 3 if IS_SIMULATED else 128
_MOST_BLOCKS = 2 if IS_SIMULATED else 1 << 16

warnings.filterwarnings("ignore", ".*Grid size .* under-utilization")


def _cached(function: Callable[..., None]) -> Any:
    """Compile on first use. A read-only home costs the cache and nothing else."""
    with suppress(OSError):
        users_folder().mkdir(parents=True, exist_ok=True)
    # Numba reads the setting here, so other users of Numba in the process keep theirs.
    setting, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(users_folder())
    try:
        return cuda.jit(cache=os.access(users_folder(), os.W_OK))(function)
    finally:
        numba.config.CACHE_DIR = setting


class Kernel:
    """A function whose first argument is the number of items that its threads share out."""

    def __init__(self, function: Callable[..., None]) -> None:
        self.compiled = _cached(function)

    def __call__(self, count: int, *arguments: Any) -> None:
        if count:
            blocks = min(-(-count // _BLOCK_THREADS), _MOST_BLOCKS)
            self.compiled[blocks, _BLOCK_THREADS](count, *arguments)


def to_device(array: Any) -> Array:
    return xp.asarray(array)  # type: ignore[no-any-return]


def to_host(array: Array) -> Array:
    return array if IS_SIMULATED else xp.asnumpy(array)


def wait() -> None:
    """Until the device is idle, so that another library's stream may read its arrays."""
    cuda.synchronize()


@contextmanager
def on_device(index: int) -> Iterator[None]:
    """Make a GPU this thread's current one, for Numba and for CuPy."""
    if IS_SIMULATED:
        yield
        return
    with cuda.gpus[index], xp.cuda.Device(index):
        yield
