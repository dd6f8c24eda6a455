"""Jobs and their changes of state. Each change is one transaction.

uploading -> queued <-> running -> done | failed | cancelled -> deleting
"""

import json
import shutil
import sqlite3
import time
import uuid
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any, NamedTuple

from slidemeter.jobs.database import Database
from slidemeter.jobs.outbox import IS_OWED, PRELIMINARY, Outbox, Route
from slidemeter.jobs.refusal import RefusalError
from slidemeter.jobs.request import PRIORITIES, JobRequest
from slidemeter.jobs.tokens import SCANNER, Token
from slidemeter.results.record import Record

UPLOADING = "uploading"
QUEUED = "queued"
RUNNING = "running"
DELETING = "deleting"
DONE = "done"
FAILED = "failed"
CANCELLED = "cancelled"
ENDED = (DONE, FAILED, CANCELLED)
_OWES = f"EXISTS (SELECT 1 FROM deliveries WHERE job = jobs.id AND {IS_OWED})"


class DeclaredFile(NamedTuple):
    path: str
    size_bytes: int


@dataclass(frozen=True)
class Job:
    """One assay on one slide or case.

    `attempt` numbers every start. `crashes` counts those that a worker did not survive.
    `superseded_by` is the job of the same DICOM slide that has a level which this one lacks.
    Until all of that slide is in, it is an upload, which `Store.get` does not find.
    """

    id: str
    token: int
    key: str
    state: str
    size_bytes: int
    changed: float
    serial: int
    submitted: float
    request: JobRequest
    fingerprint: str
    name: str
    attempt: int
    crashes: int
    reason: str | None
    scored: bool
    result: str | None
    superseded_by: str | None


