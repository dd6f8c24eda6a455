"""Batches: each input gets its result or its cause, and none stops the rest."""

import logging
import unicodedata
from collections import Counter
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from slidemeter.errors import InputError, SlidemeterError
from slidemeter.exports import summary
from slidemeter.exports.summary import SummaryRow
from slidemeter.results.folders import RESULT_FILE
from slidemeter.results.publishing import OutputFolder
from slidemeter.results.result import Result
from slidemeter.slides import slide_name
from slidemeter.tables import printable
from slidemeter_client.errors import on_command_line

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class BatchItem:
    """One slide, or the crops of a case, and its place in the batch."""

    index: int
    paths: Sequence[Path]
    case: str | None
    out: OutputFolder | None

    @property
    def label(self) -> str:
        """The input as the user gave it."""
        return printable(self.case or str(self.paths[0]))


@dataclass(frozen=True)
class ItemOutcome:
    """An input's result, or why it has none. A result that `is_reused` is an earlier run's."""

    item: BatchItem
    result: Result | None = None
    cause: str | None = None
    is_reused: bool = False


Outcomes = Generator[ItemOutcome, None, None]
Score = Callable[[Sequence[Path], str | None, OutputFolder | None], Result]
# Gives each item's outcome, in any order.
Run = Callable[[Sequence[BatchItem]], Outcomes]


def run_batch(
    run: Run, paths: Sequence[Path], case: str | None, out: Path | None, assay: str
) -> Outcomes:
    """Run the inputs. Several get a summary, even if interrupted; one keeps a summary current.

    A summary is the only record of a failure, so one input gets one too if its rerun fails.
    """
    items = _items(paths, case, out)
    summarised = out if out and (len(items) > 1 or summary.has_summary(out)) else None
    if summarised:
        summary.check_summary_place(summarised)
    rows: dict[int, SummaryRow] = {}
    try:
        with closing(run(items)) as outcomes:
            for outcome in outcomes:
                item, result = outcome.item, outcome.result
                if result is None:
                    shown = printable(case or item.paths[0].name)
                    rows[item.index] = SummaryRow(input=shown, assay=assay, reason=outcome.cause)
                    if out and not summarised and summary.has_result_of(out, shown, assay):
                        summarised = out
                elif result.folder:
                    rows[item.index] = SummaryRow.of(result.record, result.folder)
                yield outcome
    finally:
        if summarised and (rows or any(summarised.glob(f"[!.]*/{RESULT_FILE}"))):
            summary.write_summary(summarised, [rows[index] for index in sorted(rows)])


def in_turn(score: Score) -> Run:
    return lambda items: (attempt(score, item) for item in items)


def attempt(score: Score, item: BatchItem) -> ItemOutcome:
    """Score one input. This raises only what is not the input's own fault."""
    try:
        return ItemOutcome(item, score(item.paths, item.case, item.out))
    except InputError as error:
        return ItemOutcome(item, cause=printable(on_command_line(error)))
    except SlidemeterError:
        raise
    except Exception as error:
        _log.exception("A fault in Slidemeter; please report it")
        return ItemOutcome(item, cause=printable(f"an unexpected error: {error!r}"))


def _items(paths: Sequence[Path], case: str | None, out: Path | None) -> list[BatchItem]:
    groups = [list(paths)] if case is not None else [[path] for path in paths]
    names = [case] if case is not None else [slide_name(path) for path in paths]
    uses = Counter(map(_folded, names))
    return [
        BatchItem(
            index, group, case, OutputFolder(out, name, uses[_folded(name)] > 1) if out else None
        )
        for index, (name, group) in enumerate(zip(names, groups, strict=True))
    ]


def _folded(name: str) -> str:
    """A form that is equal for names that some file systems take for the same."""
    return unicodedata.normalize("NFC", name).casefold()
