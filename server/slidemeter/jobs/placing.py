"""A new job's place: in the queue, and before, behind or instead of its slide's earlier jobs."""

import json
import sqlite3
import time
from collections.abc import Sequence
from dataclasses import asdict
from typing import NamedTuple

from slidemeter.jobs.refusal import RefusalError
from slidemeter.jobs.request import PRIORITIES, JobRequest
from slidemeter.jobs.standing import SIGNATURES
from slidemeter.jobs.store import DONE, FAILED, QUEUED, Job, Store, job_update, reread
from slidemeter.results.folders import read_record
from slidemeter.results.record import Record

MOVED = "the slide belongs under other identifiers"


class Sequel(NamedTuple):
    """How a new job follows an `earlier` one of the same files.

    One that `keeps_result` takes over the result and its revisions, under other identifiers.
    One that `is_beside` the earlier job, with another assay, leaves it standing.
    """

    earlier: Job
    note: str
    keeps_result: bool = False
    is_beside: bool = False


class Placing:
    """Each public method is one transaction, with the messages that follow from it."""

    def __init__(self, store: Store) -> None:
        self._store, self._rules = store, store.rules

    def enqueue(
        self,
        job: Job,
        request: JobRequest,
        name: str,
        fingerprint: str,
        max_queued: int,
        failure: str | None = None,
        sequel: Sequel | None = None,
    ) -> Job:
        """Make an upload a queued job. With a `failure`, it ends at once, for that reason."""
        with self._store.database.transaction() as database:
            self._store.check_room(max_queued)
            return self._enqueue(database, job, request, name, fingerprint, failure, sequel)

    def move(self, moves: Sequence[tuple[Job, JobRequest, Sequel]]) -> list[Job]:
        """Put uploads with other identifiers in the place of one scan's jobs: all, or none."""
        with self._store.database.transaction() as database:
            moved = [
                self._enqueue(database, job, request, sequel.earlier.name, "", None, sequel)
                for job, request, sequel in moves
            ]
            # A cancelled job would still lend the scan to an order of the wrong number.
            query = "SELECT id FROM jobs WHERE scan = ? AND serial < ? AND superseded_by IS NULL"
            for (left,) in database.execute(query, [moved[0].scan, moved[0].serial]).fetchall():
                self._rules.supersede(database, left, moved[0].id, MOVED)
            self._store.orders.match(database, moves[0][2].earlier.id)
            return moved

    def set_accession(self, job: Job, accession: str) -> Job:
        """Give a scan's jobs the accession number that they lack, and release their messages."""
        with self._store.database.transaction() as database:
            if reread(database, job.id).request.accession.strip():
                raise RefusalError("FAILED_PRECONDITION", "the job has an accession number already")
            query = "SELECT id FROM jobs WHERE scan = ? AND accession = '' AND withdrawn IS NULL"
            job_ids = {job.id, *(each for (each,) in database.execute(query, [job.scan]))}
            database.executemany(
                "UPDATE jobs SET accession = ?1, request = json_set(request, '$.accession', ?1) "
                "WHERE id = ?2",
                [(accession, each) for each in job_ids],
            )
            for each in job_ids:
                self._rules.settle_rivals(database, each)
            for each in job_ids:
                self._store.orders.match(database, each)
                self._store.issuer.readdress(database, each)
            return reread(database, job.id)

    def _enqueue(
        self,
        database: sqlite3.Connection,
        job: Job,
        request: JobRequest,
        name: str,
        fingerprint: str,
        failure: str | None,
        sequel: Sequel | None,
    ) -> Job:
        (serial,) = database.execute("SELECT ifnull(max(serial), 0) + 1 FROM jobs").fetchone()
        changes = {
            "state": FAILED if failure else QUEUED,
            "reason": failure,
            "serial": serial,
            "submitted": time.time(),
            "request": json.dumps(asdict(request)),
            "fingerprint": fingerprint,
            "name": name,
            "accession": request.accession.strip(),
            "rank": PRIORITIES.index(request.priority),
        }
        database.execute(*job_update(changes, "id = ?", job.id))
        if sequel:
            self._take_over(database, reread(database, job.id), sequel)
        self._rules.settle_rivals(database, job.id)
        self._store.orders.match(database, job.id, is_new=True)
        if (job := reread(database, job.id)).state in (DONE, FAILED):
            self._issue(database, job)
        return job

    def _take_over(self, database: sqlite3.Connection, job: Job, sequel: Sequel) -> None:
        """Put a new job in the earlier one's place, or behind it if that is signed."""
        earlier = reread(database, sequel.earlier.id)
        if earlier.superseded_by or earlier.is_removed:
            raise RefusalError("FAILED_PRECONDITION", f"the job is withdrawn: {earlier.withdrawn}")
        changes = {"note": sequel.note, "scan": earlier.scan, "size_bytes": earlier.size_bytes}
        database.execute(*job_update(changes, "id = ?", job.id))
        database.execute(
            "INSERT INTO dicom_instances SELECT ?, uid, series, width_px, size_bytes, sha256 "
            "FROM dicom_instances WHERE job = ?",
            [job.id, earlier.id],
        )
        if not sequel.keeps_result:  # so nobody has just given its identifiers
            database.execute(
                "UPDATE jobs SET is_unconfirmed = "
                "(SELECT is_unconfirmed FROM jobs WHERE id = ?) WHERE id = ?",
                [earlier.id, job.id],
            )
        if sequel.is_beside:
            return
        waiting = self._store.rescan(earlier)
        if sequel.keeps_result:
            self._copy_result(database, sequel.earlier, job)
            self._rules.supersede(database, earlier.id, job.id, MOVED)
            if waiting and waiting.state in (DONE, FAILED):  # it stands now
                self._issue(database, waiting)
        elif earlier.withdrawn or not self._store.is_signed(earlier):
            self._rules.supersede(
                database, earlier.id, job.id, "the slide is scored again, as another job"
            )
        elif earlier.request.assay == job.request.assay:
            if waiting:
                self._rules.supersede(
                    database, waiting.id, job.id, "the slide is scored again, as another job"
                )
            self._rules.make_rescan(database, job.id, earlier.id)

    def _copy_result(self, database: sqlite3.Connection, earlier: Job, job: Job) -> None:
        rivals = self._rules.rivals(database, job.id)
        if self._store.is_signed(earlier) and any(rival["was_signed"] for rival in rivals):
            message = "that accession number has a signed result for this slide and assay already"
            raise RefusalError("ALREADY_EXISTS", message)
        if earlier.result:
            ending = {"state": DONE, "reason": earlier.reason, "scored": earlier.scored}
            database.execute(*job_update(ending | {"result": earlier.result}, "id = ?", job.id))
            columns = "number, reviewer, created, action, summary, change, document"
            database.execute(
                f"INSERT INTO revisions (job, {columns}) "
                f"SELECT ?, {columns} FROM revisions WHERE job = ?",
                [job.id, earlier.id],
            )

    def _issue(self, database: sqlite3.Connection, job: Job) -> None:
        """Send a job that has ended as it came in: its last signed revision, or its result."""
        if signed := database.execute(
            "SELECT document, number, reviewer FROM revisions "
            f"WHERE job = ? AND action IN {SIGNATURES} ORDER BY number DESC",
            [job.id],
        ).fetchone():
            record = Record.from_json(json.loads(signed["document"]))
            self._rules.issue_signed(database, job.id, record, signed["number"], signed["reviewer"])
        else:
            original = read_record(self._store.result_folder(job)) if job.result else None
            self._rules.issue_preliminary(database, job.id, original, job.reason)
