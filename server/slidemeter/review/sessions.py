"""The few jobs that are open for review, and each change to them."""

from __future__ import annotations

import threading
import time
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import Literal, NamedTuple
from weakref import WeakValueDictionary

from msgspec import Struct, structs

from slidemeter.jobs.refusal import RefusalError
from slidemeter.jobs.request import INPUT_FOLDER
from slidemeter.jobs.revisions import Revision, Revisions
from slidemeter.jobs.store import Job, Store
from slidemeter.results.folders import read_result_file
from slidemeter.results.record import Record, Review, plain
from slidemeter.review.changes import Change, NoScore, OnWhole, Reopen, Revert, Undo, read_change
from slidemeter.review.checking import checked
from slidemeter.review.decoders import Decoders
from slidemeter.review.ledger import Ledger
from slidemeter.review.panel import main_score
from slidemeter.review.pictures import SlidePictures
from slidemeter.review.rescoring import Revised, without_score
from slidemeter.review.stored import StoredResult
from slidemeter.review.wording import in_words
from slidemeter.typed_input import convert

MOST_OPEN = 6
IDLE_S = 600


class OpenJob(NamedTuple):
    """A job as it stands at `revision`. Each change makes a new one, so nobody sees half of it.

    `signature` is its last sign-off. They all share `history` and `ledger`, which only grow.
    """

    stored: StoredResult
    pictures: SlidePictures
    ledger: Ledger
    history: list[Revision]
    revision: int
    revised: Revised
    record: Record
    signature: Revision | None

    @property
    def is_signed(self) -> bool:
        return bool(self.signature and self.signature.number == self.revision)


class _BasedOn(Struct):
    """The revision that the reviewer saw, beside the change that they ask for."""

    base: int


