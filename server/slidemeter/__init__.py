"""Fast, reproducible scores from pathology slides."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from slidemeter.errors import (
    InputError,
    OutputError,
    RunnerError,
    ScaleError,
    SlidemeterError,
    UsageError,
)

if TYPE_CHECKING:
    from slidemeter.api import measure, score
    from slidemeter.results.result import Result, load_result

__all__ = [
    "InputError",
    "OutputError",
    "Result",
    "RunnerError",
    "ScaleError",
    "SlidemeterError",
    "UsageError",
    "load_result",
    "measure",
    "score",
]

# ONNX Runtime reads this as it loads, here and in every process that this one starts.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

_HOMES = {
    "score": "api",
    "measure": "api",
    "Result": "results.result",
    "load_result": "results.result",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `slidemeter --help` loads no compiled library."""
    if name not in _HOMES:
        raise AttributeError(f"module 'slidemeter' has no attribute {name!r}")
    return getattr(import_module(f"slidemeter.{_HOMES[name]}"), name)
