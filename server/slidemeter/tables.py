"""Tables for spreadsheets and terminals, in which users' text stays text."""

import csv
import io
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

_FORMULA_STARTS = ("=", "+", "-", "@")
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


def spreadsheet_text(text: str) -> str:
    """An apostrophe keeps a spreadsheet from running text as a formula."""
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text


def plain_text(cell: str) -> str:
    """The inverse of `spreadsheet_text`."""
    return cell[1:] if spreadsheet_text(cell[1:]) == cell else cell


def csv_text(columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> str:
    """All text is quoted, as some spreadsheets also part cells at a semicolon."""
    text = io.StringIO()
    csv.writer(text).writerow(columns)
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    for row in rows:
        cells = (row.get(column) for column in columns)
        writer.writerow(spreadsheet_text(c) if isinstance(c, str) else c for c in cells)
    return text.getvalue()


def terminal_table(rows: Sequence[Sequence[str]]) -> str:
    """The first column is aligned left, and the others right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]).rstrip()
        for first, *rest in rows
    )


def number(value: float | None, decimals: int = 1) -> str:
    return "–" if value is None else f"{value:,.{decimals}f}"
