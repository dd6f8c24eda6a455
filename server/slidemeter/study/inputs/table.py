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
from typing import Any

import numpy as np

from slidemeter.errors import InputError, UsageError, wrong
from slidemeter.sheets import Sheet, is_missing, key_of, number_in, read_sheet, shows_decimal_commas
from slidemeter.study.inputs.codes import Range, known_range, like_codes
from slidemeter.study.inputs.frames import sheet_of
from slidemeter.study.values import Flags, Floats, Indices, listed
from slidemeter.tables import is_frame, plain_text, printable

_CONDITION = re.compile(r"(.+?)(<=|>=|!=|=|<|>)(.+)")
_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_TOTALS = re.compile(
    r"(grand|overall|column)?(total|sum|mean|average|avg|median)(score|value)?s?"
    r"|stdd?ev|standarddeviation"
)
_PUNCTUATION = r"[\s.,_'\u2019\u2010-\u2015-]+"
_BETWEEN_WORDS = re.compile(rf"(?<=[^\W\d_]){_PUNCTUATION}(?=\w)|(?<=\d){_PUNCTUATION}(?=[^\W\d_])")
_FOOT_ROWS = 8
# What an error calls a table that has no file.
_OF_FRAME = Path("the DataFrame (line 0 is its first row)")
_POINT_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}\.\d{3}")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")


def label_key(label: str) -> str:
    """A name in the form in which it is compared, whatever its letter case and spacing."""
    return " ".join(unicodedata.normalize("NFKC", label).casefold().split())


def name_key(name: str) -> str:
    """A reader's or case's name as it is compared: "Dr. Li" is "dr li", but 1-11 is not 11-1."""
    key = label_key(name).strip(',;:"()\0').rstrip(".")
    return _BETWEEN_WORDS.sub("", key)


def spelling_notes(labels: Sequence[str]) -> list[str]:
    """A note of the names that differ in more than case and spacing, and are taken for one."""
    spellings: dict[str, dict[str, str]] = {}
    for label in dict.fromkeys(labels):
        spellings.setdefault(name_key(label), {}).setdefault(label_key(label), f"'{label}'")
    same = [" and ".join(each.values()) for each in spellings.values() if len(each) > 1]
    text = f"Warning: names that differ only in punctuation are taken for one: {listed(same)}."
    return [printable(text)] if same else []


def likeness_notes(readers: Sequence[str]) -> list[str]:
    """A note of the readers whom only signs that may have a meaning tell apart, such as * or #."""
    alike: dict[tuple[str, ...], list[str]] = {}
    for name in readers:
        key = label_key(name)
        alike.setdefault((key_of(key), *re.findall(r"\d+", key)), []).append(f"'{name}'")
    same = [" and ".join(each) for each in alike.values() if len(each) > 1]
    text = f"Warning: names that differ only in a sign are taken for two readers: {listed(same)}."
    return [text] if same else []


def factorize(labels: Sequence[str]) -> tuple[list[str], Indices]:
    """The distinct names, sorted so that row order changes nothing, and each one's index."""
    keys = {label: name_key(label) for label in dict.fromkeys(labels)}
    spelt = {keys[label]: label for label, _ in reversed(Counter(labels).most_common())}
    places = {key: place for place, key in enumerate(sorted(spelt))}
    names = [printable(spelt[key]) for key in places]
    return names, np.array([places[keys[label]] for label in labels], np.intp)


