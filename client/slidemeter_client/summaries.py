"""The tables beside a run's result folders: `summary.csv`, `regions.csv` and an assay's own.

The server words each result's rows. They are put together here, for the client too.
"""

import csv
import hashlib
import json
import logging
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from slidemeter_client.cohorts import Input
from slidemeter_client.csv_files import csv_text, plain_text
from slidemeter_client.folders import RESULT_FILE, safe_name
from slidemeter_client.sheets import key_of
from slidemeter_client.slide_sheets import first_of

SUMMARY_FILE = "summary.csv"
REGIONS_TABLE = "regions.csv"
# It has each row's cells and the headings that were written, by which the tables are known again.
MEMORY_FILE = ".summary.json"
FAILED = "failed"
CLASS_PREFIX = "class_"
NAMING_COLUMNS = ("input", "folder", "assay")
FIRST_COLUMNS = {
    SUMMARY_FILE: (*NAMING_COLUMNS, "status", "complete", "reason", "scope", "mpp", "count"),
    REGIONS_TABLE: (
        *(*NAMING_COLUMNS, "region", "classification", "status", "reason", "scope", "mpp"),
        *("area_mm2", "count"),
    ),
}
WORDED_COLUMNS = ("call", "caveats", "notes")
# A sheet's further columns come after these.
LAST_COLUMNS = ("analysed_area_mm2", "artefact_percent", "date", "model", "case")
OUTDATED_NOTE = "This is from an earlier run, and an input of this name has failed."
_log = logging.getLogger("slidemeter_client")
Cells = dict[str, Any]


@dataclass(frozen=True)
class Entry:
    """One input's `row` of the summary, and its rows of the other `tables`, by file name.

    `shown` is for the index page. `stamp` is the hash of the `result.json` that gave all this.
    `sheet` names the sheet that gave the further `columns`, and each crop's name and own.
    A result `is_outdated` once an input of its name has failed in a run that did not give it.
    """

    row: Cells
    tables: dict[str, list[Cells]] = field(default_factory=dict)
    shown: Cells = field(default_factory=dict)
    stamp: str = ""
    case: str | None = None
    sheet: str | None = None
    columns: Cells = field(default_factory=dict)
    crops: Sequence[tuple[str, Cells]] = ()
    is_outdated: bool = False

    @classmethod
    def of_failure(cls, name: str, assay: str, cause: str | None) -> Self:
        own = {"input": name, "folder": None, "assay": assay, "status": FAILED}
        return cls(own | {"complete": False, "reason": cause})

    @property
    def subject(self) -> tuple[str, str]:
        return self.row["input"], self.row["assay"]

    def at(self, folder: Path) -> Self:
        return replace(self, row=self.row | {"folder": folder.name}, stamp=_stamp(folder))

    def given_as(self, given: Input, sheet: Path | None) -> Self:
        columns, rows = given.columns, given.rows if given.pooled_as else ()
        # What is written once holds for each crop.
        once = {k: v for k, v in columns.items() if any(row.columns[k] == v for row in rows)}
        crops = [(row.slide.name, {**row.columns, **once}) for row in rows]
        case, name = given.first.case, sheet.name if sheet else None
        return replace(self, case=case, sheet=name, columns=columns, crops=crops)

    def given_like(self, other: "Entry | None") -> Self:
        if not other or other.subject != self.subject:
            return self
        return replace(
            self, case=other.case, sheet=other.sheet, columns=other.columns, crops=other.crops
        )


