"""A sheet of slides: each row names a file, and may give its case, regions, scale and assay."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import pairwise
from pathlib import Path

from slidemeter_client.companions import IMAGE_SUFFIXES
from slidemeter_client.csv_files import plain_text
from slidemeter_client.errors import TableError
from slidemeter_client.sheets import is_missing, key_of, number_in, read_sheet

SLIDE_HEADINGS = ("slide", "image", "file", "filename", "path")
REGION_SUFFIXES = frozenset([".geojson", ".json", ".xml", ".gz", ".zip", ".sqlite"])
MOST_FAULTS_LISTED = 20
Suffixes = frozenset[str]
_UNITS = ("", " µm", " um", " µm/px", " um/px", " µm/pixel", " um/pixel")
# By each column's own name, the headings that it may have, in the order in which they are tried.
HEADINGS = {
    "slide": SLIDE_HEADINGS,
    "case": ("case", "case id", "case name", "case no"),
    "roi": ("roi", "regions", "roi file", "region file", "regions file"),
    "mpp": [name + unit for name in ("mpp", "scale", "pixel size") for unit in _UNITS],
    "assay": ("assay",),
}
_PUNCTUATION = re.compile(r"[\s\0.,_'\u2019\u2010-\u2015-]")
_UNIT_OF_SCALE = re.compile(r"\s*[µμu]m(\s*/\s*(px|pixel))?$")


@dataclass(frozen=True)
class SlideRow:
    """One slide and what is known of it. `line` is 0 if no sheet gave it.

    `columns` has the further cells as they were written, by their headings.
    """

    slide: Path
    case: str | None = None
    roi: Path | None = None
    mpp: float | None = None
    assay: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    line: int = 0

    def cell(self, heading: str) -> str | None:
        """A further cell, whatever its heading's case and spacing. None without such a column."""
        own = (cell for name, cell in self.columns.items() if key_of(name) == key_of(heading))
        return self.columns.get(heading, next(own, None))


class Faults:
    """What is wrong with a cohort's rows, gathered so that one run names it all."""

    def __init__(self, sheet: Path | None) -> None:
        self._sheet = sheet
        self._places: dict[str, list[tuple[int, str]]] = defaultdict(list)

    def add(self, row: SlideRow, cause: object) -> None:
        self._places[str(cause)].append((row.line, str(row.line or row.slide)))

    def check(self) -> None:
        """Raises `TableError` if there is any."""
        faults = []
        for cause, own in sorted(self._places.items(), key=lambda each: min(each[1])):
            places = [place for _, place in sorted({*own})]
            lines = f"line{'s' * (len(places) > 1)} " if self._sheet else ""
            faults.append(f"{lines}{first_of(places, ', ')}: {cause}")
        if faults:
            sheet = f"{self._sheet}: " if self._sheet else ""
            raise TableError(f"{sheet}{first_of(faults, '. ')}. No slide was processed")


def read_rows(path: Path, faults: Faults) -> list[SlideRow]:
    """The rows whose files are there. What is wrong with the others is added to `faults`."""
    slide_keys = {*map(key_of, SLIDE_HEADINGS)}
    try:
        sheet = read_sheet(path, lambda keys: bool(keys & slide_keys), "a column named slide")
        own = {name: sheet.find(*headings) for name, headings in HEADINGS.items()}
        further = {h: i for i, h in enumerate(sheet.headings) if h and i not in own.values()}
        for heading in further:
            sheet.find(heading)  # which refuses two of one name
        if not sheet.rows:
            raise TableError("it has no row under its header")
    except TableError as error:
        raise TableError(f"{path}: {error}") from error

    rows, locate = [], partial(_located, path.parent, cache(files_by_name))
    for line, written in sheet.rows:
        cells = [plain_text(cell) for cell in written]
        given = {n: cells[i] for n, i in own.items() if i is not None and not is_missing(cells[i])}
        try:
            if "slide" not in given:
                raise TableError("it names no slide")
            row = SlideRow(
                slide=locate("slide", given["slide"], IMAGE_SUFFIXES),
                case=given.get("case"),
                roi=locate("roi", given["roi"], REGION_SUFFIXES) if "roi" in given else None,
                mpp=_scale(given["mpp"]) if "mpp" in given else None,
                assay=given["assay"].lower() if "assay" in given else None,
                columns={heading: cells[index] for heading, index in further.items()},
                line=line,
            )
        except TableError as error:
            faults.add(SlideRow(path, line=line), error)
        else:
            rows.append(row)
    others = misspelt(row.case for row in rows if row.case)
    for row in rows:
        if other := others.get(row.case or ""):
            faults.add(row, f"case '{row.case}' is nearly '{other}'; spell one case alike")
    if (case := own["case"]) is not None:
        _check_filled_down(rows, {line for line, cells in sheet.rows if not cells[case]}, faults)
    return rows


