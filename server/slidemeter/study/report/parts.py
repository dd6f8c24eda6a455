"""A study's tables and plots as files of their own, for a manuscript."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from slidemeter.files import replace_file
from slidemeter.study.report.cells import Section
from slidemeter.tables import csv_text, number, spreadsheet_text

_OWN_NAME = re.compile(r"(table|plot)-\d{2,}-[a-z0-9-]*\.(csv|svg|pdf)")
_INTERVAL = re.compile(r"(\S+) \[(\S+), (\S+)\]")
_NUMBER = re.compile(r"-?\d{1,3}(,\d{3})*(\.\d+)?")


def write_parts(
    folder: Path, sections: Sequence[Section], plots: Sequence[tuple[str, Mapping[str, bytes]]]
) -> None:
    """Write each table as CSV and each plot in its formats, in place of an earlier study's."""
    files = {
        f"table-{place:02}-{_slug(title)}.csv": _as_csv(rows).encode("utf-8-sig", "replace")
        for place, (title, rows) in enumerate(sections, start=1)
    }
    for place, (caption, formats) in enumerate(plots, start=1):
        files |= {f"plot-{place:02}-{_slug(caption)}.{end}": data for end, data in formats.items()}
    for name, content in files.items():
        replace_file(folder / name, content)
    for path in folder.iterdir():
        if _OWN_NAME.fullmatch(path.name) and path.name not in files:
            path.unlink()


def _slug(title: str) -> str:
    return "-".join(re.findall(r"[a-z0-9]+", title.lower().replace("'", ""))[:5])[:60]


def _as_csv(rows: list[list[str]]) -> str:
    columns = columns_of(rows)
    names, values = list(map(spreadsheet_text, columns)), zip(*columns.values(), strict=True)
    return csv_text(names, (dict(zip(names, row, strict=True)) for row in values))


def columns_of(rows: list[list[str]]) -> dict[str, list[str | float | None]]:
    """The figures as printed, but as numbers, with a column for each end of an interval."""
    columns: list[tuple[str, Sequence[str]]] = []
    for heading, *cells in zip(*rows, strict=True):
        found = [_INTERVAL.fullmatch(cell) for cell in cells]
        if any(found):
            split = (m.groups() if m else (c, "", "") for m, c in zip(found, cells, strict=True))
            headings = heading, f"{heading}, lower", f"{heading}, upper"
            columns += zip(headings, zip(*split, strict=True), strict=True)
        else:
            columns.append((heading, cells))
    # A category may be named like another heading, and each column needs a key of its own.
    named: dict[str, list[str | float | None]] = {}
    for name, own in columns:
        named[f"{name} ({len(named) + 1})" if name in named else name] = list(map(_value, own))
    return named


def _value(cell: str) -> str | float | None:
    if _NUMBER.fullmatch(cell):
        return float(cell.replace(",", "")) if "." in cell else int(cell.replace(",", ""))
    return None if cell in ("", number(None)) else cell.strip()
