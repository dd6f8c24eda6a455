"""A cluster's worker: one process that keeps its models loaded, and scores what it is sent."""

import faulthandler
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from slidemeter.assays.registry import ASSAYS
from slidemeter.cohort.batch import BatchItem, Score
from slidemeter.cohort.machine import Machine
from slidemeter.cohort.recipe import Recipe
from slidemeter.errors import DeviceError, RunnerError, UsageError
from slidemeter.inference.manifest import REPOSITORY
from slidemeter.pipeline.scorer import Scorer
from slidemeter.pipeline.settings import Settings
from slidemeter.results.publishing import OutputFolder
from slidemeter_client.cohorts import Input

Stamp = list[tuple[int, int] | None]


@dataclass(frozen=True)
class Brief:
    """What every worker is told. New results go to `scratch`, for the caller to publish."""

    settings: Settings
    recipe: Recipe
    force: bool
    scratch: Path
    stall_s: float
    on_gpus: bool = False


class Answer(NamedTuple):
    """A result's folder, or why there is none."""

    folder: Path | None
    cause: str | None = None
    is_reused: bool = False


class UnsharedInputError(RunnerError):
    """A node sees another file than the caller, or none."""


class Worker:
    """Scores on one node. A `SlidemeterError` other than the above rules out that node."""

    def __init__(self, brief: Brief, threads: int) -> None:
        self._brief, self._began = brief, time.monotonic()
        models = tuple(REPOSITORY / folder for folder in brief.settings.models)
        self._settings = replace(brief.settings, models=models, threads=threads)
        self._machine: Machine | None = None

    def ready(self) -> str:
        """Load the models. Returns their precision and device, in words."""
        if not self._machine:
            if not self._brief.scratch.is_dir():
                raise UsageError("it does not share --out, which needs one path on every node")
            with self._watchdog():
                machine = Machine(self._settings, self._brief.force, self._watched)
            if parts := [k for k, own in machine.recipe.items() if own != self._brief.recipe[k]]:
                raise UsageError(f"it differs from this machine in its {' and '.join(parts)}")
            if self._brief.on_gpus and not machine.has_gpu:
                raise DeviceError(machine.gpu_declined or "it finds no GPU")
            self._machine = machine
        return self._machine.arithmetic

    def score(self, item: BatchItem, stamp: Stamp, try_name: str) -> Answer:
        assert self._machine
        with self._watchdog():
            if stamp_of(item) != stamp:
                raise UnsharedInputError(f"it does not share {item.label}")
            elsewhere = OutputFolder(self._brief.scratch / try_name, "result")
            outcome = self._machine.outcome(item, elsewhere)
        folder = outcome.result.folder if outcome.result else None
        return Answer(folder, outcome.cause, outcome.is_reused)

    @contextmanager
    def _watchdog(self) -> Iterator[None]:
        self._began = time.monotonic()
        self._note_progress()
        try:
            yield
        finally:
            faulthandler.cancel_dump_traceback_later()

    def _watched(self, scorer: Scorer) -> Score:
        return lambda paths, case, place: scorer.score(paths, case, place, self._note_progress)

    def _note_progress(self, *tiles: int) -> None:
        """A worker that hangs ends itself. Exports finish no tile, and grow with the slide."""
        allowed_s = self._brief.stall_s + 3 * (time.monotonic() - self._began)
        faulthandler.dump_traceback_later(allowed_s, exit=True, file=sys.__stderr__ or 2)


def stamp_of(item: BatchItem) -> Stamp:
    """Each file's size and time, which are alike on every node that shares it."""
    paths = [*item.paths, *filter(None, [item.changes.get("roi")])]
    stamp: Stamp = [None] * len(paths)
    for index, path in enumerate(paths):
        with suppress(OSError):
            stamp[index] = (status := path.stat()).st_size, int(status.st_mtime)
    return stamp


def portable_item(item: BatchItem, shared: Settings) -> BatchItem:
    assert item.out
    own = portable(item.settings_from(shared))
    return replace(
        item,
        given=Input(tuple(replace(row, slide=row.slide.absolute()) for row in item.given.rows)),
        out=replace(item.out, parent=item.out.parent.absolute()),
        changes={name: getattr(own, name) for name in item.changes},
    )


def portable(settings: Settings) -> Settings:
    """The settings with absolute paths, but for shipped files, which each node has its own of."""

    def absolute(path: Path | None) -> Path | None:
        return path and path.absolute()

    cutoffs, triton = settings.cutoffs, settings.triton
    if cutoffs and cutoffs.lower() not in ASSAYS[settings.assay].cutoff_files:
        cutoffs = str(Path(cutoffs).absolute())
    files = {name: str(path.absolute()) for name, path in settings.option_files.items()}
    return replace(
        settings,
        roi=absolute(settings.roi),
        options={**settings.options, **files},
        colour_reference=absolute(settings.colour_reference),
        cutoffs=cutoffs,
        models=tuple(
            Path(folder.name) if folder.parent == REPOSITORY else folder.absolute()
            for folder in settings.models
        ),
        triton=triton and replace(triton, ca_file=absolute(triton.ca_file)),
    )
