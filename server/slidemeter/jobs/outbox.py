"""Results on their way out: a delivery for each message and destination.

held <-> waiting -> sent | failed, and any that is not sent -> dismissed

Messages with one `result_id` are versions of one result, and each replaces those before it. That id
is the job's, or its order's. A message's `exposures` are the attempts that may have arrived.
"""

import json
import sqlite3
import time
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import NamedTuple, Self

from msgspec import structs

from slidemeter.jobs.database import Database
from slidemeter.jobs.order import ID_LENGTH, Order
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
UNCONFIRMED = "the server was restored; confirm that this job was not corrected or removed since"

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
IS_GIVEN_UP = f"(state = '{DISMISSED}' AND given_up_by != '' AND {_IS_LATEST})"
_IS_UNCONFIRMED = f"(state = '{HELD}' AND error = '{UNCONFIRMED}')"
_CAN_RESEND = (
    f"(state = '{WAITING}' OR {IS_GIVEN_UP} OR {_IS_UNCONFIRMED} "
    f"OR state IN ('{SENT}', '{FAILED}') AND {_IS_LATEST})"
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
    """The queue of deliveries in the job store. `jobs.issuing` fills it."""

    def __init__(self, database: Database, routes: Sequence[Route] = ()) -> None:
        self._database, self.routes = database, tuple(routes)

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
        return self._where(f"{IS_GIVEN_UP} ORDER BY id DESC LIMIT ?", limit)

    def counts(self) -> Counts:
        kinds = IS_OWED, _IS_TROUBLED, IS_GIVEN_UP
        counts = ", ".join(f"(SELECT count(*) FROM deliveries WHERE {kind})" for kind in kinds)
        return Counts(*self._database.read(f"SELECT {counts}")[0])

    def resend(self, delivery_id: int) -> bool:
        """Send a message again now, which confirms its job. False if it is held or outdated."""
        with self._database.transaction() as connection:
            query = f"SELECT * FROM deliveries WHERE id = ? AND {_CAN_RESEND}"
            if (row := connection.execute(query, [delivery_id]).fetchone()) is None:
                return False
            obstacle = ""
            if row["stage"] != WITHDRAWN:
                _confirm(connection, row["job"])
                obstacle = address_of(connection, row["job"])[1]
            error = "" if row["error"] == UNCONFIRMED else row["error"]
            state, error = (HELD, obstacle) if obstacle else (WAITING, error)
            connection.execute(
                "UPDATE deliveries SET state = ?, error = ?, due = 0, deferrals = 0, "
                "given_up_by = '', changed = ? WHERE id = ?",
                [state, error, time.time(), delivery_id],
            )
            connection.execute("DELETE FROM pauses WHERE destination = ?", [row["destination"]])
            return True

    def confirm_restore(self) -> int:
        """Hear that what a restore lost has been made good. Returns how many jobs waited for it."""
        with self._database.transaction() as connection:
            query = "UPDATE restores SET caught_up = min(caught_up, ?)"
            connection.execute(query, [time.time()])
            return _confirm(connection, None)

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


def _delivery(row: sqlite3.Row) -> Delivery:
    return replace(Delivery(*row), is_owed=bool(row[-2]), can_resend=bool(row[-1]))


def address_of(connection: sqlite3.Connection, job_id: str) -> tuple[Order | None, str]:
    """The order that a job answers, and why its messages must be held, if they must."""
    accession, stated, obstacle, is_unconfirmed = connection.execute(
        "SELECT jobs.accession, stated, obstacle, is_unconfirmed FROM jobs "
        "LEFT JOIN answers ON job = jobs.id "
        "LEFT JOIN orders ON orders.id = order_id WHERE jobs.id = ?",
        [job_id],
    ).fetchone()
    order = Order.from_stored(stated) if stated else None
    if not (accession or "").strip():
        return order, NO_ACCESSION
    return order, obstacle or (UNCONFIRMED if is_unconfirmed else "")


def _confirm(connection: sqlite3.Connection, job_id: str | None) -> int:
    """Release what a restore holds back of one job, or with None of all."""
    connection.execute(
        f"UPDATE deliveries SET state = '{WAITING}', error = '' "
        f"WHERE {_IS_UNCONFIRMED} AND job = ifnull(?, job)",
        [job_id],
    )
    query = "UPDATE jobs SET is_unconfirmed = 0 WHERE is_unconfirmed AND id = ifnull(?, id)"
    return connection.execute(query, [job_id]).rowcount
