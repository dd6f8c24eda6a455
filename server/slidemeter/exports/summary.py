"""`summary.csv` and `index.html`: a row for each input of a batch."""

import csv
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self
from urllib.parse import quote

from slidemeter.assays.findings import Finding
from slidemeter.assays.registry import usable_assays
from slidemeter.assays.statement import statement_of
from slidemeter.errors import InputError, OutputError, UsageError
from slidemeter.files import replace_file, writing_to
from slidemeter.pages import render
from slidemeter.results.folders import (
    INDEX_FILE,
    REPORT_FILE,
    RESULT_FILE,
    SUMMARY_FILE,
    read_record,
)
from slidemeter.results.record import FAILED, Record, number_in
from slidemeter.tables import csv_text, plain_text

FIRST_COLUMNS = ("input", "folder", "assay", "status", "complete", "reason", "scope", "mpp")
LAST_COLUMNS = ("call", "caveats", "notes")
_MAY_BE_STALE = "This is from an earlier run, and an input of this name has failed."
_CLASS_PREFIX = "class_"
_GENERATOR = b'<meta name="generator" content="Slidemeter">'


@dataclass(kw_only=True)
class SummaryRow:
    """One input's line. A failed input has only its name, its assay and the `reason`."""

    input: str
    assay: str
    reason: str | None
    status: str = FAILED
    complete: bool = False
    folder: str | None = None
    scope: str | None = None
    mpp: float | None = None
    heading: str = ""
    main: Sequence[Finding] = ()
    scores: dict[str, object] = field(default_factory=dict)
    call: str | None = None
    caveats: str | None = None
    notes: str | None = None

    @classmethod
    def of(cls, record: Record, folder: Path) -> Self:
        statement = statement_of(record)
        assay, by_caveat = statement.assay, defaultdict(list)
        keys = [each.key for each in (assay.count, *assay.quantities)]
        scores: dict[str, object] = {key: number_in(record.scores, key) for key in keys}
        for each in statement.findings:
            column = f"{_CLASS_PREFIX}{each.of_class}_{each.key}" if each.of_class else each.key
            if each.of_class:
                scores[column] = each.value
            if each.caveat and scores.get(column) is not None:
                by_caveat[each.caveat].append(column)
        notes = [note.text for note in record.notes]
        if standing := record.standing:
            notes.insert(0, standing.text)
            scores = {} if standing.why_not else scores
        return cls(
            input=record.slide.name,
            assay=record.assay,
            reason=record.reason,
            status=record.status,
            complete=record.complete,
            folder=folder.name,
            scope=record.scope,
            mpp=record.slide.mpp,
            heading=f"{assay.title}: {statement.scope}",
            main=statement.main,
            scores=scores,
            call=" ".join([*(each.sentence for each in statement.calls), *statement.bases]),
            caveats="; ".join(f"{text}: {', '.join(own)}" for text, own in by_caveat.items()),
            notes=" ".join(notes),
        )


def has_summary(out: Path) -> bool:
    return _is_ours(out / SUMMARY_FILE)


def has_result_of(out: Path, name: str, assay: str) -> bool:
    for file in out.glob(f"[!.]*/{RESULT_FILE}"):
        with suppress(InputError):
            record = read_record(file.parent)
            if (record.slide.name, record.assay) == (name, assay):
                return True
    return False


def check_summary_place(out: Path) -> None:
    for path in (out / SUMMARY_FILE, out / INDEX_FILE):
        if path.exists() and not _is_ours(path):
            raise OutputError(f"{path} is not Slidemeter's and would be lost; choose another --out")


def write_summary(out: Path, given: Sequence[SummaryRow]) -> None:
    """Write both files: the given rows, then the other results in `out`, then earlier failures."""
    check_summary_place(out)
    listed, earlier = {row.folder for row in given}, []
    with writing_to(out):
        for folder in sorted(out.iterdir()) if out.is_dir() else ():
            if folder.name not in listed and not folder.name.startswith("."):
                with suppress(InputError, UsageError, KeyError, ValueError):
                    earlier.append(SummaryRow.of(read_record(folder), folder))
        tried = {(row.input, row.assay) for row in given}
        failures = [row for row in _earlier_failures(out) if (row.input, row.assay) not in tried]
    rows = [*given, *earlier, *failures]
    failed = {(row.input, row.assay) for row in rows if row.status == FAILED}
    for row in earlier:
        if (row.input, row.assay) in failed:
            row.notes = f"{_MAY_BE_STALE} {row.notes}".strip()

    page = render(
        INDEX_FILE,
        rows=rows,
        link=lambda folder: f"./{quote(folder, errors='replace')}/{REPORT_FILE}",
    )
    used = dict.fromkeys(["count", *(key for row in rows for key in row.scores)])
    of_classes = [key for key in used if key.startswith(_CLASS_PREFIX)]
    scores = [key for key in _score_columns() if key in used and key not in of_classes]
    columns = [*FIRST_COLUMNS, *scores, *LAST_COLUMNS, *of_classes]
    table = csv_text(columns, (row.scores | vars(row) for row in rows))
    # The byte-order mark tells a spreadsheet that the text is UTF-8.
    replace_file(out / SUMMARY_FILE, table.encode("utf-8-sig", "replace"))
    replace_file(out / INDEX_FILE, page.encode(errors="replace"))


def _score_columns() -> list[str]:
    keys = (each.key for assay in usable_assays() for each in assay.quantities)
    return list(dict.fromkeys(["count", *keys]))


def _earlier_failures(out: Path) -> list[SummaryRow]:
    """The failures that the summary lists, which is their only record."""
    if not has_summary(out):
        return []
    with (out / SUMMARY_FILE).open(encoding="utf-8-sig", errors="replace", newline="") as file:
        rows = [row for row in csv.DictReader(file, restval="") if row["status"] == FAILED]
    cells = ((plain_text(row[key]) for key in ("input", "assay", "reason")) for row in rows)
    return [SummaryRow(input=name, assay=assay, reason=cause) for name, assay, cause in cells]


def _is_ours(path: Path) -> bool:
    """Whether Slidemeter wrote the file. A table to which a user added a column is theirs."""
    with suppress(OSError, csv.Error), path.open("rb") as file:
        start = file.readline(2**18) if path.name == SUMMARY_FILE else file.read(1024)
        if path.name == INDEX_FILE:
            return _GENERATOR in start
        header = next(csv.reader([start.decode("utf-8-sig", "replace")]), [])
        fixed = {name for name in header if not name.startswith(_CLASS_PREFIX)}
        known = {*FIRST_COLUMNS, *_score_columns(), *LAST_COLUMNS}
        return tuple(header[: len(FIRST_COLUMNS)]) == FIRST_COLUMNS and fixed <= known
    return False
