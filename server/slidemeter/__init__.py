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
    from slidemeter import study as study
    from slidemeter.api.batch import score_batch
    from slidemeter.api.result import Result, load_result
    from slidemeter.api.scoring import measure, score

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
    "score_batch",
]

# ONNX Runtime reads this as it loads, here and in every process that this one starts.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

_HOMES = {
    "score": "api.scoring",
    "score_batch": "api.batch",
    "measure": "api.scoring",
    "Result": "api.result",
    "load_result": "api.result",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `slidemeter --help` loads no compiled library."""
    if name == "study":
        return import_module("slidemeter.study")
    if name not in _HOMES:
        raise AttributeError(f"module 'slidemeter' has no attribute {name!r}")
    return getattr(import_module(f"slidemeter.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "study"]
