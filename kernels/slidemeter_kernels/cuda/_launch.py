"""Device arrays and launches. In Numba's simulator, NumPy stands for CuPy."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import numpy as np
from numba import cuda

from slidemeter_kernels._compile import Array, cached

IS_SIMULATED = bool(cuda.config.ENABLE_CUDASIM)
xp: Any = np if IS_SIMULATED else import_module("cupy")
# Kernels stride over their items, so any grid is right. The simulator pays for each thread.
_BLOCK_THREADS = 3 if IS_SIMULATED else 128
_MOST_BLOCKS = 2 if IS_SIMULATED else 1 << 16

warnings.filterwarnings("ignore", ".*Grid size .* under-utilization")


class Kernel:
    """A function whose first argument is the number of items that its threads share out."""

    def __init__(self, function: Callable[..., None]) -> None:
        self.compiled = cached(cuda.jit, function)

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
