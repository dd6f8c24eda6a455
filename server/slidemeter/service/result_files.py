"""The files of a job's revisions, for every way out. Each is made when it is first asked for.

A revision's own files never change. An edition is those files under the job's standing at one
time, which its `result.json` and reports state. Both are kept in the job's folder for a while.
"""

import hashlib
import json
import os
import re
import shutil
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, cast
from weakref import WeakValueDictionary

import msgspec

from slidemeter.errors import InputError
from slidemeter.exports.issued_report import Changes, issued_html, issued_pdf
from slidemeter.files import staging_in
from slidemeter.jobs.refusal import RefusalError
from slidemeter.jobs.request import INPUT_FOLDER
from slidemeter.jobs.revisions import Revisions, Standing
from slidemeter.jobs.store import MADE_FOLDER, Job, Store
from slidemeter.results.folders import (
    PDF_FILE,
    REPORT_FILE,
    RESULT_FILE,
    files_in,
    read_result_file,
)
from slidemeter.results.record import ImageRecord, Record, StandingRecord, plain
from slidemeter.review.decoders import Decoders
from slidemeter.review.pixels import Source
from slidemeter.service.revised_folder import RevisionOrder, write_revision
from slidemeter.tables import printable

KEPT_S = 6 * 3600
_ISSUED = (RESULT_FILE, REPORT_FILE, PDF_FILE)


class ResultFiles:
    """Every method blocks, and any thread may call it. A `revision` of None is the latest."""

    def __init__(self, store: Store, revisions: Revisions) -> None:
        self._store, self._revisions = store, revisions
        self._decoders = Decoders(2)
        self._turns: WeakValueDictionary[Path, threading.Semaphore] = WeakValueDictionary()
        self._lock = threading.Lock()

    def document(self, job: Job, revision: int | None = None) -> dict[str, Any]:
        """A revision's `result.json`, with its standing now."""
        return self._document(job, self._standing(job, revision))

    def folder(self, job: Job, revision: int | None = None) -> Path:
        """A revision's result folder, with its standing now. Its name is the edition's."""
        return self._edition(job, self._standing(job, revision))

    def report(self, job: Job, revision: int | None, name: str) -> Path:
        return self.folder(job, revision) / name

    def issued_pdf(self, job: Job, revision: int) -> bytes:
        """A revision's report as it was when it was made, to go with the message about it."""
        standing = _as_record(job, self._revisions.as_issued(job, revision), revision, [])
        return (self._edition(job, standing) / PDF_FILE).read_bytes()

    def edition(self, job: Job, name: str) -> Path:
        """A folder that `folder` has given, by its name."""
        if not re.fullmatch(r"\d+-[0-9a-f]+", name):
            raise RefusalError("NOT_FOUND", "the result has no such edition")
        return self._store.folder(job) / MADE_FOLDER / name

    def tidy(self) -> None:
        """Remove what has not been asked for in a long time, and end idle processes."""
        self._decoders.end_idle()
        for folder in self._store.root.glob(f"*/{MADE_FOLDER}/[!.]*"):
            with self._turn(folder), suppress(FileNotFoundError):
                if time.time() - folder.stat().st_mtime > KEPT_S:
                    with staging_in(folder.parent) as bin:
                        folder.replace(bin.folder)

    def _standing(self, job: Job, revision: int | None) -> StandingRecord:
        self._store.result_folder(job)
        if job.withdrawn and revision is None:
            cause = f"job {job.superseded_by} supersedes it" if job.superseded_by else "withdrawn"
            raise RefusalError("FAILED_PRECONDITION", f"{cause}: {job.withdrawn}")
        standing, latest = self._revisions.standing(job, revision), self._revisions.latest(job)
        return _as_record(
            job, standing, latest.number if latest else 0, self._store.superseded(job)
        )

    def _document(self, job: Job, standing: StandingRecord) -> dict[str, Any]:
        if standing.revision:
            stored = self._revisions.result(job.id, standing.revision)
        else:
            stored = read_result_file(self._store.result_folder(job))[0]
        return stored | {"standing": plain(standing)}

    def _edition(self, job: Job, standing: StandingRecord) -> Path:
        def write(folder: Path) -> None:
            document = self._document(job, standing)
            record = Record.from_json(document)
            source = self._own_files(job, standing.revision, record)
            not_linked = shutil.ignore_patterns(*_ISSUED)
            shutil.copytree(source, folder, False, not_linked, os.link, dirs_exist_ok=True)
            page, changes = (source / REPORT_FILE).read_text("utf-8"), self._changes(job, standing)
            (folder / REPORT_FILE).write_text(issued_html(page, standing, changes), "utf-8")
            (folder / PDF_FILE).write_bytes(issued_pdf(page, record, standing, changes))
            document["files"] = files_in(folder)
            (folder / RESULT_FILE).write_text(json.dumps(document, indent=1) + "\n", "ascii")

        digest = hashlib.sha256(msgspec.json.encode(standing)).hexdigest()[:16]
        return self._made(job, f"{standing.revision}-{digest}", write)

    def _own_files(self, job: Job, revision: int, record: Record) -> Path:
        def write(folder: Path) -> None:
            request, inputs = job.request, self._store.folder(job) / INPUT_FOLDER
            paths = tuple(inputs / path for path in request.inputs)
            order = RevisionOrder(
                original=self._store.result_folder(job),
                slide_files={name: inputs / path for name, path in request.option_files.items()},
                changes=self._revisions.changes(job)[:revision],
                record=record,
                exports=request.exports,
                sources=[_source(image, paths) for image in record.images],
            )
            try:
                self._decoders.call(write_revision, order, folder, with_pixels=True)
            except InputError:  # a signed result must come out even if its slide does not
                self._decoders.call(write_revision, order, folder, with_pixels=False)

        return self._made(job, str(revision), write) if revision else self._store.result_folder(job)

    def _made(self, job: Job, name: str, write: Callable[[Path], None]) -> Path:
        folder = self._store.folder(job) / MADE_FOLDER / name
        with self._turn(folder):
            if not folder.exists():
                folder.parent.mkdir(exist_ok=True)  # not the job's own folder, if that is deleted
                with staging_in(folder.parent) as staging:
                    write(staging.folder)
                    staging.publish(name)
            folder.touch()
        return folder

    def _changes(self, job: Job, standing: StandingRecord) -> Changes:
        listed = self._revisions.listed(job, before=standing.revision + 1)
        return [(str(r.number), r.reviewer, _time(r.created), r.summary) for r in reversed(listed)]

    def _turn(self, folder: Path) -> threading.Semaphore:
        with self._lock:
            return self._turns.setdefault(folder, threading.Semaphore())


def _source(image: ImageRecord, inputs: tuple[Path, ...]) -> Source:
    named = tuple(path for path in inputs if printable(path.name) == image.name)
    return Source(named or inputs, image.sha256)


def _as_record(job: Job, standing: Standing, latest: int, supersedes: list[str]) -> StandingRecord:
    signature = standing.signature
    return StandingRecord(
        job_id=job.id,
        accession=job.request.accession.strip(),
        slide_id=job.slide,
        revision=standing.revision,
        latest_revision=latest,
        stage=cast(Any, standing.stage),
        signed_by=signature.reviewer if signature else None,
        signed_time=_time(signature.created) if signature else None,
        why_not=standing.why_not,
        note=job.note,
        supersedes=supersedes,
    )


def _time(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).isoformat(timespec="seconds")
