"""Tables as people save them: CSV with any usual separator, or xlsx, under any title rows."""

import csv
import io
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from slidemeter.errors import InputError

MAX_BYTES = 500_000_000
_MISSING = {"", "na", "n/a", "#n/a", "nan", "none", "null", "-", "."}
_PLAIN_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?", re.ASCII)
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
Row = tuple[int, list[str]]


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
                raise InputError(f"two columns are named {name}")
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
            raise InputError(f"the file is over {MAX_BYTES // 10**6} MB")
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"it cannot be read: {error.strerror}") from error
    if content.startswith(b"PK\x03\x04"):
        found = [s for rows in _worksheets(content) if (s := _under_header(rows, is_header))]
        if len(found) > 1:
            raise InputError(f"{len(found)} worksheets have {wanted}; keep one")
        if found:
            return found[0]
    else:
        text = content.decode("utf-8-sig", "surrogateescape")
        for separator in ",;\t|":
            if sheet := _under_header(_csv_rows(text, separator), is_header):
                return sheet
    raise InputError(f"it is not a UTF-8 or xlsx table with {wanted}")


def is_missing(cell: str) -> bool:
    return cell.casefold() in _MISSING


def number_in(cell: str, column: str, line: int, has_decimal_commas: bool = False) -> float:
    if _MAYBE_THOUSANDS.fullmatch(cell) and not has_decimal_commas:
        cause = f"{column} is '{cell}': a decimal comma, or a thousands separator?"
    elif not _PLAIN_NUMBER.fullmatch(cell) or abs(value := float(cell.replace(",", "."))) > 1e100:
        cause = f"{column} is '{cell}', which is not a plain number"
    else:
        return value
    raise InputError(f"line {line}: {cause}")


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
                raise InputError(f"line {line}: it has {len(cells)} cells, under {width} headings")
            body.append((line, cells[:width]))
    return Sheet(headings[:width], body)


def _csv_rows(text: str, separator: str) -> Iterator[Row]:
    lines = io.StringIO(text, newline="")
    rows = csv.reader(lines, delimiter=separator, skipinitialspace=separator != "\t")
    try:
        for cells in rows:
            yield rows.line_num, [cell.strip() for cell in cells]
    except csv.Error as error:
        raise InputError(f"line {rows.line_num} is not CSV: {error}") from error


def _worksheets(content: bytes) -> Iterator[Iterator[Row]]:
    from python_calamine import CalamineError, CalamineWorkbook

    def text(value: object) -> str:
        return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()

    try:
        parts = zipfile.ZipFile(io.BytesIO(content)).filelist
        if sum(part.file_size for part in parts) > MAX_BYTES:
            raise InputError(f"the workbook unpacks to over {MAX_BYTES // 10**6} MB")
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
        for name in workbook.sheet_names:
            sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
            rows = sheet.to_python(skip_empty_area=False)
            yield enumerate((list(map(text, row)) for row in rows), start=1)
    except (CalamineError, zipfile.BadZipFile) as error:
        raise InputError(f"the workbook is damaged: {error}") from error
