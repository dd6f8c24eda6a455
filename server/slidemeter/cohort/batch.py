"""Batches: each input gets its result or its cause, and none stops the rest."""

import logging
import unicodedata
from collections import Counter
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from slidemeter.errors import InputError, SlidemeterError
from slidemeter.exports import summary
from slidemeter.pipeline.settings import Settings
from slidemeter.results.folders import RESULT_FILE
from slidemeter.results.publishing import OutputFolder
from slidemeter.results.result import Result
from slidemeter.slides import slide_name
from slidemeter.tables import printable
from slidemeter_client.cohorts import Input
from slidemeter_client.errors import on_command_line
from slidemeter_client.summaries import Entry

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class BatchItem:
    """One slide, or the crops of a case, and its place in the batch.

    `changes` are its own settings, such as its regions. `sheet` is where it was `given`, if in one.
    """

    index: int
    given: Input
    out: OutputFolder | None
    changes: Mapping[str, Any] = field(default_factory=dict)
    sheet: Path | None = None

    @property
    def paths(self) -> list[Path]:
        return self.given.paths

    @property
    def case(self) -> str | None:
        return self.given.pooled_as

    @property
    def assay(self) -> str:
        return str(self.given.first.assay)

    def settings_from(self, shared: Settings) -> Settings:
        return replace(shared, **self.changes) if self.changes else shared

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

    @cached_property
    def entry(self) -> Entry:
        """Its rows of the tables."""
        item, result = self.item, self.result
        if result and result.folder:
            entry = summary.entry_of(result.record, result.folder)
        else:
            name = printable(item.case or item.paths[0].name)
            entry = Entry.of_failure(name, item.assay, self.cause)
        return entry.given_as(item.given, item.sheet)


Outcomes = Generator[ItemOutcome, None, None]
Score = Callable[[Sequence[Path], str | None, OutputFolder | None], Result]
# Gives each item's outcome, in any order.
Run = Callable[[Sequence[BatchItem]], Outcomes]


def run_items(run: Run, items: Sequence[BatchItem]) -> Outcomes:
    """Run the items, and keep the tables of their folder current, even if interrupted.

    A single input that fails starts no tables in a folder that has no results.
    """
    out = items[0].out.parent if items[0].out else None
    is_batch = len(items) > 1 or bool(items[0].sheet)
    if out and is_batch:
        summary.check_summary_place(out)
    entries: dict[int, Entry] = {}
    try:
        with closing(run(items)) as outcomes:
            for outcome in outcomes:
                if out:
                    entries[outcome.item.index] = outcome.entry
                yield outcome
    finally:
        has_results = out and any(out.glob(f"[!.]*/{RESULT_FILE}"))
        if out and (has_results or (entries and (is_batch or summary.has_summary(out)))):
            new = [entries[index] for index in sorted(entries)]
            summary.write_summary(out, new, is_whole=len(new) == len(items))


def by_assay(
    settings: Mapping[str, Settings], running: Callable[[Settings], AbstractContextManager[Run]]
) -> Run:
    """One assay after the other, so that only one's models are loaded."""

    def run(items: Sequence[BatchItem]) -> Outcomes:
        for assay, own in settings.items():
            with running(own) as run_own:
                yield from run_own([item for item in items if item.assay == assay])

    return run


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


def items_of(
    inputs: Sequence[Input], out: Path | None, sheet: Path | None = None
) -> list[BatchItem]:
    names = [each.pooled_as or slide_name(each.first.slide) for each in inputs]
    keys = [(_folded(name), each.first.assay) for name, each in zip(names, inputs, strict=True)]
    uses = Counter(keys)
    named = zip(names, keys, strict=True)
    folders = [OutputFolder(out, name, uses[key] > 1) if out else None for name, key in named]
    return [BatchItem(n, given, folders[n], sheet=sheet) for n, given in enumerate(inputs)]


def _folded(name: str) -> str:
    """A form that is equal for names that some file systems take for the same."""
    return unicodedata.normalize("NFC", name).casefold()
