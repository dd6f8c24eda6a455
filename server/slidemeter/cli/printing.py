"""Results on standard output. Progress and failures on standard error."""

import json
import sys
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

from tqdm import tqdm

from slidemeter.assays.statement import Statement, statement_of
from slidemeter.cohort import BatchItem, Outcomes, Run, Score
from slidemeter.pipeline.scorer import Scorer
from slidemeter.results.folders import INDEX_FILE, REPORT_FILE
from slidemeter.results.notes import UNMARKED
from slidemeter.results.publishing import OutputFolder
from slidemeter.results.result import Result
from slidemeter.tables import number, printable, terminal_table

_LOGGED_PROGRESS_EVERY_S = 10.0
# What to do on the command line about a note, by its code.
_ADVICE = {
    UNMARKED: " To mark it, outline it in QuPath, export the annotations as GeoJSON and give that "
    "file to --roi; or give crops of it with --case."
}


def with_progress_bar(scorer: Scorer) -> Score:
    def score(paths: Sequence[Path], case: str | None, out: OutputFolder | None) -> Result:
        quiet_s = 0.1 if sys.stderr.isatty() else _LOGGED_PROGRESS_EVERY_S
        name = printable(case or paths[0].name)
        with tqdm(desc=name, unit="tile", leave=False, delay=quiet_s, mininterval=quiet_s) as bar:

            def progress(done: int, total: int) -> None:
                bar.total = total
                bar.update(done - bar.n)

            return scorer.score(paths, case, out, progress)

    return score


def counted(run: Run) -> Run:
    """Tells how many inputs are done: as a bar on a terminal, and now and then in a log."""

    def run_counted(items: Sequence[BatchItem]) -> Outcomes:
        told, bar = time.monotonic(), tqdm(None, "Inputs", len(items), leave=False, disable=None)
        with bar, closing(run(items)) as outcomes:
            for done, outcome in enumerate(outcomes, 1):
                bar.update()
                if bar.disable and time.monotonic() - told >= _LOGGED_PROGRESS_EVERY_S:
                    tell(f"{done:,} of {len(items):,} inputs are done.")
                    told = time.monotonic()
                yield outcome

    return run_counted


def tell(message: str) -> None:
    """Print on standard error, above any progress bar."""
    if sys.stderr.isatty():
        tqdm.write(printable(message), sys.stderr)
    else:
        print(printable(message), file=sys.stderr)


def print_outcomes(outcomes: Outcomes, out: Path | None, is_batch: bool, as_json: bool) -> int:
    """Print each result as it comes, or a batch's as a table. Returns the exit status."""
    status, reused, tables = 0, 0, defaultdict[str, _BatchTable](_BatchTable)
    with closing(outcomes):
        for outcome in outcomes:
            result = outcome.result
            if fault := result.record.shortfall if result else outcome.cause:
                tell(f"{outcome.item.label}: {fault}")
                status = 1
            if result is None:
                continue
            reused += outcome.is_reused
            if as_json:
                folder = result.folder and str(result.folder)
                print(json.dumps(result.document | {"folder": folder}), flush=True)
            elif not is_batch:
                print("\n".join(in_full(result)))
            elif result.record.is_scored:
                tables[result.record.assay].add(outcome.item, statement_of(result.record))
    if reused:
        tell(f"Unchanged since they were scored, and skipped: {reused:,}. --force scores again.")
    if tables:
        print("\n\n".join("\n".join(table.lines()) for table in tables.values()))
    if is_batch and out and not as_json:
        print(printable(f"Summary and reports: {out / INDEX_FILE}"))
    return status


class _BatchTable:
    """A row for each scored input of one assay. A remark that several share is printed once."""

    def __init__(self) -> None:
        self._rows: dict[int, list[str]] = {}
        self._headings: list[str] = []
        self._titles: dict[str, None] = {}
        self._remarks: dict[str, list[str]] = defaultdict(list)

    def add(self, item: BatchItem, statement: Statement) -> None:
        main = statement.main_of(statement.record)
        self._rows[item.index] = [item.label, *(each.text for each in main)]
        self._headings = ["Input", *statement.part_headings]
        self._titles[f"{statement.assay.title}: {statement.scope}"] = None
        for remark in _remarks(statement):
            self._remarks[remark].append(item.label)

    def lines(self) -> Iterator[str]:
        rows = [self._rows[index] for index in sorted(self._rows)]
        yield f"{'; '.join(self._titles)}\n\n{terminal_table([self._headings, *rows])}\n"
        for remark, labels in self._remarks.items():
            yield remark if len(labels) == len(rows) else f"{', '.join(labels)}: {remark}"


def in_full(result: Result) -> Iterator[str]:
    if result.record.is_scored:
        statement = statement_of(result.record)
        yield f"{result.record.slide.name}: {statement.scope}\n"
        values = [[each.caption, each.text] for each in statement.values if not each.of_class]
        tables = [values, statement.class_table(), _parts_table(statement)]
        yield from (terminal_table(rows) + "\n" for rows in tables if rows)
        yield from _remarks(statement)
    if result.folder:
        yield printable(f"Report: {result.folder / REPORT_FILE}")


def _parts_table(statement: Statement) -> list[list[str]]:
    headings = statement.part_headings
    rows = [
        [part.name, *([each.text for each in part.findings] or [number(None)] * len(headings))]
        for part in statement.parts
    ]
    return [["Region", *headings], *rows] if rows else []


def _remarks(statement: Statement) -> Iterator[str]:
    yield from (printable(each.sentence) for each in statement.calls)
    yield from statement.bases
    yield from (note.text + _ADVICE.get(note.code, "") for note in statement.record.notes)
    yield statement.record.limits
