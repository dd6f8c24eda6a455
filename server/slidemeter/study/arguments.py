"""What a Python caller gives a study: DataFrames, NumPy's lists and numbers, or a wrong thing."""

import inspect
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import wraps
from types import UnionType
from typing import Any, ParamSpec, TypeVar, get_args

import msgspec

from slidemeter.errors import wrong
from slidemeter.study.inputs.cohort import Cohort
from slidemeter.study.inputs.readings import Readings
from slidemeter.study.inputs.results import Results, read_results
from slidemeter.study.inputs.table import StudyTable, read_table
from slidemeter.study.values import Figures
from slidemeter.tables import is_frame

_Given = ParamSpec("_Given")
_Answer = TypeVar("_Answer")
_WANTED: dict[Any, str] = {
    StudyTable: "a pandas DataFrame, or what `read_table` gives",
    Readings: "what `read_readings` makes of a table or DataFrame",
    Cohort: "what `read_cohort` makes of a table or DataFrame",
    Results: "a batch's DataFrame, or what `read_results` gives",
    os.PathLike[str]: "a path",
    Figures: "what an `assess_` function gives",
}


def checked(function: Callable[_Given, _Answer]) -> Callable[_Given, _Answer]:
    """The function, with each argument made what its annotation asks for, or else refused."""
    signature = inspect.signature(function)

    @wraps(function)
    def call(*given: _Given.args, **named: _Given.kwargs) -> _Answer:
        bound = signature.bind(*given, **named)
        for name, value in bound.arguments.items():
            parameter = signature.parameters[name]
            if is_frame(value) and Results in get_args(parameter.annotation):
                value = read_results(read_table(value), by=bound.arguments.get("case"))
            if parameter.kind == parameter.VAR_POSITIONAL:
                bound.arguments[name] = [_taken(name, each, parameter.annotation) for each in value]
            else:
                bound.arguments[name] = _taken(name, value, parameter.annotation)
        return function(*bound.args, **bound.kwargs)

    return call


def _taken(name: str, value: Any, annotation: Any) -> Any:
    kinds = get_args(annotation) if isinstance(annotation, UnionType) else (annotation,)
    if Any in kinds or (value is None and type(None) in kinds):
        return value
    if is_frame(value) and StudyTable in kinds:
        return read_table(value)
    if not (own := [kind for kind in kinds if kind in _WANTED]):
        return _plain(name, value, annotation)
    if Mapping[str, Readings] in kinds and isinstance(value, Mapping) and value:
        return {key: _taken(name, each, Readings) for key, each in value.items()}
    classes = {os.PathLike[str]: str | os.PathLike, Figures: dict}
    if any(isinstance(value, classes.get(kind, kind)) for kind in own):
        return value
    raise wrong(name, " or ".join(_WANTED[kind] for kind in own), value)


def _plain(name: str, value: Any, annotation: Any) -> Any:
    """Words and numbers. One may stand for a list of one, and a number may name a column."""
    value = _builtin(value)
    listed = {k: _listed(v) for k, v in value.items()} if isinstance(value, dict) else [value]
    for form in (value, listed, _as_text(value), _as_text(listed)):
        with suppress(msgspec.ValidationError):
            return msgspec.convert(form, annotation)
    wanted = inspect.formatannotation(annotation).replace("collections.abc.", "")
    raise wrong(name, wanted, value)


def _builtin(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _builtin(each) for key, each in value.items()}
    if isinstance(value, list | tuple | range):
        return [_builtin(each) for each in value]
    return value.tolist() if hasattr(value, "tolist") else value


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _as_text(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _as_text(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_as_text(each) for each in value]
    return str(value) if type(value) is int else value
