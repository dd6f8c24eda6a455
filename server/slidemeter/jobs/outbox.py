"""Results on their way out: a delivery for each message and destination.

held <-> waiting -> sent | failed, and any that is not sent -> dismissed

Messages with one `result_id` are versions of one result, and each replaces those before it. That id
is the job's, or its order's. A message's `exposures` are the attempts that may have arrived.
"""

import json
import secrets
import sqlite3
import time
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import NamedTuple, Self

from msgspec import structs

from slidemeter.assays.registry import ASSAYS
from slidemeter.jobs.database import Database
from slidemeter.jobs.order import ID_LENGTH, Order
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
READDRESSED = "the result is sent again under other order numbers"
RESTORED = "the server was restored from a backup"

# Conditions on `deliveries`.
_IS_LATEST = (
    "NOT EXISTS (SELECT 1 FROM deliveries later WHERE later.result_id = deliveries.result_id "
    "AND later.destination = deliveries.destination AND later.id > deliveries.id)"
)
IS_OWED = (
    f"(deliveries.state IN ('{WAITING}', '{HELD}', '{FAILED}') "
    f"AND (deliveries.state != '{FAILED}' OR {_IS_LATEST}))"
)
_IS_TROUBLED = f"({IS_OWED} AND error != '')"
_IS_GIVEN_UP = f"(state = '{DISMISSED}' AND given_up_by != '' AND {_IS_LATEST})"
_CAN_RESEND = (
    f"(state = '{WAITING}' OR {_IS_GIVEN_UP} OR state IN ('{SENT}', '{FAILED}') AND {_IS_LATEST})"
)
_STEM = f"substr(deliveries.result_id, 1, {ID_LENGTH})"
# The messages of a job or an order keep their order, and follow a superseded job's withdrawal.
_HAS_ITS_TURN = (
    "NOT EXISTS (SELECT 1 FROM deliveries earlier INDEXED BY deliveries_by_job WHERE earlier.job "
    "IN (SELECT id FROM jobs WHERE id = deliveries.job OR superseded_by = deliveries.job "
    "UNION SELECT job FROM deliveries same "
    f"WHERE same.result_id BETWEEN {_STEM} AND {_STEM} || '~') "
    "AND earlier.destination = deliveries.destination AND earlier.id < deliveries.id "
    f"AND earlier.state = '{WAITING}')"
)


class Route(NamedTuple):
    """A destination's name, and whether it wants nothing before a sign-off."""

    name: str
    signed_only: bool = False


@dataclass(frozen=True)
class Delivery:
    """One message to one destination. `status` is its `stage`, or `NO_SCORE`.

    `deferrals` are the answers that neither accepted nor rejected it. A dismissed one has a
    `given_up_by` if a person gave it up, and none if its result no longer stands.
    """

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
    result_id: str
    deferrals: int
    given_up_by: str
    accession: str
    is_owed: bool
    can_resend: bool


class Counts(NamedTuple):
    owed: int
    troubled: int
    given_up: int


@dataclass(frozen=True)
class Payload:
    """What a delivery says, and the `order` that it answers. `reason` is why there is no score."""

    record: Record | None
    revision: int = 0
    reviewer: str | None = None
    reason: str | None = None
    order: Order | None = None
    follows_restore: bool = False

    @classmethod
    def from_stored(cls, text: str) -> Self:
        stored = json.loads(text)
        result, order = stored.pop("document"), stored.pop("order", None)
        record = Record.from_json(result) if result else None
        return cls(record, order=Order.from_stored(order) if order else None, **stored)

    def as_stored(self) -> str:
        """As JSON, without the result's map of fields, which is large and goes in no message."""
        stored = dict(vars(self), order=self.order and self.order.as_stored())
        del stored["record"]
        result = structs.replace(self.record, fields=[]).as_json() if self.record else None
        return json.dumps({"document": result, **stored}, allow_nan=False)


_DERIVED = {
    "accession": "(SELECT ifnull(accession, '') FROM jobs WHERE id = job)",
    "is_owed": IS_OWED,
    "can_resend": _CAN_RESEND,
}
_COLUMNS = ", ".join(_DERIVED.get(field.name, field.name) for field in fields(Delivery))


