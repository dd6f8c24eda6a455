"""Batches: each input gets its result or its cause, and none stops the rest."""

import logging
import unicodedata
from collections import Counter
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from pathlib import Path

from slidemeter.errors import InputError, SlidemeterError
from slidemeter.exports import summary
from slidemeter.pipeline.folders import Destination
from slidemeter.result import Document, Result
from slidemeter.slides import slide_name
from slidemeter.tables import printable

_log = logging.getLogger(__name__)

Score = Callable[[Sequence[Path], str | None, Destination | None], Result]


@dataclass(frozen=True)
class Outcome:
    """`label` is the input as the user gave it. There is a result or a cause."""

    label: str
    result: Result | None = None
    cause: str | None = None


def run_batch(
    score: Score, paths: Sequence[Path], case: str | None, out: Path | None, assay: str
) -> Generator[Outcome, None, None]:
    """Several inputs get a summary, even if the batch is interrupted. One keeps it current."""
    groups = [list(paths)] if case is not None else [[path] for path in paths]
    names = [case] if case is not None else [slide_name(path) for path in paths]
    uses = Counter(map(_folded, names))
    summarised = out if out and (len(groups) > 1 or summary.has_summary(out)) else None
    if summarised:
        summary.check_summary_place(summarised)
    rows: list[Document] = []
    try:
        for name, group in zip(names, groups, strict=True):
            destination = Destination(out, name, uses[_folded(name)] > 1) if out else None
            outcome = _attempt(score, group, case, destination)
            if outcome.result is None:
                shown = printable(case or group[0].name)
                rows.append(summary.failure_row(shown, assay, str(outcome.cause)))
            elif outcome.result.folder:
                rows.append(summary.result_row(outcome.result.document, outcome.result.folder))
            yield outcome
    finally:
        if summarised and rows:
            summary.write_summary(summarised, rows)


def _attempt(
    score: Score, paths: Sequence[Path], case: str | None, destination: Destination | None
) -> Outcome:
    label = printable(case or str(paths[0]))
    try:
        return Outcome(label, score(paths, case, destination))
    except InputError as error:
        return Outcome(label, cause=printable(str(error)))
    except SlidemeterError:
        raise
    except Exception as error:
        _log.exception("A fault in Slidemeter; please report it")
        return Outcome(label, cause=printable(f"an unexpected error: {error!r}"))


def _folded(name: str) -> str:
    """Names that some file systems take for the same."""
    return unicodedata.normalize("NFC", name).casefold()
