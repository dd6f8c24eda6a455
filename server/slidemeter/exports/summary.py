"""What a run keeps beside its folders: each result's rows of the tables, and `index.html`."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from slidemeter.assays.assay import Assay
from slidemeter.assays.findings import Finding, measured
from slidemeter.assays.registry import usable_assays
from slidemeter.assays.statement import statement_of
from slidemeter.errors import InputError, OutputError, UsageError
from slidemeter.exports.region_areas import areas_of_parts
from slidemeter.files import locked, staging_in, sync
from slidemeter.pages import render
from slidemeter.results.folders import INDEX_FILE, REPORT_FILE, read_record
from slidemeter.results.record import Record, Score, number_in
from slidemeter_client.summaries import (
    CLASS_PREFIX,
    REGIONS_TABLE,
    SUMMARY_FILE,
    Cells,
    Entry,
    Summary,
    tables_of,
)

HASH_DIGITS = 12
_GENERATOR = b'<meta name="generator" content="Slidemeter">'
_log = logging.getLogger(__name__)


def entry_of(record: Record, folder: Path) -> Entry:
    """A result's rows. One that does not stand has no scores in them."""
    statement = statement_of(record)
    assay, scores = statement.assay, _scores(statement.assay, record.scores)
    scores |= {_column(each): each.value for each in statement.findings if each.of_class}
    notes, stands = [note.text for note in record.notes], True
    if standing := record.standing:
        notes.insert(0, standing.text)
        stands = not standing.why_not
    models = (f"{each.name} {each.sha256[:HASH_DIGITS]}" for each in record.provenance.models)
    row = {
        "input": record.slide.name,
        "assay": record.assay,
        "status": record.status,
        "complete": record.complete,
        "reason": record.reason,
        "scope": record.scope,
        "mpp": record.slide.mpp,
        **(scores if stands else {}),
        "call": " ".join([*(each.sentence for each in statement.calls), *statement.bases]),
        "caveats": _caveats(statement.findings, scores),
        "notes": " ".join(notes),
        "analysed_area_mm2": record.quality.analysed_area_mm2,
        "artefact_percent": record.quality.artefact_percent,
        "date": record.provenance.created,
        "model": ", ".join(models),
        "case": record.slide.name if record.is_case else None,
    }
    tables = {name: list(rows(record)) for name, rows in assay.tables.items()}
    tables[REGIONS_TABLE] = list(_part_rows(assay, record, folder, scores))
    shown = {"heading": f"{assay.title}: {statement.scope}"}
    if main := statement.main:
        shown |= {"score": main[0].text, "caption": main[0].caption, "count": main[-1].text}
    return Entry(row, {k: v for k, v in tables.items() if v and stands}, shown).at(folder)


def has_summary(out: Path) -> bool:
    return _summary_in(out).has(SUMMARY_FILE)


def check_summary_place(out: Path) -> None:
    for name in (SUMMARY_FILE, INDEX_FILE):
        if _summary_in(out).is_users(name) if name == SUMMARY_FILE else _has_users_page(out):
            raise OutputError(
                f"{out / name} is not Slidemeter's and would be lost; choose another --out"
            )


def write_summary(out: Path, new: Sequence[Entry], is_whole: bool) -> None:
    """Write the tables and the page. `is_whole` says that the run has come to its end."""
    with staging_in(out) as staging, locked(out):
        summary = _summary_in(out)
        entries = summary.entries(new, _read_entry, is_whole)
        files = dict(summary.files(entries))
        if _has_users_page(out):
            _log.warning("%r is not Slidemeter's, so it is left as it is", str(out / INDEX_FILE))
        else:
            files[INDEX_FILE] = _page(entries).encode(errors="replace")
        for name, content in files.items():
            (staged := staging.folder / name).write_bytes(content)
            sync(staged)
            staged.replace(out / name)
        sync(out)


def _scores(assay: Assay, scores: Mapping[str, Score]) -> Cells:
    return {each.key: number_in(scores, each.key) for each in (assay.count, *assay.quantities)}


def _column(finding: Finding) -> str:
    return f"{CLASS_PREFIX}{finding.of_class}_{finding.key}" if finding.of_class else finding.key


def _caveats(findings: Sequence[Finding], scores: Cells) -> str:
    by_caveat = defaultdict(list)
    for each in findings:
        if each.caveat and scores.get(_column(each)) is not None:
            by_caveat[each.caveat].append(_column(each))
    return "; ".join(f"{text}: {', '.join(own)}" for text, own in by_caveat.items())


def _part_rows(assay: Assay, record: Record, folder: Path, pooled: Cells) -> Iterator[Cells]:
    """A row for each region or crop, with those scores by class that the `pooled` ones have."""
    for part, areas in zip(record.regions, areas_of_parts(record, folder), strict=True):
        by_class = (
            (f"{CLASS_PREFIX}{name}_{key}", value)
            for table in part.scores.values()
            if isinstance(table, dict)
            for name, own in table.items()
            if isinstance(own, dict)
            for key, value in own.items()
        )
        scores = _scores(assay, part.scores) | {k: v for k, v in by_class if k in pooled}
        yield {
            "region": part.name,
            "classification": part.classification,
            "status": part.status,
            "reason": part.reason,
            "scope": record.scope,
            "area_mm2": part.area_mm2,
            **({} if part.reason else scores),
            "caveats": _caveats(measured(assay.quantities, part.scores), scores),
            **areas._asdict(),
        }


def _read_entry(folder: Path) -> Entry | None:
    with suppress(InputError, UsageError, KeyError, ValueError):
        return entry_of(read_record(folder), folder)
    return None


def _summary_in(out: Path) -> Summary:
    return Summary(out, [each.key for assay in usable_assays() for each in assay.quantities])


def _page(entries: Sequence[Entry]) -> str:
    tables = tables_of(entries)
    return render(
        INDEX_FILE,
        rows=zip(tables[SUMMARY_FILE][1], (each.shown for each in entries), strict=True),
        tables=[name for name, (_, rows) in tables.items() if rows],
        link=lambda folder: f"./{quote(folder, errors='replace')}/{REPORT_FILE}",
    )


def _has_users_page(out: Path) -> bool:
    with suppress(OSError), (out / INDEX_FILE).open("rb") as file:
        return _GENERATOR not in file.read(1024)
    return (out / INDEX_FILE).exists()