class Outbox:
    """The deliveries in the job store. A method with a `connection` works in its transaction."""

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
            "SELECT superseded_by, json_extract(request, '$.trial') AS is_trial, "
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
        order, obstacle = _address(connection, job_id)
        payload = Payload(record, revision, reviewer, None if is_scored else reason, order)
        for name, signed_only in self.routes:
            if not (signed_only and stage == PRELIMINARY):
                _insert(connection, job_id, name, stage, payload, obstacle)

    def follows_a_final(self, connection: sqlite3.Connection, job_id: str) -> bool:
        """Whether a job's next signed message is a correction to some destination."""
        return _may_have_a_final(connection, job_id, _address(connection, job_id)[0], None)

    def withdraw(
        self, connection: sqlite3.Connection, job_id: str, reason: str, everywhere: bool = False
    ) -> None:
        """Dismiss what a job still owes, and send a withdrawal wherever it may have arrived.

        After a restore, that is `everywhere`.
        """
        standing = _standing_messages(connection, job_id)
        told = {each["destination"] for each in standing if _retract(connection, each, reason)}
        order, obstacle = _address(connection, job_id)
        for name, _ in self.routes if everywhere and not obstacle else ():
            if name not in told:
                _insert(connection, job_id, name, WITHDRAWN, Payload(None, 0, None, reason, order))

    def readdress(self, connection: sqlite3.Connection, job_id: str) -> None:
        """Bring a job's messages into line with its accession number and its order."""
        order, obstacle = _address(connection, job_id)
        for latest in _standing_messages(connection, job_id):
            is_same = latest["result_id"] == (order.result_id if order else job_id)
            if is_same and (not obstacle or latest["state"] in (HELD, DISMISSED)):
                connection.execute(
                    "UPDATE deliveries SET state = ?, error = ? "
                    "WHERE job = ? AND destination = ? AND state = ?",
                    [HELD if obstacle else WAITING, obstacle, job_id, latest["destination"], HELD],
                )
                continue
            _retract(connection, latest, obstacle or READDRESSED)
            payload = replace(Payload.from_stored(latest["content"]), order=order)
            stage = PRELIMINARY if latest["stage"] == PRELIMINARY else FINAL
            _insert(connection, job_id, latest["destination"], stage, payload, obstacle)

    def correct_after_restore(self, connection: sqlite3.Connection) -> None:
        """Send every standing result again, since messages that were lost may have replaced it.

        A signed one goes as a correction. Another may have had a final, so it is withdrawn first.
        """
        # A webhook's receiver goes by these ids, so they must pass those that were lost.
        connection.execute("DELETE FROM sqlite_sequence WHERE name = 'deliveries'")
        connection.execute(
            "INSERT INTO sqlite_sequence VALUES ('deliveries', ?)", [int(1000 * time.time())]
        )
        connection.execute("UPDATE deliveries SET exposures = exposures + (state != ?)", [HELD])
        jobs = connection.execute(
            "SELECT id, EXISTS (SELECT 1 FROM revisions WHERE job = id AND stage IS NOT NULL) "
            "FROM jobs WHERE state IN ('done', 'failed') AND withdrawn IS NULL ORDER BY 2, serial"
        ).fetchall()
        for job_id, is_signed in jobs:
            if _address(connection, job_id)[1]:
                continue
            standing = _standing_messages(connection, job_id)
            if not is_signed:
                self.withdraw(connection, job_id, RESTORED, everywhere=True)
            for latest in standing:
                _dismiss(connection, latest, RESTORED)
                payload = replace(Payload.from_stored(latest["content"]), follows_restore=True)
                stage = PRELIMINARY if latest["stage"] == PRELIMINARY else CORRECTED
                _insert(connection, job_id, latest["destination"], stage, payload)

    def deliveries(
        self, job_id: str | None = None, troubled_only: bool = False, limit: int = 200
    ) -> list[Delivery]:
        """List deliveries, newest first. A troubled one is still owed, and has an error."""
        conditions = ["?1 IS NULL" if job_id is None else "job = ?1"]
        if troubled_only:
            conditions.append(_IS_TROUBLED)
        return self._where(f"{' AND '.join(conditions)} ORDER BY id DESC LIMIT ?2", job_id, limit)

    def owed(self, limit: int = 200) -> list[Delivery]:
        """The messages that have yet to arrive, oldest first."""
        return self._where(f"{IS_OWED} ORDER BY id LIMIT ?", limit)

    def given_up(self, limit: int = 200) -> list[Delivery]:
        """The messages that a person gave up and that still stand, newest first."""
        return self._where(f"{_IS_GIVEN_UP} ORDER BY id DESC LIMIT ?", limit)

    def counts(self) -> Counts:
        kinds = IS_OWED, _IS_TROUBLED, _IS_GIVEN_UP
        counts = ", ".join(f"(SELECT count(*) FROM deliveries WHERE {kind})" for kind in kinds)
        return Counts(*self._database.read(f"SELECT {counts}")[0])

    def resend(self, delivery_id: int) -> bool:
        """Send a message again now. False if it is held, or no longer stands."""
        with self._database.transaction() as connection:
            query = f"SELECT * FROM deliveries WHERE id = ? AND {_CAN_RESEND}"
            if (row := connection.execute(query, [delivery_id]).fetchone()) is None:
                return False
            obstacle = "" if row["stage"] == WITHDRAWN else _address(connection, row["job"])[1]
            state, error = (HELD, obstacle) if obstacle else (WAITING, row["error"])
            connection.execute(
                "UPDATE deliveries SET state = ?, error = ?, due = 0, deferrals = 0, "
                "given_up_by = '', changed = ? WHERE id = ?",
                [state, error, time.time(), delivery_id],
            )
            connection.execute("DELETE FROM pauses WHERE destination = ?", [row["destination"]])
            return True

    def dismiss(self, delivery_id: int, by: str = "an admin") -> bool:
        """Give up on a delivery, so that its job can be deleted. It can still be resent."""
        return bool(
            self._database.change(
                "UPDATE deliveries SET state = ?, given_up_by = ?, changed = ? "
                "WHERE id = ? AND state IN (?, ?, ?)",
                [DISMISSED, by, time.time(), delivery_id, WAITING, HELD, FAILED],
            )
        )

    def claim(self, destination: str) -> Delivery | None:
        """Count an attempt at the next delivery. It stays waiting, so a crash repeats it."""
        turn = (
            "SELECT id FROM deliveries WHERE state = ?1 AND destination = ?2 AND due <= ?3 "
            "AND NOT EXISTS (SELECT 1 FROM pauses WHERE destination = ?2 AND until > ?3) "
            f"AND {_HAS_ITS_TURN} ORDER BY due, id LIMIT 1"
        )
        values = [WAITING, destination, time.time()]
        if not self._database.read(turn, values):
            return None
        with self._database.transaction() as connection:
            if (row := connection.execute(turn, values).fetchone()) is None:
                return None
            counted = "attempts = attempts + 1, exposures = exposures + 1"
            connection.execute(f"UPDATE deliveries SET {counted} WHERE id = ?", [row["id"]])
            query = f"SELECT {_COLUMNS} FROM deliveries WHERE id = ?"
            return _delivery(connection.execute(query, [row["id"]]).fetchone())

    def contents(self, delivery: Delivery) -> list[Payload]:
        """What the destination may still hold of this result, and last the delivery's own."""
        rows = self._database.read(
            "SELECT state, content FROM deliveries WHERE result_id = ? AND destination = ? "
            "AND id <= ? AND (exposures OR id = ?3) ORDER BY id",
            [delivery.result_id, delivery.destination, delivery.id],
        )
        last_sent = max((i for i, row in enumerate(rows) if row["state"] == SENT), default=0)
        return [Payload.from_stored(row["content"]) for row in rows[last_sent:]]

    def settle(
        self,
        delivery: Delivery,
        state: str,
        error: str = "",
        wait_s: float = 0,
        may_have_arrived: bool = True,
        is_deferral: bool = False,
    ) -> None:
        """End an attempt. One that was dismissed meanwhile stays so, unless it arrived."""
        self._database.change(
            "UPDATE deliveries SET state = :state, error = :error, due = :now + :wait_s, "
            "exposures = exposures - :has_missed, deferrals = deferrals + :is_deferral, "
            "given_up_by = '', changed = :now "
            "WHERE id = :id AND (state = :waiting OR :state = :sent)",
            {"id": delivery.id, "state": state, "error": error, "wait_s": wait_s}
            | {"has_missed": not may_have_arrived, "is_deferral": is_deferral}
            | {"now": time.time(), "waiting": WAITING, "sent": SENT},
        )

    def pause(self, destination: str, seconds: float) -> None:
        """Send a destination nothing for a while, even if the server is restarted."""
        values = [destination, time.time() + seconds]
        self._database.change("REPLACE INTO pauses VALUES (?, ?)", values)

    def fail_unrouted(self) -> int:
        """Fail the deliveries whose destination has left the configuration. Returns how many."""
        names = json.dumps([route.name for route in self.routes])
        return self._database.change(
            "UPDATE deliveries SET state = ?, error = ?, changed = ? "
            "WHERE state = ? AND destination NOT IN (SELECT value FROM json_each(?))",
            [FAILED, "the destination is no longer configured", time.time(), WAITING, names],
        )

    def count_owed(self, destination: str, state: str) -> int:
        query = f"SELECT count(*) FROM deliveries WHERE state = ? AND destination = ? AND {IS_OWED}"
        return int(self._database.read(query, [state, destination])[0][0])

    def longest_wait_s(self, destination: str) -> float:
        query = "SELECT min(created) FROM deliveries WHERE state = ? AND destination = ?"
        ((oldest,),) = self._database.read(query, [WAITING, destination])
        return 0.0 if oldest is None else time.time() - float(oldest)

    def _where(self, condition: str, *values: object) -> list[Delivery]:
        query = f"SELECT {_COLUMNS} FROM deliveries WHERE {condition}"
        return list(map(_delivery, self._database.read(query, values)))


