"""Tables as people save them. The client reads sheets too, so the rules are in its package.

This gives them with Slidemeter's own errors.
"""

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import ParamSpec, TypeVar

from slidemeter.errors import InputError, SlidemeterError, UsageError
from slidemeter_client import sheets
from slidemeter_client.errors import TableError
from slidemeter_client.sheets import is_missing as is_missing
from slidemeter_client.sheets import key_of as key_of
from slidemeter_client.sheets import shows_decimal_commas as shows_decimal_commas
from slidemeter_client.slide_sheets import Faults, read_rows
from slidemeter_client.slide_sheets import SlideRow as SlideRow

_Given = ParamSpec("_Given")
_Answer = TypeVar("_Answer")


def raising(
    kind: type[SlidemeterError], function: Callable[_Given, _Answer]
) -> Callable[_Given, _Answer]:
    """The function, with that kind of error in place of the client's `TableError`."""

    @wraps(function)
    def call(*given: _Given.args, **named: _Given.kwargs) -> _Answer:
        try:
            return function(*given, **named)
        except TableError as error:
            raise kind(str(error)) from error

    return call


decoded = raising(InputError, sheets.decoded)
number_in = raising(InputError, sheets.number_in)


class Sheet(sheets.Sheet):
    find = raising(InputError, sheets.Sheet.find)


def read_sheet(path: Path, is_header: Callable[[set[str]], bool], wanted: str) -> Sheet:
    """Read the table under the first row whose keys satisfy `is_header`, as `wanted` says."""
    sheet = raising(InputError, sheets.read_sheet)(path, is_header, wanted)
    return Sheet(sheet.headings, sheet.rows)


def read_slide_sheet(path: Path) -> list[SlideRow]:
    """The rows of a sheet of slides. Raises `UsageError`, which names every faulty row."""
    faults = Faults(path)
    rows = raising(UsageError, read_rows)(path, faults)
    raising(UsageError, faults.check)()
    return rows
