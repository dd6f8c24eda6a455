"""Jobs and their changes of state. Each change is one transaction.

uploading -> queued <-> running -> done | failed | cancelled -> deleting
"""

import json
import re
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
from slidemeter.jobs.issuing import Issuer
from slidemeter.jobs.orders import Orders
from slidemeter.jobs.outbox import IS_OWED, Outbox, Route
from slidemeter.jobs.refusal import RefusalError
from slidemeter.jobs.request import JobRequest
from slidemeter.jobs.standing import WAS_SIGNED, StandingRules
from slidemeter.jobs.tokens import SCANNER, Token
from slidemeter.results.record import Record

UPLOADING = "uploading"
QUEUED = "queued"
RUNNING = "running"
DELETING = "deleting"
DONE = "done"
FAILED = "failed"
CANCELLED = "cancelled"
JOBS_FOLDER = "jobs"
# In a job's folder: what can be made again from the rest.
MADE_FOLDER = "made"
ENDED = (DONE, FAILED, CANCELLED)
# A removed result is kept this long, so that a watcher which fetched it hears of its withdrawal.
REMOVED_KEPT_S = 7 * 86400
# After a restore, any order that comes may be an old one: for this long, or until it is confirmed.
CATCHING_UP_S = 86400
_OWES = f"EXISTS (SELECT 1 FROM deliveries WHERE job = jobs.id AND {IS_OWED})"
_IS_NEEDED = f"({_OWES} OR EXISTS (SELECT 1 FROM jobs rescan WHERE rescan.rescan_of = jobs.id))"


class DeclaredFile(NamedTuple):
    path: str
    size_bytes: int


class Conflict(NamedTuple):
    """Another name and accession number, under which a job's very scan was offered later."""

    name: str
    accession: str
    slide_id: str
    created: float


