"""The levels of a DICOM series become one job. Until they are all in, that job is an upload.

A finer level that comes after that opens a new upload, which supersedes the job. A level that is
known of but did not arrive is a gap, and a slide with a gap at its finest gets no score.
"""

import os
import re
import sqlite3
import threading
import uuid
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from slidemeter.files import sync, sync_tree
from slidemeter.jobs.database import Database
from slidemeter.jobs.dicom_header import DicomInstance, Identifiers, lacks_a_part, pixels_sha256
from slidemeter.jobs.identity import agreed
from slidemeter.jobs.intake import Intake
from slidemeter.jobs.limits import Limits
from slidemeter.jobs.placing import Placing
from slidemeter.jobs.refusal import RefusalError
from slidemeter.jobs.request import INPUT_FOLDER, JobRequest
from slidemeter.jobs.store import CANCELLED, FAILED, UPLOADING, Job, Store
from slidemeter.jobs.tokens import Tokens

LATE_FOLDER = "late"
SUPERSEDED = "more of the slide arrived after it was queued, so it is scored again as another job"
OTHER_PIXELS = "this level came before with other pixels, or another focal plane"
INCOMPLETE = "the slide's finest level did not arrive whole; send the slide again"


class SeriesAssembler:
    """Collects the instances of each series, and hands whole slides to the intake.

    Any thread may call it. `on_superseded` is told of a job whose work can stop.
    """

    def __init__(
        self,
        database: Database,
        store: Store,
        intake: Intake,
        limits: Limits,
        on_superseded: Callable[[Job], object],
    ) -> None:
        self._database, self._store, self._intake = database, store, intake
        self._limits, self._on_superseded = limits, on_superseded
        self._lock = threading.Lock()

    def add(self, file: Path, level: DicomInstance, caller: str, asked: JobRequest) -> bool:
        """Move a received file into its slide's job, for good. False if it was there already.

        `asked` is checked, and has no identifiers. A job that is queued keeps its own options.
        """
        sha256, size_bytes = pixels_sha256(file, level), file.stat().st_size
        sync(file)
        with self._lock:
            # An order or a reviewer may have given its job another assay.
            jobs = self._current(level.series)
            jobs.sort(key=lambda each: each.request.assay != asked.assay)
            job = next(
                (j for j in jobs if asked.assay in (j.request.assay, j.request.sent_as)), None
            )
            held = self._instances(job) if job else []
            is_abandoned = job is not None and job.state in (FAILED, CANCELLED)
            known = _identifiers(job.request if job else asked)
            request = replace(asked, **agreed([known, level.identifiers])._asdict())
            is_repeat = any(each["sha256"] == sha256 for each in held)
            if not is_repeat:
                self._check_fit(level, size_bytes, held, may_replace=is_abandoned)
                is_twin = not level.part and any(e["width_px"] == level.width_px for e in held)
                if is_twin and not is_abandoned:
                    raise RefusalError("ALREADY_EXISTS", OTHER_PIXELS)
            if job is None:
                job = self._open(Tokens(self._database).of_device(caller))
            elif is_abandoned or (
                job.state != UPLOADING and not is_repeat and _is_finest(level, held)
            ):
                job = self._reopen(job)
            if not is_repeat:
                self._keep(file, self._folder(job, is_late=job.state != UPLOADING), level)
            with self._database.transaction() as database:
                database.execute("DELETE FROM dicom_gaps WHERE uid = ?", [level.uid])
                if not is_repeat:
                    database.execute(
                        "REPLACE INTO dicom_instances VALUES (?, ?, ?, ?, ?, ?)",
                        [job.id, level.uid, level.series, level.width_px, size_bytes, sha256],
                    )
                if job.state == UPLOADING:
                    self._describe(database, job, request)
            if job.state != UPLOADING and request.accession != job.request.accession:
                Placing(self._store).set_accession(job, request.accession)
            return not is_repeat

    def note_gap(self, level: DicomInstance) -> None:
        """Record that a level was cut off or refused, so that its slide is not taken for whole."""
        with self._lock:
            self._database.change(
                "REPLACE INTO dicom_gaps VALUES (?, ?, ?, ?)",
                [level.uid, level.series, level.width_px, level.part],
            )
            for job in self._current(level.series):
                if job.state not in (UPLOADING, FAILED, CANCELLED) and self._has_gap(job):
                    self._reopen(job)

    def queue(self, is_settled: Callable[[str, float], bool]) -> None:
        """Queue each slide that `is_settled`, given its series and its last instance's time."""
        with self._lock:
            rows = self._database.read(
                "SELECT DISTINCT id, series, changed FROM jobs JOIN dicom_instances ON job = id "
                "WHERE state = ?",
                [UPLOADING],
            )
            settled = (job_id for job_id, series, changed in rows if is_settled(series, changed))
            for job in self._store.among(settled):
                self._enqueue(job)

    def _enqueue(self, job: Job) -> Job:
        folder, held, request = self._folder(job), self._instances(job), job.request
        name = request.slide_id or f"dicom-{held[0]['series'][:8]}"
        finest = [
            folder / _file_name(e["uid"]) for e in held if e["width_px"] == held[0]["width_px"]
        ]
        failure = INCOMPLETE if self._has_gap(job) or lacks_a_part(finest) else None
        # A series takes its folder's name.
        named = folder.with_name(re.sub(r"[^A-Za-z0-9-]", "_", name)[:64])
        if named != folder:
            folder.rename(named)
            sync(named.parent)
        request = replace(request, inputs=(f"{named.name}/{finest[0].name}",))
        return self._intake.admit(job, request, name, "by DICOM", failure=failure)

    def _open(self, token: int) -> Job:
        """Open an upload for a series. Until it is described, it expires like any other."""
        job = self._store.open_upload(token, uuid.uuid4().hex, [], self._limits.max_open_uploads)
        (self._store.folder(job) / INPUT_FOLDER / "series").mkdir(parents=True)
        sync_tree(self._store.folder(job))
        sync(self._store.root)
        return job

    def _reopen(self, earlier: Job) -> Job:
        """Open an upload with the earlier job's files, which supersedes that job."""
        job = self._open(earlier.token)
        for is_late in (False, True):
            for file in self._folder(earlier, is_late).glob("*.dcm"):
                os.link(file, self._folder(job) / file.name)
        sync(self._folder(job))
        with self._database.transaction() as database:
            database.execute(
                "INSERT INTO dicom_instances SELECT ?, uid, series, width_px, size_bytes, sha256 "
                "FROM dicom_instances WHERE job = ?",
                [job.id, earlier.id],
            )
            self._describe(database, job, earlier.request)
            self._store.rules.supersede(database, earlier.id, job.id, SUPERSEDED)
        self._on_superseded(earlier)
        return job

    def _describe(self, database: sqlite3.Connection, job: Job, request: JobRequest) -> None:
        query = "SELECT sum(size_bytes) FROM dicom_instances WHERE job = ?"
        (size_bytes,) = database.execute(query, [job.id]).fetchone()
        self._store.describe_upload(database, job, request, size_bytes)

    def _check_fit(
        self, level: DicomInstance, size_bytes: int, held: list[sqlite3.Row], may_replace: bool
    ) -> None:
        others, limits = [each for each in held if each["uid"] != level.uid], self._limits
        if len(others) < len(held) and not may_replace:
            raise RefusalError("ALREADY_EXISTS", "this instance UID came before with other pixels")
        size_gb = (size_bytes + sum(each["size_bytes"] for each in others)) / 1e9
        if size_gb > limits.max_upload_gb or len(others) >= limits.max_upload_files:
            message = "the slide is over max_upload_gb or max_upload_files"
            raise RefusalError("RESOURCE_EXHAUSTED", message)
        if not held:
            self._store.check_room(limits.max_queued_jobs)

    def _keep(self, file: Path, folder: Path, level: DicomInstance) -> None:
        folder.mkdir(exist_ok=True)
        file.replace(folder / _file_name(level.uid))
        sync(folder)
        sync(folder.parent)

    def _folder(self, job: Job, is_late: bool = False) -> Path:
        """Where a job's levels lie. Late ones are kept apart, so that its input never changes."""
        folder = self._store.folder(job)
        return folder / LATE_FOLDER if is_late else next((folder / INPUT_FOLDER).iterdir())

    def _current(self, series: str) -> list[Job]:
        """A job for each assay that the series was sent to."""
        rows = self._database.read(
            "SELECT DISTINCT job FROM dicom_instances WHERE series = ?", [series]
        )
        return [job for job in self._store.among(row[0] for row in rows) if not job.superseded_by]

    def _instances(self, job: Job) -> list[sqlite3.Row]:
        """A job's instances, finest first."""
        query = "SELECT * FROM dicom_instances WHERE job = ? ORDER BY width_px DESC, uid"
        return self._database.read(query, [job.id])

    def _has_gap(self, job: Job) -> bool:
        """Whether a finer level, or another part of its finest, is known of and missing."""
        held = self._instances(job)
        gaps = self._database.read(
            "SELECT uid FROM dicom_gaps WHERE series = ? AND (width_px, part) > (?, 0)",
            [held[0]["series"], held[0]["width_px"]],
        )
        return bool({uid for (uid,) in gaps} - {each["uid"] for each in held})


def _identifiers(request: JobRequest) -> Identifiers:
    return Identifiers(request.accession, request.slide_id, request.patient_id)


def _is_finest(level: DicomInstance, held: list[sqlite3.Row]) -> bool:
    return bool(level.width_px >= held[0]["width_px"])


def _file_name(uid: str) -> str:
    return f"{uid}.dcm"