def is_premature(assay: str, stage: str) -> bool:
    """Whether a message is unsigned, and of an assay that sends only what is signed."""
    return stage == PRELIMINARY and assay in ASSAYS and ASSAYS[assay].signed_only


def _delivery(row: sqlite3.Row) -> Delivery:
    return replace(Delivery(*row), is_owed=bool(row[-2]), can_resend=bool(row[-1]))


def _address(connection: sqlite3.Connection, job_id: str) -> tuple[Order | None, str]:
    """The order that a job answers, and why its messages must be held, if they must."""
    accession, stated, obstacle = connection.execute(
        "SELECT jobs.accession, stated, obstacle FROM jobs LEFT JOIN answers ON job = jobs.id "
        "LEFT JOIN orders ON orders.id = order_id WHERE jobs.id = ?",
        [job_id],
    ).fetchone()
    order = Order.from_stored(stated) if stated else None
    return order, (obstacle or "") if (accession or "").strip() else NO_ACCESSION


def _standing_messages(connection: sqlite3.Connection, job_id: str) -> list[sqlite3.Row]:
    """A job's latest message to each destination, unless that has been taken back."""
    return connection.execute(
        "SELECT * FROM deliveries WHERE id IN "
        "(SELECT max(id) FROM deliveries WHERE job = ? GROUP BY destination) "
        "AND stage != ? AND (state != ? OR given_up_by != '' OR exposures)",
        [job_id, WITHDRAWN, DISMISSED],
    ).fetchall()