def cell_of_case(cells: Iterable[str]) -> str:
    """A case's cell, from its rows. It may be written once; those that differ are listed."""
    return "; ".join(dict.fromkeys(filter(None, cells)))


def folded(name: str) -> str:
    """A name in the form in which it is compared, whatever its letter case and spacing."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def misspelt(names: Iterable[str]) -> dict[str, str]:
    """Each name that differs from an earlier one only in punctuation, with that one."""
    first: dict[tuple[str, ...], str] = {}
    found = {}
    for name in dict.fromkeys(names):
        key = folded(name)
        other = first.setdefault((_PUNCTUATION.sub("", key), *re.findall(r"\d+", key)), name)
        if folded(other) != key:
            found[name] = other
    return found


def files_by_name(folder: Path, suffixes: Suffixes) -> dict[str, list[Path]]:
    """A folder's files with such endings, by their folded names, with and without those."""
    found = defaultdict(list)
    for path in sorted(folder.glob("[!.]*")):
        name = Path(folded(path.name))
        while name.suffix in suffixes:
            found[name.name].append(path)
            if (name := Path(name.stem)).suffix not in suffixes:
                found[name.name].append(path)
    return found


def _located(
    base: Path,
    listing: Callable[[Path, Suffixes], dict[str, list[Path]]],
    column: str,
    cell: str,
    suffixes: Suffixes,
) -> Path:
    """The file that a cell names. Its letter case need not match, and its ending may lack."""
    path = base / os.path.expanduser(cell.strip('"').replace("\\", "/"))
    for exact in (base / cell, path):
        if os.path.exists(exact):
            return exact
    alike = listing(path.parent, suffixes).get(folded(path.name), []) if "\0" not in cell else []
    if len(alike) > 1:
        raise TableError(f"{column} '{cell}' may be {alike[0].name} or {alike[1].name}")
    if not alike:
        remedy = "; if that column holds no paths, rename it" * (
            column == "roi" and not path.suffix
        )
        raise TableError(f"there is no {column} file {path}{remedy}")
    return alike[0]


def _scale(cell: str) -> float:
    try:
        return number_in(_UNIT_OF_SCALE.sub("", cell), "mpp", 0, has_decimal_commas=True)
    except TableError:
        raise TableError(f"mpp is '{cell}', and not µm per pixel, such as 0.25") from None


def _check_filled_down(rows: Sequence[SlideRow], empty: set[int], faults: Faults) -> None:
    """Refuse a sheet that seems to name each case on only its first row, as it would lose crops."""
    cases = [(folded(row.case), row.assay) for row in rows if row.case]
    for above, row in pairwise(rows) if len({*cases}) == len(cases) else ():
        may_be_crop = row.line in empty and not (row.roi or above.roi)
        if may_be_crop and above.case and row.assay in (None, above.assay):
            faults.add(
                row, "case is empty; write it on each of its rows, or - for a slide with none"
            )


def first_of(texts: Sequence[str], between: str) -> str:
    rest = len(texts) - MOST_FAULTS_LISTED
    return between.join(texts[:MOST_FAULTS_LISTED]) + (f", and {rest:,} more" if rest > 0 else "")