@dataclass(frozen=True)
class Job:
    """One assay on one slide or case.

    `attempt` numbers every start. `crashes` counts those that a worker did not survive.
    `withdrawn` is why its result no longer stands, and `superseded_by` is the job that took over.
    That may still be an upload, which `Store.get` does not find. `rescan_of` is the signed job
    that stands until this one is signed. Of a job that `is_restored`, a destination may have
    messages that the store knows nothing of. `note` says how it came from an earlier job,
    and `scan` is the id of the first job that had its files.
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
    withdrawn: str | None
    rescan_of: str | None
    is_removed: bool
    is_restored: bool
    note: str
    scan: str

    @property
    def slide(self) -> str:
        return self.request.slide_id.strip() or self.name.strip()


class Store:
    """The jobs of a data folder. Only the intake opens them, and `jobs.placing` queues them."""

    def __init__(
        self,
        database: Database,
        folder: Path,
        routes: Sequence[Route] = (),
        only_ordered: bool = False,
    ) -> None:
        self.database, self.root = database, folder / JOBS_FOLDER
        self.outbox, self.issuer = Outbox(database, routes), Issuer(routes)
        self.orders = Orders(database, self.issuer, only_ordered)
        self.rules = StandingRules(self.issuer)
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
        rows = self.database.read(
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
        return int(self.database.read("SELECT count(*) FROM jobs WHERE state = ?", [state])[0][0])

    def unchanged_since(self, moment: float, state: str) -> list[Job]:
        """Jobs that have long been in a state, unless they owe a delivery or have a rescan."""
        query = f"state = ? AND changed < ? AND NOT {_IS_NEEDED} LIMIT 1000"
        return self._where(query, state, moment)

    def removed(self) -> list[Job]:
        """The removed jobs whose withdrawals have gone out, and have had time to be fetched."""
        query = f"is_removed AND (result IS NULL OR changed < ?) AND NOT {_OWES}"
        return self._where(query, time.time() - REMOVED_KEPT_S)

    def is_signed(self, job: Job) -> bool:
        """Whether any of its revisions is signed, even if it has been reopened since."""
        return bool(self._where(f"id = ? AND {WAS_SIGNED}", job.id))

    def rescan(self, job: Job) -> Job | None:
        """The job that will supersede this one when it is signed."""
        return next(iter(self._where("rescan_of = ? AND state != ?", job.id, DELETING)), None)

    def superseded(self, job: Job) -> list[str]:
        """The ids of the jobs in whose place this one stands."""
        return [each.id for each in self._where("superseded_by = ? ORDER BY serial", job.id)]

    def of_scan(self, job: Job) -> list[Job]:
        """The jobs of the same files that are not withdrawn, oldest first."""
        query = "scan = ? AND withdrawn IS NULL AND state NOT IN (?, ?) ORDER BY serial"
        return self._where(query, job.scan, UPLOADING, DELETING)

    def restores(self) -> list[tuple[float, float]]:
        """For each restore, the times between which what was submitted is lost."""
        rows = self.database.read("SELECT backed_up, restored FROM restores WHERE restored")
        return [(backed_up, restored) for backed_up, restored in rows]

    def conflicts(self, job: Job) -> list[Conflict]:
        query = f"SELECT {', '.join(Conflict._fields)} FROM conflicts WHERE job = ?"
        return [Conflict(*row) for row in self.database.read(query, [job.id])]

    def add_conflict(self, job: Job, conflict: Conflict) -> None:
        self.database.change("REPLACE INTO conflicts VALUES (?, ?, ?, ?, ?)", [job.id, *conflict])

    def dismiss_conflicts(self, job: Job) -> None:
        self.database.change("DELETE FROM conflicts WHERE job = ?", [job.id])

    def open_upload(
        self, token: int, key: str, files: Sequence[DeclaredFile], max_open: int, lost_id: str = ""
    ) -> Job:
        """Open an upload. One that a restore lost gets its id again, which destinations know."""
        with self.database.transaction() as database:
            query = "SELECT count(*) FROM jobs WHERE state = ? AND token = ?"
            if database.execute(query, [UPLOADING, token]).fetchone()[0] >= max_open:
                message = f"this token has {max_open} unfinished uploads, which is the limit"
                raise RefusalError("RESOURCE_EXHAUSTED", message)
            size_bytes = sum(file.size_bytes for file in files)
            is_lost = "SELECT 1 FROM restores WHERE ? NOT IN (SELECT id FROM jobs)"
            if lost_id and not (
                re.fullmatch("[0-9a-f]{32}", lost_id)
                and database.execute(is_lost, [lost_id]).fetchone()
            ):
                raise RefusalError("ALREADY_EXISTS", "no restore has lost a job of that id")
            job_id = lost_id or uuid.uuid4().hex
            database.execute(
                "INSERT INTO jobs (id, scan, token, key, state, size_bytes, changed, is_restored, "
                "is_unconfirmed) VALUES (?1, ?1, ?2, ?3, ?4, ?5, ?6, ?7, ?7)",
                [job_id, token, key, UPLOADING, size_bytes, time.time(), bool(lost_id)],
            )
            listed = ((job_id, index, *file) for index, file in enumerate(files))
            database.executemany("INSERT INTO files VALUES (?, ?, ?, ?)", listed)
            return reread(database, job_id)

    def describe_upload(
        self, database: sqlite3.Connection, job: Job, request: JobRequest, size_bytes: int
    ) -> None:
        """Record what is known of a slide that comes in parts, in the caller's transaction."""
        changes = {"request": json.dumps(asdict(request)), "size_bytes": size_bytes}
        database.execute(*job_update(changes, "id = ?", job.id))

    def check_room(self, max_queued: int) -> None:
        if self.count(QUEUED) >= max_queued:
            message = f"the queue is full ({max_queued} jobs)"
            raise RefusalError("RESOURCE_EXHAUSTED", message, is_temporary=True)

    def claim(self, express_bytes: float | None) -> Job | None:
        """Start the next job's next try. With `express_bytes`, only a small urgent one's."""
        turn = "state = ? AND held_until <= ? ORDER BY rank, serial LIMIT 1"
        values: list[object] = [QUEUED, time.time()]
        if express_bytes is not None:
            turn, values = f"rank = 0 AND size_bytes <= ? AND {turn}", [express_bytes, *values]
        if not self._where(turn, *values):
            return None
        with self.database.transaction() as database:
            if not (row := database.execute(f"SELECT * FROM jobs WHERE {turn}", values).fetchone()):
                return None
            changes = {"state": RUNNING, "attempt": row["attempt"] + 1, "reason": None}
            database.execute(*job_update(changes, "id = ?", row["id"]))
            return reread(database, row["id"])

    def settle(self, job: Job, state: str, record: Record | None = None, **changes: object) -> bool:
        """End a try. Nothing happens unless it is still the job's current one."""
        current = "id = ? AND attempt = ? AND state = ?", job.id, job.attempt, RUNNING
        with self.database.transaction() as database:
            if not database.execute(*job_update({"state": state, **changes}, *current)).rowcount:
                return False
            if state in (DONE, FAILED):
                reason = reread(database, job.id).reason
                self.rules.issue_preliminary(database, job.id, record, reason)
                self.orders.match(database, job.id)
            return True

    def cancel(self, job: Job) -> None:
        changes = {"state": CANCELLED, "reason": None, "rescan_of": None}
        unended = "id = ? AND state IN (?, ?)", job.id, QUEUED, RUNNING
        self.database.change(*job_update(changes, *unended))

    def remove(self, job: Job, by: str) -> None:
        """Withdraw a job that should not be there. It is deleted once it is `removed`."""
        with self.database.transaction() as database:
            if not reread(database, job.id).withdrawn and self.is_signed(job):
                raise RefusalError(
                    "FAILED_PRECONDITION",
                    "a signed result cannot be removed; correct its accession number, or reopen "
                    "it and give no score",
                )
            self.rules.withdraw(database, job.id, f"{by} removed the job")
            # Should its files come again, they are a new job.
            database.execute(*job_update({"is_removed": True, "key": None}, "id = ?", job.id))
            database.execute("DELETE FROM dicom_instances WHERE job = ?", [job.id])
            self.orders.match(database, job.id)
        if job.state in ENDED and job.result is None:
            with suppress(RefusalError):
                self.delete(job)

    def delete(self, job: Job) -> None:
        """Remove a job and its files. It is marked first, so that a crash leaves no half job."""
        unchanged = f"id = ? AND state = ? AND NOT {_IS_NEEDED}", job.id, job.state
        if self.database.change(*job_update({"state": DELETING, "key": None}, *unchanged)):
            with suppress(FileNotFoundError):
                shutil.rmtree(self.folder(job))
            self.database.change("DELETE FROM jobs WHERE id = ?", [job.id])
        elif self._where(f"id = ? AND {_OWES}", job.id):
            raise RefusalError(
                "FAILED_PRECONDITION",
                "a result of the job has not been delivered; resend or dismiss it first",
            )
        elif rescan := self.rescan(job):
            message = f"its rescan, job {rescan.id}, waits for review; sign or remove that first"
            raise RefusalError("FAILED_PRECONDITION", message)

    def recover(self) -> None:
        """Requeue what was running when the server last stopped. It has used up no try."""
        self._finish_restore()
        for job in self._where("state = ?", RUNNING):
            shutil.rmtree(self.try_folder(job), ignore_errors=True)
        unended = "state IN (?, ?) AND (state = ? OR held_until)", QUEUED, RUNNING, RUNNING
        with self.database.transaction() as database:
            database.execute(*job_update({"state": QUEUED, "held_until": 0}, *unended))
            self.orders.recover(database)

    def _finish_restore(self) -> None:
        """At the first start on a restored store, allow for the messages that it does not know."""
        with self.database.transaction() as database:
            query = "UPDATE restores SET restored = ?1, caught_up = ?1 + ?2 WHERE restored IS NULL"
            if database.execute(query, [time.time(), CATCHING_UP_S]).rowcount:
                database.execute("UPDATE jobs SET is_restored = 1, is_unconfirmed = 1")
                database.execute("UPDATE orders SET is_restored = 1")
                self.issuer.correct_after_restore(database)

    def _where(self, condition: str, *values: object) -> list[Job]:
        return list(map(_job, self.database.read(f"SELECT * FROM jobs WHERE {condition}", values)))


def job_update(
    changes: dict[str, Any], condition: str, *values: object
) -> tuple[str, list[object]]:
    """The statement that makes these changes to jobs, and its values."""
    columns = ", ".join(f"{column} = ?" for column in [*changes, "changed"])
    statement = f"UPDATE jobs SET {columns} WHERE {condition}"
    return statement, [*changes.values(), time.time(), *values]


def reread(database: sqlite3.Connection, job_id: str) -> Job:
    """A job as the caller's transaction sees it."""
    query = "SELECT * FROM jobs WHERE id = ? AND state != ?"
    if not (row := database.execute(query, [job_id, DELETING]).fetchone()):
        raise RefusalError("NOT_FOUND", "no such job")
    return _job(row)


def _job(row: sqlite3.Row) -> Job:
    request = JobRequest(**json.loads(row["request"])) if row["request"] else JobRequest("", ())
    columns = {field.name: row[field.name] for field in fields(Job) if field.name != "request"}
    return Job(request=request, **columns)