def _dismiss(connection: sqlite3.Connection, latest: sqlite3.Row, reason: str) -> None:
    """Drop the results that a job has not sent to a destination. Its withdrawals are still owed."""
    connection.execute(
        "UPDATE deliveries SET state = ?, error = ?, given_up_by = '', changed = ? "
        f"WHERE job = ? AND destination = ? AND stage != ? AND ({IS_OWED} OR {_IS_GIVEN_UP})",
        [DISMISSED, reason, time.time(), latest["job"], latest["destination"], WITHDRAWN],
    )


def _retract(connection: sqlite3.Connection, latest: sqlite3.Row, reason: str) -> bool:
    """Take a job's result back from one destination. Returns whether that must be told."""
    job_id, destination = latest["job"], latest["destination"]
    _dismiss(connection, latest, reason)
    query = (
        "SELECT stage FROM deliveries WHERE job = ? AND result_id = ? AND destination = ? "
        "AND (exposures OR stage = ? AND state = ?) ORDER BY id DESC"
    )
    values = [job_id, latest["result_id"], destination, WITHDRAWN, WAITING]
    last_told = connection.execute(query, values).fetchone()
    if last_told is None or last_told["stage"] == WITHDRAWN:
        return False
    payload = Payload(None, reason=reason, order=Payload.from_stored(latest["content"]).order)
    _insert(connection, job_id, destination, WITHDRAWN, payload)
    return True


def _may_have_a_final(
    connection: sqlite3.Connection, job_id: str, order: Order | None, destination: str | None
) -> bool:
    """Whether a destination, or with None any, may have had a final of this job or its order.

    A restore loses messages of the orders that it has, and of those that a restored slide answers.
    """
    query = (
        "SELECT 1 FROM deliveries WHERE result_id = ?1 AND ifnull(?2, destination) = destination "
        f"AND exposures AND stage IN {FINAL, CORRECTED} "
        "UNION SELECT 1 FROM jobs WHERE id = ?3 AND is_restored "
        "UNION SELECT 1 FROM orders, restores WHERE id = ?4 AND received < restored "
        "UNION SELECT 1 FROM jobs WHERE accession = ?5 AND is_restored "
        "AND (scan = (SELECT scan FROM jobs WHERE id = ?3) OR superseded_by = ?3)"
    )
    of_order = [order.id, order.accession] if order else [None, None]
    values = [order.result_id if order else job_id, destination, job_id, *of_order]
    return bool(connection.execute(query, values).fetchone())


def _insert(
    connection: sqlite3.Connection,
    job_id: str,
    destination: str,
    stage: str,
    payload: Payload,
    obstacle: str = "",
) -> None:
    result_id = payload.order.result_id if payload.order else job_id
    if stage == FINAL and _may_have_a_final(connection, job_id, payload.order, destination):
        stage = CORRECTED
    message = {
        "job": job_id,
        "destination": destination,
        "result_id": result_id,
        "stage": stage,
        "status": NO_SCORE if payload.reason and stage != WITHDRAWN else stage,
        "state": HELD if obstacle else WAITING,
        "error": obstacle,
        "control_id": secrets.token_hex(10).upper(),  # MSH-10 takes 20 characters
        "created": time.time(),
        "changed": time.time(),
        "content": payload.as_stored(),
    }
    places = ", ".join(f":{column}" for column in message)
    connection.execute(f"INSERT INTO deliveries ({', '.join(message)}) VALUES ({places})", message)
