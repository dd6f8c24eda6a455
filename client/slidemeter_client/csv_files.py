"""Writing CSV in which users' text stays text."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

# A negative number, or the dash for a missing one, runs nothing.
_NEGATIVE = re.compile(r"-(\d*[.,]?\d+)?", re.ASCII)


def spreadsheet_text(text: str) -> str:
    """An apostrophe keeps a spreadsheet from running text as a formula."""
    return f"'{text}" if _starts_as_formula(text) and not _NEGATIVE.fullmatch(text) else text


def plain_text(cell: str) -> str:
    """The inverse of `spreadsheet_text`."""
    return cell[1:] if cell.startswith("'") and _starts_as_formula(cell[1:]) else cell


def csv_text(columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> str:
    """All text is quoted, as some spreadsheets also part cells at a semicolon."""
    text = io.StringIO()
    csv.writer(text).writerow(map(spreadsheet_text, columns))
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    for row in rows:
        cells = (row.get(column) for column in columns)
        writer.writerow(spreadsheet_text(c) if isinstance(c, str) else c for c in cells)
    return text.getvalue()


def _starts_as_formula(text: str) -> bool:
    return text.lstrip().startswith(("=", "+", "-", "@"))
