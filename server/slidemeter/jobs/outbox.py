"""Results on their way out: a delivery for each message and destination.

held -> waiting -> sent | failed, and any that is not sent -> dismissed
"""

import json
import secrets
import sqlite3
import time
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import NamedTuple, Self

from msgspec import structs

from slidemeter.assays.registry import ASSAYS
from slidemeter.jobs.database import Database
from slidemeter.jobs.refusal import RefusalError
from slidemeter.results.record import Record

PRELIMINARY = "preliminary"
FINAL = "final"
CORRECTED = "corrected"
WITHDRAWN = "withdrawn"
NO_SCORE = "no score"
WAITING = "waiting"
HELD = "held"
SENT = "sent"
FAILED = "failed"
DISMISSED = "dismissed"
NO_ACCESSION = "the job has no accession number"

# Conditions on `deliveries`. Every message is a whole result, so a later one replaces a failed one.
_IS_LATEST = (
    "NOT EXISTS (SELECT 1 FROM deliveries later WHERE later.job = deliveries.job "
    "AND later.destination = deliveries.destination AND later.id > deliveries.id)"
)
IS_OWED = (
    f"(deliveries.state IN ('{WAITING}', '{HELD}', '{FAILED}') "
    f"AND (deliveries.state != '{FAILED}' OR {_IS_LATEST}))"
)
_IS_TROUBLED = f"({IS_OWED} AND error != '')"
# A job's messages keep their order, and follow the withdrawal of the job that it supersedes.
_HAS_ITS_TURN = (
    "NOT EXISTS (SELECT 1 FROM deliveries earlier INDEXED BY deliveries_by_job WHERE earlier.job "
    "IN (SELECT id FROM jobs WHERE id = deliveries.job OR superseded_by = deliveries.job) "
    "AND earlier.destination = deliveries.destination AND earlier.id < deliveries.id "
    f"AND earlier.state = '{WAITING}')"
)


class Route(NamedTuple):
    """A destination's name, and whether it wants nothing before a sign-off."""

    name: str
    signed_only: bool = False


@dataclass(frozen=True)
class Delivery:
    """One message to one destination. `status` is its `stage`, or `NO_SCORE`."""

    id: int
    job: str
    destination: str
    stage: str
    status: str
    state: str
    attempts: int
    error: str
    control_id: str
    created: float
    changed: float


@dataclass(frozen=True)
class Payload:
    """What a delivery says. `reason` is why there is no score."""

    record: Record | None
    revision: int = 0
    reviewer: str | None = None
    reason: str | None = None

    @classmethod
    def from_stored(cls, text: str) -> Self:
        stored = json.loads(text)
        result = stored.pop("document")
        return cls(Record.from_json(result) if result else None, **stored)

    def as_stored(self) -> str:
        """As JSON, without the result's map of fields, which is large and goes in no message."""
        stored = dict(vars(self))
        record = stored.pop("record")
        result = structs.replace(record, fields=[]).as_json() if record else None
        return json.dumps({"document": result, **stored}, allow_nan=False)


_COLUMNS = ", ".join(field.name for field in fields(Delivery))


