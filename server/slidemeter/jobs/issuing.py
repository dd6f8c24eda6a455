"""Which messages a destination is owed: a result, its correction or its withdrawal."""

import secrets
import sqlite3
import time
from collections.abc import Sequence
from dataclasses import replace

from slidemeter.assays.registry import ASSAYS
from slidemeter.jobs.order import Order
from slidemeter.jobs.outbox import (
    CORRECTED,
    DISMISSED,
    FINAL,
    HELD,
    IS_GIVEN_UP,
    IS_OWED,
    NO_SCORE,
    PRELIMINARY,
    UNCONFIRMED,
    WAITING,
    WITHDRAWN,
    Payload,
    Route,
    address_of,
)
from slidemeter.jobs.refusal import RefusalError
from slidemeter.results.record import Record

READDRESSED = "the result is sent again under other order numbers"
RESTORED = "the server was restored from a backup"


class Issuer:
    """Puts messages in the outbox, in the transaction of the caller's `connection`."""

    def __init__(self, routes: Sequence[Route]) -> None:
        self.routes = routes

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
        order, obstacle = address_of(connection, job_id)
        payload = Payload(record, revision, reviewer, None if is_scored else reason, order)
        for name, signed_only in self.routes:
            if not (signed_only and stage == PRELIMINARY):
                _insert(connection, job_id, name, stage, payload, obstacle)

    def follows_a_final(self, connection: sqlite3.Connection, job_id: str) -> bool:
        """Whether a job's next signed message is a correction to some destination."""
        return _may_have_a_final(connection, job_id, address_of(connection, job_id)[0], None)

    def withdraw(
        self, connection: sqlite3.Connection, job_id: str, reason: str, everywhere: bool = False
    ) -> None:
        """Dismiss what a job still owes, and send a withdrawal wherever it may have arrived.

        After a restore, that is `everywhere`.
        """
        standing = _standing_messages(connection, job_id)
        told = {each["destination"] for each in standing if _retract(connection, each, reason)}
        order, obstacle = address_of(connection, job_id)
        for name, _ in self.routes if everywhere and obstacle in ("", UNCONFIRMED) else ():
            if name not in told:
                _insert(connection, job_id, name, WITHDRAWN, Payload(None, 0, None, reason, order))

    def readdress(self, connection: sqlite3.Connection, job_id: str) -> None:
        """Bring a job's messages into line with its accession number and its order."""
        order, obstacle = address_of(connection, job_id)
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
        """Issue every standing result again, since messages that were lost may have replaced it.

        A signed one goes as a correction. Another may have had a final, so it is withdrawn first.
        The results are held until someone confirms them, as their accession numbers may have been
        found wrong after the backup.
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
            if address_of(connection, job_id)[1] != UNCONFIRMED:
                continue
            standing = _standing_messages(connection, job_id)
            if not is_signed:
                self.withdraw(connection, job_id, RESTORED, everywhere=True)
            for latest in standing:
                _dismiss(connection, latest, RESTORED)
                payload = replace(Payload.from_stored(latest["content"]), follows_restore=True)
                stage = PRELIMINARY if latest["stage"] == PRELIMINARY else CORRECTED
                _insert(connection, job_id, latest["destination"], stage, payload, UNCONFIRMED)


def is_premature(assay: str, stage: str) -> bool:
    """Whether a message is unsigned, and of an assay that sends only what is signed."""
    return stage == PRELIMINARY and assay in ASSAYS and ASSAYS[assay].signed_only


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
        f"WHERE job = ? AND destination = ? AND stage != ? AND ({IS_OWED} OR {IS_GIVEN_UP})",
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

    A restore loses messages of orders from before it, and of those that a restored slide answers.
    """
    query = (
        "SELECT 1 FROM deliveries WHERE result_id = ?1 AND ifnull(?2, destination) = destination "
        f"AND exposures AND stage IN {FINAL, CORRECTED} "
        "UNION SELECT 1 FROM jobs WHERE id = ?3 AND is_restored "
        "UNION SELECT 1 FROM orders WHERE id = ?4 AND is_restored "
        "UNION SELECT 1 FROM jobs WHERE accession = ?5 AND is_restored "
        "AND (scan = (SELECT scan FROM jobs WHERE id = ?3) OR superseded_by = ?3)"
    )
    of_order = [order.id, order.accession] if order else [None, None]
    values = [order.result_id if order else job_id, destination, job_id, *of_order]
    return bool(connection.execute(query, values).fetchone())


def _has_only_lost(connection: sqlite3.Connection, destination: str, payload: Payload) -> bool:
    """Whether an order may have had messages that a restore lost, and has had none since."""
    query = (
        "SELECT 1 FROM orders WHERE id = ? AND is_restored AND NOT EXISTS "
        "(SELECT 1 FROM deliveries WHERE result_id = ? AND destination = ?)"
    )
    if not (order := payload.order):
        return False
    return bool(connection.execute(query, [order.id, order.result_id, destination]).fetchone())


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
    if stage == PRELIMINARY and not obstacle and _has_only_lost(connection, destination, payload):
        _insert(
            connection,
            job_id,
            destination,
            WITHDRAWN,
            Payload(None, 0, None, RESTORED, payload.order),
        )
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