class Summary:
    """The tables of one output folder. `scores` are the columns that any assay may have."""

    def __init__(self, out: Path, scores: Collection[str] = ()) -> None:
        self._out, self._scores = out, scores
        self._headings: dict[str, list[str]] = {}
        self._earlier: list[Entry] = []
        with suppress(OSError, ValueError, KeyError, TypeError):
            stored = json.loads((out / MEMORY_FILE).read_bytes())
            self._earlier = [Entry(**each) for each in stored["entries"]]
            self._headings = stored["headings"]

    def has(self, name: str) -> bool:
        """Whether Slidemeter wrote that table. One to which a user added a column is theirs."""
        with suppress(OSError, csv.Error), (self._out / name).open("rb") as file:
            header = next(csv.reader([file.readline(2**18).decode("utf-8-sig", "replace")]), [])
            known = {*FIRST_COLUMNS.get(name, ()), *WORDED_COLUMNS, *LAST_COLUMNS, *self._scores}
            known.update(self._headings.get(name, ()))
            rest = (each for each in map(plain_text, header) if each not in known)
            is_named = tuple(header[: len(NAMING_COLUMNS)]) == NAMING_COLUMNS
            return is_named and all(each.startswith(CLASS_PREFIX) for each in rest)
        return False

    def is_users(self, name: str) -> bool:
        return (self._out / name).exists() and not self.has(name)

    def entries(
        self, new: Sequence[Entry], read: Callable[[Path], Entry | None], is_whole: bool
    ) -> list[Entry]:
        """The `new` ones, then the folder's other results, then earlier failures.

        `read` gives the entry of a result that has changed, or was never listed. If the new ones
        are the whole of their sheet, that sheet no longer says anything of the others.
        """
        known = {(each.row["folder"], each.subject): each for each in self._earlier}
        tried = {each.subject for each in new}
        failures = [each for each in self._failures() if each.subject not in tried]
        others = list(self._other_results(new, failures, read))
        scored = {each.subject for each in new if each.row["folder"]}
        if namesakes := [each.row["folder"] for each in others if each.subject in scored]:
            text = "%s also lists earlier results of the same names. If outdated, delete them: %s"
            _log.warning(text, SUMMARY_FILE, first_of([*map(repr, namesakes)], ", "))
        rewritten = {each.sheet for each in new if each.sheet and is_whole}

        def remembered(entry: Entry) -> Entry:
            entry = entry.given_like(known.get((entry.row["folder"], entry.subject)))
            return entry.given_like(Entry(entry.row)) if entry.sheet in rewritten else entry

        new = [each if each.sheet or each.case else remembered(each) for each in new]
        return [*new, *map(remembered, [*others, *failures])]

    def files(self, entries: Sequence[Entry]) -> Iterator[tuple[str, bytes]]:
        """Each file's name and content, in the order in which to write them."""
        tables = tables_of(entries, self._headings)
        for name in [name for name in tables if self.is_users(name)]:
            _log.warning("%r is not Slidemeter's, so it is left as it is", str(self._out / name))
            del tables[name]
        headings = self._headings | {
            name: list(dict.fromkeys([*self._headings.get(name, ()), *columns]))
            for name, (columns, _) in tables.items()
        }
        stored = {"headings": headings, "entries": [vars(each) for each in entries]}
        yield MEMORY_FILE, json.dumps(stored).encode()
        for name, table in tables.items():
            # The byte-order mark tells a spreadsheet that the text is UTF-8.
            yield name, csv_text(*table).encode("utf-8-sig", "replace")

    def _other_results(
        self, new: Sequence[Entry], failures: Sequence[Entry], read: Callable[[Path], Entry | None]
    ) -> Iterator[Entry]:
        """The folder's results that are not `new`. One never seen may predate the `failures`."""
        listed = {each.row["folder"] for each in new}
        by_folder = {each.row["folder"]: each for each in self._earlier}
        failed_now = {each.subject for each in new if each.row["status"] == FAILED}
        failed_ever = failed_now | {each.subject for each in failures}
        for folder in sorted(file.parent for file in self._out.glob(f"[!.]*/{RESULT_FILE}")):
            if folder.name in listed:
                continue
            if (entry := by_folder.get(folder.name)) and entry.stamp == _stamp(folder):
                yield replace(entry, is_outdated=entry.is_outdated or entry.subject in failed_now)
            elif entry := read(folder):
                yield replace(entry, is_outdated=entry.subject in failed_ever)

    def _failures(self) -> Iterator[Entry]:
        if self.has(SUMMARY_FILE):
            path = self._out / SUMMARY_FILE
            with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
                for row in csv.DictReader(file, restval=""):
                    if row.get("status") == FAILED:
                        cells = (row.get(key, "") for key in ("input", "assay", "reason"))
                        yield Entry.of_failure(*map(plain_text, cells))


def tables_of(
    entries: Sequence[Entry], names: Collection[str] = ()
) -> dict[str, tuple[list[str], list[Cells]]]:
    """Each table's columns and rows. Those in `names` are there even without a row."""
    rows: dict[str, list[tuple[Cells, Cells]]] = {name: [] for name in (*FIRST_COLUMNS, *names)}
    for entry in entries:
        own = entry.row | {"case": entry.case or entry.row.get("case")}
        if entry.is_outdated:
            own["notes"] = f"{OUTDATED_NOTE} {own['notes']}".strip()
        rows[SUMMARY_FILE].append((own, entry.columns))
        shared = {key: own.get(key) for key in (*NAMING_COLUMNS, "date", "model", "case")}
        crops = defaultdict[str, deque[Cells]](deque)
        for crop, cells in entry.crops:
            crops[crop].append(cells)
        for name, table in entry.tables.items():
            # Only the summary has a place for the note.
            for row in () if entry.is_outdated else table:
                written = crops[row["region"]] if name == REGIONS_TABLE else None
                given = written.popleft() if written else entry.columns
                rows.setdefault(name, []).append((shared | row, given))
    return {name: _laid_out(name, own) for name, own in rows.items() if name == safe_name(name)}


def _laid_out(name: str, rows: Sequence[tuple[Cells, Cells]]) -> tuple[list[str], list[Cells]]:
    """A sheet's column that has the name of one of the table's own gets `sheet_` before it."""
    first = FIRST_COLUMNS.get(name, NAMING_COLUMNS)
    used = dict.fromkeys(key for own, _ in rows for key in own)
    worded = [key for key in WORDED_COLUMNS if key in used or name == SUMMARY_FILE]
    last = [key for key in LAST_COLUMNS if key in used or name in FIRST_COLUMNS]
    of_classes = [key for key in used if key.startswith(CLASS_PREFIX)]
    scores = [key for key in used if key not in {*first, *worded, *of_classes, *last}]
    columns = [*first, *scores, *worded, *of_classes, *last]
    taken, renamed = {*map(key_of, columns)}, {}
    given = dict.fromkeys(heading for _, cells in rows for heading in cells)
    for heading in given:
        renamed[heading] = heading
        while key_of(new := renamed[heading]) in taken or (new != heading and new in given):
            renamed[heading] = f"sheet_{new}"
    merged = [own | {renamed[k]: cell for k, cell in cells.items()} for own, cells in rows]
    return [*columns, *renamed.values()], merged


def _stamp(folder: Path) -> str:
    with suppress(OSError):
        return hashlib.sha256((folder / RESULT_FILE).read_bytes()).hexdigest()
    return ""