class Outbox:
    """The deliveries in the job store."""

    def __init__(self, database: Database, routes: Sequence[Route] = ()) -> None:
        self._database, self.routes = database, tuple(routes)

    def add(
        self,
        connection: sqlite3.Connection,
        job_id: str,
        stage: str,
        record: Record | None,
        revision: int = 0,
        reviewer: str | None = None,
        reason: str | None = None,
    ) -> None:
        """Queue a result for each destination, in the transaction that stores the result."""
        query = (
            "SELECT accession, superseded_by, json_extract(request, '$.trial') AS is_trial, "
            "json_extract(request, '$.assay') AS assay "
            "FROM jobs WHERE id = ? AND state != 'deleting'"
        )
        if (row := connection.execute(query, [job_id]).fetchone()) is None:
            raise RefusalError("NOT_FOUND", "no such job")
        if row["superseded_by"]:
            raise RefusalError("FAILED_PRECONDITION", "a later job of this slide supersedes it")
        if row["is_trial"] or is_premature(row["assay"], stage):
            return
        is_scored = record is not None and record.is_scored
        if not is_scored:
            reason = (record.reason if record else None) or reason or "no cause was recorded"
        payload = Payload(record, revision, reviewer, None if is_scored else reason)
        status = stage if is_scored else NO_SCORE
        is_held = not (row["accession"] or "").strip()
        for name, signed_only in self.routes:
            if not (signed_only and stage == PRELIMINARY):
                _insert(connection, job_id, name, stage, status, payload, is_held)

    def withdraw(self, connection: sqlite3.Connection, job_id: str, reason: str) -> None:
        """Dismiss what a job still owes, and send a withdrawal wherever it may have arrived."""
        connection.execute(
            f"UPDATE deliveries SET state = ?, error = ?, changed = ? WHERE job = ? AND {IS_OWED}",
            [DISMISSED, reason, time.time(), job_id],
        )
        query = "SELECT DISTINCT destination FROM deliveries WHERE job = ? AND attempts"
        for (name,) in connection.execute(query, [job_id]).fetchall():
            _insert(connection, job_id, name, WITHDRAWN, WITHDRAWN, Payload(None, reason=reason))

    def release(self, connection: sqlite3.Connection, job_id: str) -> None:
        """Let the messages go that were held for an accession number."""
        connection.execute(
            "UPDATE deliveries SET state = ?, error = '', changed = ? WHERE job = ? AND state = ?",
            [WAITING, time.time(), job_id, HELD],
        )

    def deliveries(
        self, job_id: str | None = None, troubled_only: bool = False, limit: int = 200
    ) -> list[Delivery]:
        """List deliveries, newest first. A troubled one is still owed, and has an error."""
        conditions = ["?1 IS NULL" if job_id is None else "job = ?1"]
        if troubled_only:
            conditions.append(_IS_TROUBLED)
        rows = self._database.read(
            f"SELECT {_COLUMNS} FROM deliveries WHERE {' AND '.join(conditions)} "
            "ORDER BY id DESC LIMIT ?2",
            [job_id, limit],
        )
        return [Delivery(*row) for row in rows]

    def resend(self, delivery_id: int) -> bool:
        """Send a message again now. False if it is held, or if a later one has replaced it."""
        return bool(
            self._database.write(
                "UPDATE deliveries SET state = :waiting, due = 0, changed = :now WHERE id = :id "
                f"AND (state = :waiting OR state IN (:sent, :failed) AND {_IS_LATEST}) "
                "RETURNING id",
                {"id": delivery_id, "now": time.time()}
                | {"waiting": WAITING, "sent": SENT, "failed": FAILED},
            )
        )

    def dismiss(self, delivery_id: int) -> bool:
        """Give up on a delivery, so that its job can be deleted."""
        return bool(
            self._database.write(
                "UPDATE deliveries SET state = ?, changed = ? WHERE id = ? AND state IN (?, ?, ?) "
                "RETURNING id",
                [DISMISSED, time.time(), delivery_id, WAITING, HELD, FAILED],
            )
        )

    def claim(self, destination: str) -> Delivery | None:
        """Count an attempt at the next delivery. It stays waiting, so a crash repeats it."""
        turn = (
            "SELECT id FROM deliveries WHERE state = ? AND destination = ? AND due <= ? "
            f"AND {_HAS_ITS_TURN} ORDER BY due, id LIMIT 1"
        )
        values = [WAITING, destination, time.time()]
        if not self._database.read(turn, values):
            return None
        rows = self._database.write(
            f"UPDATE deliveries SET attempts = attempts + 1 WHERE id = ({turn}) "
            f"RETURNING {_COLUMNS}",
            values,
        )
        return Delivery(*rows[0]) if rows else None

    def contents(self, delivery: Delivery) -> list[Payload]:
        """What the destination may still hold of this job, and last the delivery's own."""
        rows = self._database.read(
            "SELECT state, content FROM deliveries WHERE job = ? AND destination = ? AND id <= ? "
            "AND attempts ORDER BY id",
            [delivery.job, delivery.destination, delivery.id],
        )
        last_sent = max((i for i, row in enumerate(rows) if row["state"] == SENT), default=0)
        return [Payload.from_stored(row["content"]) for row in rows[last_sent:]]

    def settle(self, delivery: Delivery, state: str, error: str = "", wait_s: float = 0) -> None:
        """End an attempt. One that was dismissed meanwhile stays so, unless it arrived."""
        self._database.write(
            "UPDATE deliveries SET state = :state, error = :error, due = :now + :wait_s, "
            "changed = :now WHERE id = :id AND (state = :waiting OR :state = :sent)",
            {"id": delivery.id, "state": state, "error": error, "wait_s": wait_s}
            | {"now": time.time(), "waiting": WAITING, "sent": SENT},
        )

    def fail_unrouted(self) -> int:
        """Fail the deliveries whose destination has left the configuration. Returns how many."""
        unrouted = "state = ? AND destination NOT IN (SELECT value FROM json_each(?))"
        values = [WAITING, json.dumps([route.name for route in self.routes])]
        rows = self._database.write(
            f"UPDATE deliveries SET state = ?, error = ?, changed = ? WHERE {unrouted} "
            "RETURNING id",
            [FAILED, "the destination is no longer configured", time.time(), *values],
        )
        return len(rows)

    def count_owed(self, destination: str, state: str) -> int:
        query = f"SELECT count(*) FROM deliveries WHERE state = ? AND destination = ? AND {IS_OWED}"
        return int(self._database.read(query, [state, destination])[0][0])

    def longest_wait_s(self, destination: str) -> float:
        query = "SELECT min(created) FROM deliveries WHERE state = ? AND destination = ?"
        ((oldest,),) = self._database.read(query, [WAITING, destination])
        return 0.0 if oldest is None else time.time() - float(oldest)


def is_premature(assay: str, stage: str) -> bool:
    """Whether a message is unsigned, and of an assay that sends only what is signed."""
    return stage == PRELIMINARY and assay in ASSAYS and ASSAYS[assay].signed_only


def _insert(
    connection: sqlite3.Connection,
    job_id: str,
    destination: str,
    stage: str,
    status: str,
    payload: Payload,
    is_held: bool = False,
) -> None:
    state, error = (HELD, NO_ACCESSION) if is_held else (WAITING, "")
    control_id, now = secrets.token_hex(10).upper(), time.time()  # MSH-10 takes 20 characters
    stored = payload.as_stored()
    connection.execute(
        "INSERT INTO deliveries (job, destination, stage, status, state, error, control_id, "
        "created, changed, content) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        [job_id, destination, stage, status, state, error, control_id, now, now, stored],
    )
