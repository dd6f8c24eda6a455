"""The cells of a workbook, as text."""

import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from typing import Any

from slidemeter_client.errors import TableError

MAX_UNPACKED_BYTES = 100_000_000
# A sheet is held as one rectangle from A1 to its last used row and column, empty cells included.
MAX_ROWS = 500_000
MAX_CELLS = 5_000_000
_FILLED_CELL = re.compile(
    rb"""<(?:\w+:)?c\s[^<>]*?\br=["']([A-Za-z]+)(\d{1,99})["'][^<>]*(?<!/)>"""
)
Row = tuple[int, list[str]]


def worksheets(content: bytes) -> Iterator[Iterator[Row]]:
    """Each sheet's rows that are not empty, with their numbers."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        archive = zipfile.ZipFile(io.BytesIO(content))
        if sum(part.file_size for part in archive.filelist) > MAX_UNPACKED_BYTES:
            raise TableError(f"the workbook unpacks to over {MAX_UNPACKED_BYTES // 10**6} MB")
        parts = [name for name in archive.namelist() if name.endswith(".xml")]
        for name in parts:
            _check_extent(archive.read(name))
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
        is_xlsx = "content.xml" not in parts  # calamine has no merged cells for OpenDocument
        for name in workbook.sheet_names:
            sheet = workbook.get_sheet_by_name(name, load_merged_cells=is_xlsx)
            rows: list[Any] = sheet.to_python(skip_empty_area=False, preserve_errors=True)
            # A cell that is merged downwards holds for each of its rows.
            for (top, left), (bottom, _) in sheet.merged_cell_ranges if is_xlsx else ():
                for row in rows[top + 1 : bottom + 1]:
                    row[left : left + 1] = rows[top][left : left + 1]
            numbered = enumerate(rows, start=1)
            yield ((n, list(map(_text, row))) for n, row in numbered if row.count("") < len(row))
    except (
        CalamineError,
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        RuntimeError,
        ValueError,
    ) as error:
        raise TableError(f"the workbook is damaged: {error}") from error


def _check_extent(xml: bytes) -> None:
    """Refuse a sheet that reaches too far, before the library allocates all of it."""
    last_column, last_row, columns = b"A", 1, 1
    for cell in _FILLED_CELL.finditer(xml):
        letters, last_row = cell[1].upper(), max(last_row, int(cell[2]))
        if (len(letters), letters) > (len(last_column), last_column):
            last_column = letters
            columns = sum((letter - 64) * 26**i for i, letter in enumerate(letters[::-1][:9]))
        if last_row > MAX_ROWS or last_row * columns > MAX_CELLS:
            raise TableError(
                f"with its cell {(cell[1] + cell[2]).decode()}, a sheet spans over {MAX_ROWS:,} "
                f"rows or {MAX_CELLS:,} cells; delete that cell if it is a stray, or save as CSV"
            )


def _text(cell: Any) -> str:
    value = getattr(cell, "value", cell)  # an error, such as #DIV/0!, has its text there
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()