class ReviewSessions:
    """Holds the jobs under review in memory. Every method blocks, and any thread may call it."""

    def __init__(self, store: Store, revisions: Revisions, decoders: Decoders) -> None:
        self._store, self.revisions, self.decoders = store, revisions, decoders
        # By job id, with the time of the last use; the least recent first.
        self._open: dict[str, tuple[OpenJob, float]] = {}
        self._turns: WeakValueDictionary[str, threading.RLock] = WeakValueDictionary()
        self._lock = threading.Lock()
        self._main_score = lru_cache(4096)(lambda *key: main_score(self._record(*key)))

    def record(self, job: Job, revision: int) -> Record:
        return self._record(job.id, self._store.result_folder(job), revision)

    def main_score(self, job: Job, revision: int) -> dict[str, object]:
        return self._main_score(job.id, self._store.result_folder(job), revision)

    def opened(self, job: Job) -> OpenJob:
        if held := self._held(job):
            return held
        with self._turn(job):
            return self._held(job) or self._hold(job, self._load(job))

    def if_signed(self, job: Job) -> tuple[OpenJob, Record]:
        """The record that a sign-off would give, as an assay may say more of a signed result."""
        with self._turn(job):
            held = self.opened(job)
            return held, held.revised.record(is_signed=True)

    def undoable(self, job: Job, reviewer: str) -> int:
        """The revision that this reviewer's undo would take back, or 0."""
        with self._turn(job):
            return self.opened(job).ledger.undoable(reviewer)

    def close_idle(self) -> None:
        """Close idle and deleted jobs, to give back their memory and let go of their files."""
        with self._lock:
            closed = [
                job_id
                for job_id, (_, used) in self._open.items()
                if time.monotonic() - used > IDLE_S or not self._store.get(job_id)
            ]
            for job_id in closed:
                del self._open[job_id]
        if closed:
            self.decoders.end_idle()

    def change(self, job: Job, reviewer: str, asked: object) -> tuple[OpenJob, bool]:
        """Make a revision from a request's JSON. Also says whether that changed anything."""
        base, given = convert(asked, _BasedOn, "the change").base, read_change(asked)
        with self._turn(job):
            held = self.opened(job)
            ledger, earlier, number = held.ledger, held.revised, held.revision + 1
            _check_turn(base, given, held)
            if not (change := checked(given, earlier, ledger, reviewer)):
                return held, False
            step = ledger.step(change, reviewer)
            if not isinstance(change, Undo) and (other := ledger.clash(step, base)):
                clash = held.history[other - 1]
                message = f"{clash.reviewer} has just changed the same ({clash.summary})"
                raise RefusalError("ABORTED", f"{message}; look at the result again")
            edits = ledger.edits_after(step, earlier.edits)
            is_edit = isinstance(change, Revert) or not isinstance(change, OnWhole | Undo)
            if is_edit and edits == earlier.edits:
                return held, False
            revised = Revised(held.stored, edits, earlier)
            summary = in_words(change, number, earlier, revised)
            revision = Revision(number, reviewer, time.time(), change.action, summary)
            record = _recorded(revised, revision, change)
            self.revisions.add(job, revision, plain(change), record)
            ledger.add(change, reviewer, step)
            held.history.append(revision)
            signature = revision if revision.is_signed else held.signature
            now = held._replace(
                revision=number, revised=revised, record=record, signature=signature
            )
            return self._hold(job, now), True

    def _turn(self, job: Job) -> threading.RLock:
        with self._lock:
            return self._turns.setdefault(job.id, threading.RLock())

    def _held(self, job: Job) -> OpenJob | None:
        with self._lock:
            held, _ = self._open.pop(job.id, (None, 0))
            if held:
                self._open[job.id] = held, time.monotonic()
        return held

    def _hold(self, job: Job, held: OpenJob) -> OpenJob:
        with self._lock:
            self._open[job.id] = held, time.monotonic()
            if len(self._open) > MOST_OPEN:
                del self._open[next(iter(self._open))]
        return held

    def _load(self, job: Job) -> OpenJob:
        request, inputs = job.request, self._store.folder(job) / INPUT_FOLDER
        slide_files = {name: inputs / path for name, path in request.option_files.items()}
        stored = StoredResult(self._store.result_folder(job), slide_files)
        pictures = SlidePictures(stored.images, [inputs / p for p in request.inputs], self.decoders)
        history = self.revisions.listed(job)[::-1]
        changes = map(read_change, self.revisions.changes(job))
        ledger = Ledger(stored, zip(changes, (each.reviewer for each in history), strict=True))
        revised, record = Revised(stored, ledger.edits(), None), self.record(job, len(history))
        signature = next((each for each in reversed(history) if each.is_signed), None)
        return OpenJob(stored, pictures, ledger, history, len(history), revised, record, signature)

    def _record(self, job_id: str, folder: Path, revision: int) -> Record:
        written = (
            self.revisions.result(job_id, revision) if revision else read_result_file(folder)[0]
        )
        return Record.from_json(written)


def _check_turn(base: int, change: Change, held: OpenJob) -> None:
    """Refuse to sign or go back on what was not seen, and all but a reopening when signed."""
    latest = held.revision
    if base != latest and (isinstance(change, OnWhole) or not 0 <= base < latest):
        by = f", by {held.history[latest - 1].reviewer}" if latest else ""
        message = f"the latest revision is {latest}{by}, and not {base}"
        raise RefusalError("ABORTED", f"{message}; look at the result again")
    if (is_signed := held.is_signed) != isinstance(change, Reopen):
        message = "is signed off; reopen it to correct it" if is_signed else "is not signed off"
        raise RefusalError("FAILED_PRECONDITION", f"the result {message}")


def _recorded(revised: Revised, revision: Revision, change: Change) -> Record:
    record = revised.record(revision.is_signed)
    if isinstance(change, NoScore):
        record = without_score(record, revised.stored.assay, change.reason)
    when = datetime.fromtimestamp(revision.created, UTC).isoformat(timespec="seconds")
    state: Literal["signed", "in_review"] = "signed" if revision.is_signed else "in_review"
    return structs.replace(record, review=Review(revision.number, revision.reviewer, when, state))
