"""A study's table, column by column. An error names the file, the line and the cause."""

import operator
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from slidemeter.errors import InputError, UsageError
from slidemeter.sheets import Sheet, is_missing, key_of, number_in, read_sheet, shows_decimal_commas
from slidemeter.study.values import Flags, Floats, Indices, listed
from slidemeter.tables import plain_text, printable

_CONDITION = re.compile(r"(.+?)(<=|>=|!=|=|<|>)(.+)")
_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_TOTALS = re.compile(
    r"(grand|overall|column)?(total|sum|mean|average|avg|median)(score|value)?s?"
    r"|stdd?ev|standarddeviation"
)
_FOOT_ROWS = 8
_POINT_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}\.\d{3}")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")


def label_key(label: str) -> str:
    """A name in the form in which it is compared, whatever its letter case and spacing."""
    return " ".join(unicodedata.normalize("NFKC", label).casefold().split())


def factorize(labels: Sequence[str]) -> tuple[list[str], Indices]:
    """The distinct names, sorted so that row order changes nothing, and each one's index."""
    keys = {label: label_key(label) for label in dict.fromkeys(labels)}
    spelt = {key: label for label, key in reversed(keys.items())}
    places = {key: place for place, key in enumerate(sorted(spelt))}
    names = [printable(spelt[key]) for key in places]
    return names, np.array([places[keys[label]] for label in labels], np.intp)


@dataclass(frozen=True)
class StudyTable:
    """The rows of a file, as `read_table` gives them."""

    path: Path
    sheet: Sheet

    @property
    def lines(self) -> list[int]:
        return [line for line, _ in self.sheet.rows]

    def error(self, row: int, cause: str) -> InputError:
        return InputError(f"{self.path}: line {self.sheet.rows[row][0]}: {cause}")

    def has(self, column: str) -> bool:
        with _naming(self.path):
            return self.sheet.find(column) is not None

    def cells(self, column: str) -> list[str]:
        with _naming(self.path):
            if (index := self.sheet.find(column)) is None:
                headings = listed(self.sheet.headings, 30)
                raise InputError(f"it has no column {column}, only {headings}")
        return [cells[index] for _, cells in self.sheet.rows]

    def labels(self, column: str) -> list[str]:
        cells = self.cells(column)
        if "" in cells:
            raise self.error(cells.index(""), f"{column} is empty")
        return [plain_text(cell) for cell in cells]

    def numbers(self, column: str) -> Floats:
        """A column's numbers, with NaN where a cell is missing."""
        cells = self.cells(column)
        pointed = [row for row, cell in enumerate(cells) if "." in cell and not is_missing(cell)]
        may_be_thousands = bool(pointed) and all(
            _POINT_THOUSANDS.fullmatch(cells[row]) for row in pointed
        )
        has_commas = (may_be_thousands or any("," in cell for cell in cells)) and (
            shows_decimal_commas(cell for _, row in self.sheet.rows for cell in row)
        )
        if may_be_thousands and has_commas:
            raise self.error(
                pointed[0],
                f"{column} is '{cells[pointed[0]]}', in a table with decimal commas: a decimal "
                "point, or a thousands separator?",
            )
        with _naming(self.path):
            numbers = [
                np.nan if is_missing(cell) else number_in(cell, column, line, has_commas)
                for line, cell in zip(self.lines, cells, strict=True)
            ]
        return np.array(numbers, float)

    def words(self, column: str, meanings: Mapping[str, int]) -> Floats:
        """Each cell's meaning. A listed word, such as "none", is never taken for a missing cell."""
        known = {_word(word): meaning for word, meaning in meanings.items()}
        cells = self.cells(column)
        for row, cell in enumerate(cells):
            if _word(cell) not in known and not is_missing(cell):
                raise self.error(row, f"{column} is '{cell}', not one of {', '.join(meanings)}")
        return np.array([known.get(_word(cell), np.nan) for cell in cells], float)

    def scores(self, column: str, categories: Sequence[str]) -> Floats:
        """Numbers, or each cell's place among the `categories`."""
        if not categories:
            return self.numbers(column)
        if len({*map(_word, categories)}) < max(len(categories), 2):
            raise UsageError("--categories needs two or more names, each once")
        return self.words(column, {name: place for place, name in enumerate(categories)})

    def where(self, *conditions: str) -> "StudyTable":
        """The rows that meet all `conditions`: `COL=A,B`, `COL!=A,B`, or `COL<X` (<=, >, >=)."""
        table = self
        for condition in conditions:
            table = table.with_rows(table._meets(condition))
            if not table.sheet.rows:
                raise InputError(f"{self.path}: no row has {condition}")
        return table

    def with_rows(self, chosen: Flags) -> "StudyTable":
        rows = [self.sheet.rows[row] for row in np.flatnonzero(chosen)]
        return replace(self, sheet=replace(self.sheet, rows=rows))

    def _meets(self, condition: str) -> Flags:
        if not (parts := _CONDITION.fullmatch(condition)):
            raise UsageError(f"'{condition}' is no condition; write COL=A,B or COL<X")
        column, sign, wanted = map(str.strip, parts.groups())
        cells = self.cells(column)
        if sign not in _ORDERS:
            words, held = [*map(_word, wanted.split(","))], [*map(_word, cells)]
            if absent := sorted({*words} - {*held}):
                raise InputError(f"{self.path}: no row has {column}={absent[0]}")
            return np.array([(word in words) == (sign == "=") for word in held])
        if _ISO_DATE.fullmatch(wanted):
            for row, cell in enumerate(cells):
                if not _ISO_DATE.match(cell):
                    raise self.error(row, f"{column} is '{cell}', not a date such as {wanted}")
            return np.array([_ORDERS[sign](cell[: len(wanted)], wanted) for cell in cells])
        try:
            return np.asarray(_ORDERS[sign](self.numbers(column), float(wanted)))
        except ValueError as error:
            raise UsageError(f"'{condition}' needs a number, or a date as YYYY-MM-DD") from error


def read_table(path: str | os.PathLike[str], *columns: str) -> StudyTable:
    """Read the CSV, TSV or xlsx file at `path`, under its first row that has all `columns`.

    The table's `where("COL=A,B", ...)` keeps some rows, as `--where` does.
    """
    path, keys = Path(path), {*map(key_of, columns)}
    fullest: set[str] = set()

    def is_header(found: set[str]) -> bool:
        nonlocal fullest
        fullest = max(fullest, found & keys, key=len)
        return keys <= found and len(found - {""}) > 1

    with _naming(path):
        try:
            sheet = read_sheet(path, is_header, f"the columns {', '.join(columns)}")
        except InputError as error:
            if fullest and (absent := [c for c in columns if key_of(c) not in fullest]):
                raise InputError(f"its header has no column {', '.join(absent)}") from error
            raise
        if not sheet.rows:
            raise InputError("it has no row under its header")
        firsts = [next(filter(None, cells), "") for _, cells in sheet.rows]
        counts = Counter(map(key_of, firsts))
        for (line, _), first in list(zip(sheet.rows, firsts, strict=True))[-_FOOT_ROWS:]:
            if _TOTALS.fullmatch(key_of(first)) and counts[key_of(first)] == 1:
                name = label_key(first)
                raise InputError(f"line {line}: a row named '{name}' is not a case; remove it")
    return StudyTable(path, sheet)


def _word(cell: str) -> str:
    """A cell in the form in which it is compared. Some programs save 1 as 1.0."""
    return re.sub(r"^(\d+)[.,]0{1,2}$", r"\1", label_key(cell))


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
