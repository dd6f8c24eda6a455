"""How kernels are compiled, and where the machine code is kept."""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.extending import register_jitable
from numpy.typing import NDArray
from platformdirs import user_cache_path

Array = NDArray[Any]
Function = TypeVar("Function", bound=Callable[..., Any])


def _cache_folder() -> Path:
    """A folder per version of this package's source: Numba misses edits in other files."""
    source = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    root = Path(numba.config.CACHE_DIR or user_cache_path("slidemeter"))
    folder = root / f"kernels-{hashlib.sha256(source).hexdigest()[:16]}"
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    return folder


_CACHE = _cache_folder()


def kernel(function: Function) -> Function:
    """Compile for the CPU on first use. A read-only home costs the cache and nothing else."""
    # Numba reads the setting here, so other users of Numba in the process keep theirs.
    setting, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(_CACHE)
    try:
        compiler = numba.njit(nogil=True, cache=os.access(_CACHE, os.W_OK), error_model="numpy")
        return cast(Function, compiler(function))
    finally:
        numba.config.CACHE_DIR = setting


def portable(function: Function) -> Function:
    """Mark a function that allocates nothing, so that CPU and CUDA kernels can both call it."""
    return cast(Function, register_jitable(function))
