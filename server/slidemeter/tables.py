"""Tables for spreadsheets and terminals, in which users' text stays text."""

import sys
import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from slidemeter_client.csv_files import csv_text as csv_text
from slidemeter_client.csv_files import plain_text as plain_text
from slidemeter_client.csv_files import spreadsheet_text as spreadsheet_text

_UNPRINTABLE = ("Cc", "Cs", "Zl", "Zp")


class Parameter(NamedTuple):
    """A score's key, and how a table shows it."""

    key: str
    label: str
    decimals: int


def printable(text: str) -> str:
    """Replace control characters, and the bytes of a file name that are not UTF-8."""
    return "".join("\ufffd" if unicodedata.category(c) in _UNPRINTABLE else c for c in text)


def names_in(given: str | Iterable[str]) -> tuple[str, ...]:
    """The names in a list such as "geojson, CSV", in lower case."""
    lists = [given] if isinstance(given, str) else given
    names = (name.strip().lower() for each in lists for name in each.split(","))
    return tuple(filter(None, names))


def classes_in(given: str | int | Iterable[str | int]) -> list[str]:
    """The classes in a text such as "Tumor, Stroma", or in a list, as they are spelt."""
    listed = str(given).split(",") if isinstance(given, str | int) else map(str, given)
    return list(filter(None, map(str.strip, listed)))


def terminal_table(rows: Sequence[Sequence[str]]) -> str:
    """The first column is aligned left, and the others right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]).rstrip()
        for first, *rest in rows
    )


def number(value: float | None, decimals: int = 1) -> str:
    return "–" if value is None else f"{value:,.{decimals}f}"


def is_frame(given: object) -> bool:
    """Whether `given` is a pandas DataFrame. If pandas is not loaded yet, nothing can be one."""
    return "pandas" in sys.modules and isinstance(given, sys.modules["pandas"].DataFrame)