@dataclass(frozen=True)
class StudyTable:
    """The rows of a table, and what was declared of its values, as `read_table` gives them."""

    path: Path
    sheet: Sheet
    missing: Sequence[str] = ()
    real: Sequence[str] = ()
    range: Range | None = None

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
        cells = self.without_missing(column)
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
        cells = self.without_missing(column)
        for row, cell in enumerate(cells):
            if _word(cell) not in known and not is_missing(cell):
                raise self.error(row, f"{column} is '{cell}', not one of {', '.join(meanings)}")
        return np.array([known.get(_word(cell), np.nan) for cell in cells], float)

    def scores(self, columns: Sequence[str], categories: Sequence[str] = ()) -> Floats:
        """Columns of one score, a row for each: numbers, or places among the `categories`."""
        if not categories:
            return self.measurements(columns, self.range_of(columns))
        if len({*map(_word, categories)}) < max(len(categories), 2):
            raise UsageError("--categories needs two or more names, each once")
        places = {name: place for place, name in enumerate(categories)}
        return np.array([self.words(column, places) for column in columns])

    def range_of(self, columns: Sequence[str]) -> Range:
        return self.range or known_range(columns)

    def measurements(self, columns: Sequence[str], within: Range) -> Floats:
        """Columns' numbers, a row for each. One that seems to be no measurement is an error."""
        values = np.array([self.numbers(column) for column in columns])
        is_outside = (values < within[0]) | (values > within[1])
        for row, place in np.argwhere((is_outside | like_codes(values)).T).tolist():
            column, value = columns[place], f"{values[place, row]:.12g}"
            if _code(value) not in _declared(self.real, column):
                cause = "which looks like a code for a missing value"
                if is_outside[place, row]:
                    cause = f"outside its range of {within[0]:g} to {within[1]:g}"
                remedy = f"correct it, or declare it with --missing={value} or --real={value}"
                raise self.error(row, f"{column} is {value}, {cause}; {remedy}")
        return values

    def missing_notes(self, columns: Sequence[str]) -> list[str]:
        """A note of how many cells in these columns were declared missing."""
        declared = Counter(
            cell
            for column in columns
            for cell, kept in zip(self.cells(column), self.without_missing(column), strict=True)
            if cell != kept
        )
        counts = listed([f"{count} of '{cell}'" for cell, count in sorted(declared.items())])
        return [printable(f"Cells declared missing: {counts}.")] if declared else []

    def without_missing(self, column: str) -> list[str]:
        """A column's cells, with NA for those that are declared missing."""
        codes = _declared(self.missing, column)
        return ["NA" if codes and _code(cell) in codes else cell for cell in self.cells(column)]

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


def read_table(
    path: Any,
    *columns: str,
    missing: Sequence[str | float] = (),
    real: Sequence[str | float] = (),
    range: Sequence[float] = (),
) -> StudyTable:
    """Read the CSV, TSV or xlsx file at `path`, under its first row that has all `columns`.

    `path` may be a DataFrame too. Its named index counts as columns, and NaN as an empty cell.
    A score outside its `range` (lowest, highest), or one like a code for a missing value, is an
    error, unless it is listed in `missing` or `real`, as `999` or for one column as `"COL=999"`.
    The table's `where("COL=A,B", ...)` keeps some rows, as `--where` does.
    """
    if len(range) and not (len(range) == 2 and range[0] < range[1]):
        raise UsageError("--range is the lowest score and the highest, such as 0,100")
    if not (is_frame(path) or isinstance(path, str | os.PathLike)):
        raise wrong("path", "a path or a pandas DataFrame", path)
    frame, path = (path, _OF_FRAME) if is_frame(path) else (None, Path(path))
    keys = {*map(key_of, columns)}
    fullest: set[str] = set()

    def is_header(found: set[str]) -> bool:
        nonlocal fullest
        fullest = max(fullest, found & keys, key=len)
        return keys <= found and len(found - {""}) > 1

    with _naming(path):
        try:
            wanted = f"the columns {', '.join(columns)}"
            sheet = read_sheet(path, is_header, wanted) if frame is None else sheet_of(frame)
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
    within = (range[0], range[1]) if len(range) else None
    table = StudyTable(path, sheet, [*map(str, missing)], [*map(str, real)], within)
    for column in columns if frame is not None else ():
        table.cells(column)
    return table


def _declared(values: Sequence[str], column: str) -> set[str]:
    """Those of the values that hold for a column."""
    parts = (each.rpartition("=") for each in values)
    return {_code(value) for name, _, value in parts if key_of(name) in ("", key_of(column))}


def _code(cell: str) -> str:
    """A cell as it is compared with a declared value, so that 999,0 is 999."""
    try:
        return repr(float(cell.replace(",", ".")))
    except ValueError:
        return label_key(cell)


def _word(cell: str) -> str:
    """A cell in the form in which it is compared. Some programs save 1 as 1.0."""
    return re.sub(r"^(\d+)[.,]0{1,2}$", r"\1", label_key(cell))


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
