"""A job's revisions. Each follows the one before, and goes out in its own transaction."""

import json
from typing import Any, NamedTuple

from slidemeter.jobs.database import Database
from slidemeter.jobs.issuing import Issuer
from slidemeter.jobs.outbox import FINAL, PRELIMINARY, WITHDRAWN, Outbox
from slidemeter.jobs.refusal import RefusalError
from slidemeter.jobs.standing import NO_SCORE as NO_SCORE
from slidemeter.jobs.standing import SIGN_OFF as SIGN_OFF
from slidemeter.jobs.standing import SIGNATURES, StandingRules
from slidemeter.jobs.store import DONE, Job
from slidemeter.results.record import SCORED, Record


class Revision(NamedTuple):
    """A reviewer's change, numbered from 1. Revision 0 is the result as it was written."""

    number: int
    reviewer: str
    created: float
    action: str
    summary: str

    @property
    def is_signed(self) -> bool:
        return self.action in SIGNATURES


class Standing(NamedTuple):
    """What one revision of a job counts for. `why_not` is why it is not its slide's result."""

    revision: int
    signature: Revision | None
    stage: str
    why_not: str | None


_COLUMNS = ", ".join(Revision._fields)


class Revisions:
    def __init__(self, database: Database, outbox: Outbox) -> None:
        self._database, self._rules = database, StandingRules(Issuer(outbox.routes))

    def listed(self, job: Job, limit: int = -1, before: int = 2**62) -> list[Revision]:
        """A job's revisions with numbers below `before`, newest first."""
        rows = self._database.read(
            f"SELECT {_COLUMNS} FROM revisions WHERE job = ? AND number < ? "
            "ORDER BY number DESC LIMIT ?",
            [job.id, before, limit],
        )
        return [Revision(*row) for row in rows]

    def latest(self, job: Job) -> Revision | None:
        return next(iter(self.listed(job, 1)), None)

    def standing(self, job: Job, number: int | None = None) -> Standing:
        """What a revision, or the latest, counts for now."""
        latest = last.number if (last := self.latest(job)) else 0
        issued = self.as_issued(job, latest if number is None else number)
        if job.withdrawn:
            return issued._replace(stage=WITHDRAWN, why_not=job.withdrawn)
        if issued.revision != latest:
            return issued._replace(stage=WITHDRAWN, why_not=f"revision {latest} replaces it")
        if job.rescan_of:
            why_not = f"it is a rescan, and job {job.rescan_of} stands until this one is signed"
            return issued._replace(why_not=why_not)
        return issued

    def as_issued(self, job: Job, number: int) -> Standing:
        """What a revision counted for when it was made."""
        if not number:
            return Standing(0, None, PRELIMINARY, None)
        query = f"SELECT {_COLUMNS}, stage FROM revisions WHERE job = ? AND number = ?"
        if not (rows := self._database.read(query, [job.id, number])):
            raise RefusalError("NOT_FOUND", "the job has no such revision")
        if (revision := Revision(*rows[0][:-1])).is_signed:
            return Standing(number, revision, rows[0]["stage"] or FINAL, None)
        return Standing(number, None, PRELIMINARY, None)

    def shortfall(self, job: Job, number: int) -> str | None:
        """Why a revision of a job that is done has not scored everything, if so."""
        if not number:
            return job.reason
        ((is_scored, reason),) = self._database.read(
            "SELECT json_extract(document, '$.status') = ?, json_extract(document, '$.reason') "
            "FROM revisions WHERE job = ? AND number = ?",
            [SCORED, job.id, number],
        )
        if not is_scored:
            return f"not evaluable: {reason}"
        return Record.from_json(self.result(job.id, number)).shortfall if job.reason else None

    def changes(self, job: Job) -> list[object]:
        query = "SELECT change FROM revisions WHERE job = ? ORDER BY number"
        return [json.loads(change) for (change,) in self._database.read(query, [job.id])]

    def result(self, job_id: str, number: int) -> dict[str, Any]:
        """A revision's `result.json`, as it was stored."""
        query = "SELECT document FROM revisions WHERE job = ? AND number = ?"
        if not (rows := self._database.read(query, [job_id, number])):
            raise RefusalError("NOT_FOUND", "the job has no such revision")
        return dict(json.loads(rows[0][0]))

    def add(self, job: Job, revision: Revision, change: object, record: Record) -> None:
        """Store a revision, and send it if it is signed. Only one can follow another."""
        stored = json.dumps(change), json.dumps(record.as_json(), allow_nan=False)
        with self._database.transaction() as database:
            query = "SELECT 1 FROM jobs WHERE id = ? AND state = ? AND withdrawn IS NULL"
            if not database.execute(query, [job.id, DONE]).fetchone():
                raise RefusalError(
                    "FAILED_PRECONDITION", "the job is superseded, withdrawn or deleted"
                )
            # The map of fields is large, so only the latest revision and signed ones keep it.
            database.execute(
                "UPDATE revisions SET document = json_remove(document, '$.fields') "
                "WHERE job = ? AND number = ? AND action NOT IN (?, ?)",
                [job.id, revision.number - 1, *SIGNATURES],
            )
            database.execute(
                f"INSERT INTO revisions (job, {_COLUMNS}, change, document) "
                "VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
                [job.id, *revision, *stored],
            )
            if revision.is_signed:
                self._rules.issue_signed(
                    database, job.id, record, revision.number, revision.reviewer
                )
