"""How kernels are compiled."""

from collections.abc import Callable
from functools import wraps
from importlib import import_module
from typing import Any, TypeVar, cast

import numba
from numba.extending import register_jitable
from numpy.typing import NDArray

from slidemeter_kernels._machine_code import MachineCode

Array = NDArray[Any]
Function = TypeVar("Function", bound=Callable[..., Any])
KERNELS: list[Any] = []


def kernel(function: Function) -> Function:
    compiled = numba.njit(nogil=True, error_model="numpy")(function)
    compiled._cache = MachineCode(f"{function.__module__}.{function.__name__}")
    KERNELS.append(compiled)
    return cast(Function, compiled)


def portable(function: Function) -> Function:
    """Mark a function that allocates nothing, so that CPU and CUDA kernels can both call it."""
    return cast(Function, register_jitable(function))


def uncounted(function: Function) -> Function:
    """Mark a CPU function that allocates nothing, so that it need count no references."""
    return cast(Function, register_jitable(_nrt=False)(function))


def inlined(function: Function) -> Function:
    """Mark a function that is compiled into each caller, with that caller's constants."""
    return cast(Function, numba.njit(inline="always")(function))


def also_on_gpu(function: Function) -> Function:
    """Send a call whose first argument lies on a GPU to its namesake in the `cuda` package."""
    first_name = function.__code__.co_varnames[0]

    @wraps(function)
    def dispatch(*arguments: Any, **named: Any) -> Any:
        first = arguments[0] if arguments else named.get(first_name)
        if not hasattr(getattr(first, "runs", first), "__cuda_array_interface__"):
            return function(*arguments, **named)
        twin = getattr(import_module("slidemeter_kernels.cuda"), function.__name__)
        return twin(*arguments, **named)

    return cast(Function, dispatch)
