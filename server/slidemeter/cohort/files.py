"""A batch of files that need no model, and are taken in turn."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from slidemeter.cohort.batch import BatchItem, Outcomes, Score, attempt, items_of, run_items
from slidemeter.cohort.shield import Shield
from slidemeter_client.cohorts import Input
from slidemeter_client.slide_sheets import SlideRow


@dataclass(frozen=True)
class _InTurn:
    score: Score
    gpu_declined: None = None
    arithmetic: None = None

    def run(self, items: Sequence[BatchItem]) -> Outcomes:
        return (attempt(self.score, item) for item in items)


def _started(score: Score) -> AbstractContextManager[_InTurn]:
    return nullcontext(_InTurn(score))


def run_files(
    score: Score,
    paths: Sequence[Path],
    case: str | None,
    out: Path | None,
    assay: str,
    is_shielded: bool,
) -> Outcomes:
    """Score each of the files, or all of them as the named case."""
    rows = [SlideRow(path, case, assay=assay) for path in paths]
    inputs = [Input(tuple(rows))] if case is not None else [Input((row,)) for row in rows]
    with Shield() as shield:
        here = nullcontext(_InTurn(score).run)
        with shield.running(partial(_started, score)) if is_shielded else here as run:
            yield from run_items(run, items_of(inputs, out))