class Store:
    """The jobs of a data folder. Only the intake opens and queues them."""

    def __init__(self, database: Database, folder: Path, routes: Sequence[Route] = ()) -> None:
        self._database, self.root = database, folder / "jobs"
        self.outbox = Outbox(database, routes)
        self.root.mkdir(mode=0o700, exist_ok=True)

    def folder(self, job: Job) -> Path:
        return self.root / job.id

    def try_folder(self, job: Job) -> Path:
        return self.folder(job) / f"try-{job.attempt}"

    def result_folder(self, job: Job) -> Path:
        if job.result is None:
            cause = f": {job.reason}" if job.reason else ""
            raise RefusalError(
                "FAILED_PRECONDITION", f"no result, as the job is {job.state}{cause}"
            )
        return self.folder(job) / job.result

    def visible(self, job_id: str, token: Token) -> Job:
        """A job, if the token may see it. A scanner sees only its own."""
        job = self.get(job_id)
        if job is None or (token.role == SCANNER and token.id != job.token):
            raise RefusalError("NOT_FOUND", "no such job")
        return job

    def get(self, job_id: str) -> Job | None:
        """A job by its id, unless it is still an upload or is being deleted."""
        query = "id = ? AND state NOT IN (?, ?)"
        return next(iter(self._where(query, job_id, UPLOADING, DELETING)), None)

    def among(self, job_ids: Iterable[str]) -> list[Job]:
        """The jobs and uploads with these ids."""
        query = "id IN (SELECT value FROM json_each(?)) AND state != ? ORDER BY changed"
        return self._where(query, json.dumps(list(job_ids)), DELETING)

    def by_key(self, token: int, key: str) -> Job | None:
        return next(iter(self._where("token = ? AND key = ?", token, key)), None)

    def files(self, job: Job, index: int | None = None) -> list[DeclaredFile]:
        first, last = (0, 2**62) if index is None else (index, index)
        rows = self._database.read(
            "SELECT path, size_bytes FROM files WHERE job = ? AND place BETWEEN ? AND ? "
            "ORDER BY place",
            [job.id, first, last],
        )
        return [DeclaredFile(*row) for row in rows]

    def page(self, size: int, before: int, **equal: object) -> list[Job]:
        """List jobs below the serial `before`, newest first. A filter of None is not applied."""
        equal = {column: value for column, value in equal.items() if value is not None}
        filters = "".join(f" AND {column} = ?" for column in equal)
        query = f"serial < ? AND state != ?{filters} ORDER BY serial DESC LIMIT ?"
        return self._where(query, before, DELETING, *equal.values(), size)

    def count(self, state: str) -> int:
        return int(self._database.read("SELECT count(*) FROM jobs WHERE state = ?", [state])[0][0])

    def unchanged_since(self, moment: float, state: str) -> list[Job]:
        """Jobs that have long been in a state, except those that owe a delivery."""
        return self._where(f"state = ? AND changed < ? AND NOT {_OWES} LIMIT 1000", state, moment)

    def open_upload(
        self, token: int, key: str, files: Sequence[DeclaredFile], max_open: int
    ) -> Job:
        with self._database.transaction() as database:
            query = "SELECT count(*) FROM jobs WHERE state = ? AND token = ?"
            if database.execute(query, [UPLOADING, token]).fetchone()[0] >= max_open:
                message = f"this token has {max_open} unfinished uploads, which is the limit"
                raise RefusalError("RESOURCE_EXHAUSTED", message)
            size_bytes = sum(file.size_bytes for file in files)
            (row,) = database.execute(
                "INSERT INTO jobs (id, token, key, state, size_bytes, changed) "
                "VALUES (?, ?, ?, ?, ?, ?) RETURNING *",
                [uuid.uuid4().hex, token, key, UPLOADING, size_bytes, time.time()],
            )
            listed = ((row["id"], index, *file) for index, file in enumerate(files))
            database.executemany("INSERT INTO files VALUES (?, ?, ?, ?)", listed)
        return _job(row)

    def describe_upload(
        self, database: sqlite3.Connection, job: Job, request: JobRequest, size_bytes: int
    ) -> None:
        """Record what is known of a slide that comes in parts, in the caller's transaction."""
        changes = {"request": json.dumps(asdict(request)), "size_bytes": size_bytes}
        database.execute(*_update(changes, "id = ?", job.id)).fetchall()

    def check_room(self, max_queued: int) -> None:
        if self.count(QUEUED) >= max_queued:
            message = f"the queue is full ({max_queued} jobs)"
            raise RefusalError("RESOURCE_EXHAUSTED", message, is_temporary=True)

    def enqueue(
        self,
        job: Job,
        request: JobRequest,
        name: str,
        fingerprint: str,
        max_queued: int,
        failure: str | None = None,
    ) -> Job:
        """Make an upload a queued job. With a `failure`, it ends at once, for that reason."""
        with self._database.transaction() as database:
            self.check_room(max_queued)
            (serial,) = database.execute("SELECT ifnull(max(serial), 0) + 1 FROM jobs").fetchone()
            changes = {
                "state": FAILED if failure else QUEUED,
                "reason": failure,
                "serial": serial,
                "submitted": time.time(),
                "request": json.dumps(asdict(request)),
                "fingerprint": fingerprint,
                "name": name,
                "accession": request.accession,
                "rank": PRIORITIES.index(request.priority),
            }
            (row,) = database.execute(*_update(changes, "id = ?", job.id))
            if failure:
                self.outbox.add(database, job.id, PRELIMINARY, None, reason=failure)
        return _job(row)

    def claim(self, express_bytes: float | None) -> Job | None:
        """Start the next job's next try. With `express_bytes`, only a small urgent one's."""
        turn = "state = ? AND held_until <= ? ORDER BY rank, serial LIMIT 1"
        values: list[object] = [QUEUED, time.time()]
        if express_bytes is not None:
            turn, values = f"rank = 0 AND size_bytes <= ? AND {turn}", [express_bytes, *values]
        if not self._where(turn, *values):
            return None
        rows = self._database.write(
            "UPDATE jobs SET state = ?, attempt = attempt + 1, reason = NULL, changed = ? "
            f"WHERE id = (SELECT id FROM jobs WHERE {turn}) RETURNING *",
            [RUNNING, time.time(), *values],
        )
        return _job(rows[0]) if rows else None

    def settle(self, job: Job, state: str, record: Record | None = None, **changes: object) -> bool:
        """End a try. Nothing happens unless it is still the job's current one."""
        current = "id = ? AND attempt = ? AND state = ?", job.id, job.attempt, RUNNING
        with self._database.transaction() as database:
            rows = database.execute(*_update({"state": state, **changes}, *current)).fetchall()
            if rows and state in (DONE, FAILED):
                self.outbox.add(database, job.id, PRELIMINARY, record, reason=rows[0]["reason"])
        return bool(rows)

    def set_accession(self, job: Job, accession: str) -> Job:
        """Give a job that has none an accession number, and release its held messages."""
        with self._database.transaction() as database:
            row = database.execute("SELECT * FROM jobs WHERE id = ?", [job.id]).fetchone()
            if row is None or row["state"] in (UPLOADING, DELETING):
                raise RefusalError("NOT_FOUND", "no such job")
            if _job(row).request.accession.strip():
                raise RefusalError("FAILED_PRECONDITION", "the job has an accession number already")
            (row,) = database.execute(
                "UPDATE jobs SET accession = :accession, "
                "request = json_set(request, '$.accession', :accession) WHERE id = :id RETURNING *",
                {"accession": accession, "id": job.id},
            )
            self.outbox.release(database, job.id)
        return _job(row)

    def supersede(self, database: sqlite3.Connection, job: Job, by: Job, reason: str) -> None:
        """Stop a job and withdraw what it has sent out, in the caller's transaction."""
        database.execute(
            "UPDATE jobs SET superseded_by = ? WHERE id = ? OR superseded_by = ?",
            [by.id, job.id, job.id],
        )
        unended = "id = ? AND state IN (?, ?)", job.id, QUEUED, RUNNING
        database.execute(*_update({"state": CANCELLED, "reason": reason}, *unended)).fetchall()
        self.outbox.withdraw(database, job.id, reason)

    def cancel(self, job: Job) -> None:
        unended = "id = ? AND state IN (?, ?)", job.id, QUEUED, RUNNING
        self._database.write(*_update({"state": CANCELLED, "reason": None}, *unended))

    def delete(self, job: Job) -> None:
        """Remove a job and its files. It is marked first, so that a crash leaves no half job."""
        unchanged = f"id = ? AND state = ? AND NOT {_OWES}", job.id, job.state
        if self._database.write(*_update({"state": DELETING, "key": None}, *unchanged)):
            with suppress(FileNotFoundError):
                shutil.rmtree(self.folder(job))
            self._database.write("DELETE FROM jobs WHERE id = ?", [job.id])
        elif self._where(f"id = ? AND {_OWES}", job.id):
            raise RefusalError(
                "FAILED_PRECONDITION",
                "a result of the job has not been delivered; resend or dismiss it first",
            )

    def recover(self) -> None:
        """Requeue what was running when the server last stopped. It has used up no try."""
        for job in self._where("state = ?", RUNNING):
            shutil.rmtree(self.try_folder(job), ignore_errors=True)
        unended = "state IN (?, ?) AND (state = ? OR held_until)", QUEUED, RUNNING, RUNNING
        self._database.write(*_update({"state": QUEUED, "held_until": 0}, *unended))

    def _where(self, condition: str, *values: object) -> list[Job]:
        return list(map(_job, self._database.read(f"SELECT * FROM jobs WHERE {condition}", values)))


def _update(changes: dict[str, Any], condition: str, *values: object) -> tuple[str, list[object]]:
    columns = ", ".join(f"{column} = ?" for column in [*changes, "changed"])
    statement = f"UPDATE jobs SET {columns} WHERE {condition} RETURNING *"
    return statement, [*changes.values(), time.time(), *values]


def _job(row: sqlite3.Row) -> Job:
    request = JobRequest(**json.loads(row["request"])) if row["request"] else JobRequest("", ())
    columns = {field.name: row[field.name] for field in fields(Job) if field.name != "request"}
    return Job(request=request, **columns)
