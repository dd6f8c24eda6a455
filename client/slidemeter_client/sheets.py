"""Tables as people save them: CSV with any usual separator, or xlsx, under any title rows."""

import csv
import io
import math
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from slidemeter_client.errors import TableError
from slidemeter_client.workbooks import Row, worksheets

MAX_BYTES = 500_000_000
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_MISSING = {"", "na", "n/a", "#n/a", "nan", "none", "null", "-", "."}
_PLAIN_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?", re.ASCII)
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


@dataclass(frozen=True)
class Sheet:
    """A table's cells, stripped and one to each heading. `rows` are numbered as in the file."""

    headings: list[str]
    rows: list[Row]

    def find(self, *names: str) -> int | None:
        """The column of the first of these names that the table has."""
        keys = [key_of(heading) for heading in self.headings]
        for name in names:
            found = [i for i, key in enumerate(keys) if key == key_of(name)]
            if len(found) > 1:
                found = [i for i in found if self.headings[i] == name] or found
            if len(found) > 1:
                raise TableError(f"two columns are named {name}")
            if found:
                return found[0]
        return None


def key_of(heading: str) -> str:
    """A heading in the form in which it is compared: without case, spaces or punctuation."""
    return re.sub(r"[\W_]", "", heading.casefold()) or heading.strip()


def read_sheet(path: Path, is_header: Callable[[set[str]], bool], wanted: str) -> Sheet:
    """Read the table under the first row whose keys satisfy `is_header`, as `wanted` says."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise TableError(f"the file is over {MAX_BYTES // 10**6} MB")
        content = path.read_bytes()
    except OSError as error:
        raise TableError(f"it cannot be read: {error.strerror}") from error
    if content.startswith(b"PK\x03\x04"):
        found = [s for rows in worksheets(content) if (s := _under_header(rows, is_header))]
        if len(found) > 1:
            raise TableError(f"{len(found)} worksheets have {wanted}; keep one")
        if found:
            return found[0]
    elif content.startswith(b"\xd0\xcf\x11\xe0"):
        raise TableError("it is an xls workbook, or has a password; save it as plain xlsx or CSV")
    else:
        text = decoded(content)
        for separator in ",;\t|":
            if sheet := _under_header(_csv_rows(text, separator), is_header):
                return sheet
    raise TableError(f"it is not a CSV or xlsx table with {wanted}")


def decoded(content: bytes) -> str:
    """Text in Unicode, or in the code page of Western Windows."""
    from charset_normalizer import from_bytes

    # A few names are too little for the library to rank code pages by, so the first that fits wins.
    if not (fitting := from_bytes(content, cp_isolation=_ENCODINGS, threshold=math.inf)):
        raise TableError("it is not text in UTF-8, UTF-16 or Windows-1252; save it as UTF-8")
    return str(min(fitting, key=lambda text: _ENCODINGS.index(text.encoding)))


def is_missing(cell: str) -> bool:
    return cell.casefold() in _MISSING


def number_in(cell: str, column: str, line: int, has_decimal_commas: bool = False) -> float:
    if _MAYBE_THOUSANDS.fullmatch(cell) and not has_decimal_commas:
        cause = f"{column} is '{cell}': a decimal comma, or a thousands separator?"
    elif not _PLAIN_NUMBER.fullmatch(cell) or abs(value := float(cell.replace(",", "."))) > 1e100:
        cause = f"{column} is '{cell}', which is not a plain number"
    else:
        return value
    raise TableError(f"line {line}: {cause}")


def shows_decimal_commas(cells: Iterable[str]) -> bool:
    """Whether some number has a comma that cannot part thousands."""
    return any(
        "," in cell and _PLAIN_NUMBER.fullmatch(cell) and not _MAYBE_THOUSANDS.fullmatch(cell)
        for cell in cells
    )


def _under_header(rows: Iterator[Row], is_header: Callable[[set[str]], bool]) -> Sheet | None:
    headings = next((cells for _, cells in rows if is_header({*map(key_of, cells)})), None)
    if headings is None:
        return None
    width = max(i for i, heading in enumerate(headings) if heading) + 1
    body = []
    for line, cells in rows:
        if any(cells) and cells != headings:
            if len(cells) < width or any(cells[len(headings) :]):
                raise TableError(f"line {line}: it has {len(cells)} cells, under {width} headings")
            body.append((line, cells[:width]))
    return Sheet(headings[:width], body)


def _csv_rows(text: str, separator: str) -> Iterator[Row]:
    lines = io.StringIO(text, newline="")
    rows = csv.reader(lines, delimiter=separator, skipinitialspace=separator != "\t")
    try:
        for cells in rows:
            yield rows.line_num, [cell.strip() for cell in cells]
    except csv.Error as error:
        raise TableError(f"line {rows.line_num} is not CSV: {error}") from error
