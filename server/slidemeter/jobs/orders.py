"""The LIS's orders in the job store, and the jobs that answer them.

An order and its slide may come in either order, so `match` runs whenever one of them changes.
"""

import logging
import sqlite3
import sys
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

from slidemeter.assays.registry import DEFAULT_ASSAY
from slidemeter.jobs.database import Database
from slidemeter.jobs.issuing import Issuer
from slidemeter.jobs.matching import Candidate, matches
from slidemeter.jobs.order import Order
from slidemeter.jobs.refusal import RefusalError
from slidemeter.jobs.request import PRIORITIES, JobRequest
from slidemeter.jobs.standing import SLIDE, WAS_SIGNED, StandingRules

UNORDERED = "it waits for its order"
OTHER_PATIENT = "its order names another patient than the slide's DICOM header"
CANCELLED = "its order was cancelled"
PASSED_ON = "it got no score, so another slide answers its order"
EXPIRED = "no order came for it"
_NEVER = sys.float_info.max
_JOBS = (
    f"SELECT id, {SLIDE} AS slide, json_extract(request, '$.assay') AS assay, "
    "json_extract(request, '$.cutoffs') AS cutoffs, ifnull(scan, id), order_id, "
    "withdrawn IS NULL AND state != 'cancelled' AS stands, "
    "state IN ('done', 'failed') AND NOT scored "
    "AND NOT EXISTS (SELECT 1 FROM revisions WHERE job = jobs.id) AS is_lost, "
    "superseded_by IS NULL AND NOT is_removed AND (withdrawn IS NULL AND state != 'cancelled' "
    f"OR ifnull(withdrawn, reason) IN {CANCELLED, EXPIRED}) AS can_lend, "
    "state, obstacle, json_extract(request, '$.patient_id') AS patient_id "
    "FROM jobs LEFT JOIN answers ON job = id WHERE state NOT IN ('uploading', 'deleting') "
    "AND NOT ifnull(json_extract(request, '$.trial'), 0)"
)
_log = logging.getLogger("slidemeter")


class Instruction(NamedTuple):
    """What the LIS asks, and when it says that it first `asked`.

    A cancellation may give only an order number.
    """

    action: Literal["new", "change", "cancel"]
    order: Order
    asked: float | None = None


class Answer(NamedTuple):
    """The order that a job answers. An `obstacle` is why its result goes to no LIS for now."""

    order: Order | None
    obstacle: str
    is_cancelled: bool

    def as_json(self) -> dict[str, object]:
        order = self.order and self.order.as_json() | {"is_cancelled": self.is_cancelled}
        return {"order": order, "obstacle": CANCELLED if self.is_cancelled else self.obstacle}


class Orders:
    """A method with a `database` works in the caller's transaction.

    With `only_ordered`, a job that has no order stays in the queue until one comes.
    """

    def __init__(self, database: Database, issuer: Issuer, only_ordered: bool = False) -> None:
        self._database, self._issuer, self._only_ordered = database, issuer, only_ordered
        self._rules = StandingRules(issuer)

    def take(self, instructions: Sequence[Instruction]) -> bool:
        """Carry out all of one message, or none of it. It is on disk when this returns.

        Returns whether a slide that is here contradicts the patient of one of these orders.
        """
        with self._database.transaction() as database:
            left, stated = [], {order.id for _, order, _ in instructions}
            for action, order, asked in instructions:
                for earlier in _ended_by(database, action, order, stated):
                    self._cancel(database, earlier)
                    left.append(earlier.accession)
                if action != "cancel" and order.assay:
                    former = _place(database, order, may_differ=action == "change")
                    _mark_if_lost(database, order, asked)
                    left += [former] * (former != order.accession)
            # The withdrawal under an order's former accession must precede its new result.
            accessions = [*left, *(order.accession for _, order, _ in instructions)]
            for accession in filter(None, dict.fromkeys(accessions)):
                self._match(database, accession)
            query = "SELECT 1 FROM answers WHERE order_id = ? AND obstacle = ?"
            return any(database.execute(query, [id, OTHER_PATIENT]).fetchone() for id in stated)

    def directed(self, request: JobRequest, slide: str) -> JobRequest:
        """A new job's request as its order has it. Only the default assay gives way to another."""
        rows = self._database.read(
            "SELECT stated FROM orders WHERE accession = ? AND NOT is_cancelled AND (slide_id = ? "
            "OR slide_id = '' AND NOT EXISTS (SELECT 1 FROM answers JOIN jobs ON job = jobs.id "
            f"WHERE order_id = orders.id AND withdrawn IS NULL AND {SLIDE} != ?2)) "
            "ORDER BY assay != ?, slide_id = '', rowid",
            [request.accession.strip(), slide, request.assay],
        )
        order = Order.from_stored(rows[0]["stated"]) if rows else None
        if order is None or request.assay not in (order.assay, DEFAULT_ASSAY):
            return request
        return as_ordered(request, order)

    def match(self, database: sqlite3.Connection, job_id: str, is_new: bool = False) -> None:
        """Settle the orders of a job's accession. A job `is_new` when it is queued."""
        query = "SELECT accession FROM jobs WHERE id = ?"
        (accession,) = database.execute(query, [job_id]).fetchone()
        self._match(database, accession, job_id, is_new)

    def recover(self, database: sqlite3.Connection) -> None:
        """At a start, hold the jobs that wait for an order again, or let them go."""
        query = "SELECT job FROM answers WHERE obstacle = ?"
        for (job_id,) in database.execute(query, [UNORDERED]).fetchall():
            self._record(database, job_id, None, UNORDERED if self._only_ordered else "")

    def of(self, job_id: str) -> Answer | None:
        rows = self._database.read(
            "SELECT stated, obstacle, is_cancelled FROM answers LEFT JOIN orders ON id = order_id "
            "WHERE job = ?",
            [job_id],
        )
        for stated, obstacle, is_cancelled in rows:
            return Answer(stated and Order.from_stored(stated), obstacle, bool(is_cancelled))
        return None

    def next_to_score(self) -> tuple[Order, str] | None:
        """An order that needs a job of its own, and the job whose files that is to have."""
        query = "SELECT stated, source FROM orders WHERE source IS NOT NULL LIMIT 1"
        rows = self._database.read(query)
        return (Order.from_stored(rows[0]["stated"]), rows[0]["source"]) if rows else None

    def pass_over(self, order: Order, source: str) -> None:
        """Stop trying to make a job for an order, until its accession has news."""
        query = "UPDATE orders SET source = NULL WHERE id = ? AND source = ?"
        self._database.change(query, [order.id, source])

    def expire_jobs(self, before: float) -> int:
        """Cancel the jobs that have waited for an order since then. Returns how many."""
        return self._database.change(
            "UPDATE jobs SET state = 'cancelled', reason = ?, changed = ? WHERE state = 'queued' "
            "AND submitted < ? AND id IN (SELECT job FROM answers WHERE obstacle = ?)",
            [EXPIRED, time.time(), before, UNORDERED],
        )

    def forget(self, before: float) -> None:
        """Delete the orders that were last stated before then, unless they still have a job."""
        self._database.change(
            "DELETE FROM orders WHERE received < ? "
            "AND NOT EXISTS (SELECT 1 FROM answers WHERE order_id = orders.id)",
            [before],
        )

    def _cancel(self, database: sqlite3.Connection, order: Order) -> None:
        query = (
            f"SELECT id, {WAS_SIGNED} AS was_signed FROM jobs JOIN answers ON job = id "
            "WHERE order_id = ? AND withdrawn IS NULL"
        )
        for job_id, was_signed in database.execute(query, [order.id]).fetchall():
            query = "SELECT 1 FROM answers WHERE job = ? AND obstacle = ?"
            if database.execute(query, [job_id, OTHER_PATIENT]).fetchone():
                continue  # it never answered this order
            if was_signed:
                raise RefusalError("FAILED_PRECONDITION", "the order's result is signed already")
            self._rules.withdraw(database, job_id, CANCELLED)
        query = "UPDATE orders SET is_cancelled = 1, source = NULL, received = ? WHERE id = ?"
        database.execute(query, [time.time(), order.id])

    def _match(
        self, database: sqlite3.Connection, accession: str, job_id: str = "", is_new: bool = False
    ) -> None:
        query = "SELECT stated, is_cancelled FROM orders WHERE accession = ? ORDER BY rowid"
        orders = [(Order.from_stored(s), gone) for s, gone in database.execute(query, [accession])]
        # Without orders, the accession's other jobs are not concerned.
        if orders or not job_id:
            rows = database.execute(f"{_JOBS} AND accession = ? ORDER BY serial", [accession])
        else:
            rows = database.execute(f"{_JOBS} AND id = ?", [job_id])
        jobs = {row["id"]: row for row in rows}
        candidates = [Candidate(*row[: len(Candidate._fields)]) for row in jobs.values()]
        answered: dict[str, Order] = {}
        for order, own, source in matches([o for o, gone in orders if not gone], candidates):
            answered |= {job.id: order for job in own}
            database.execute("UPDATE orders SET source = ? WHERE id = ?", [source, order.id])
        sources = {s for (s,) in database.execute("SELECT source FROM orders WHERE source > ''")}

        # A job gives up an order before another takes it, so that its withdrawal goes first.
        for job in sorted((job for job in candidates if job.stands), key=lambda j: not j.order_id):
            row, ordered = jobs[job.id], answered.get(job.id)
            has_just_come = is_new and job.id == job_id
            if ordered:
                is_other = row["patient_id"] and ordered.patient_ids
                is_other = is_other and row["patient_id"] not in ordered.patient_ids
                obstacle = OTHER_PATIENT if is_other else ""
            elif job.order_id and job.is_lost:
                self._rules.withdraw(database, job.id, PASSED_ON)
                continue
            elif (
                has_just_come
                and row["state"] == "queued"
                and job.id not in sources
                and any(_calls_off(order, job) for order, gone in orders if gone)
            ):
                self._rules.withdraw(database, job.id, CANCELLED)
                continue
            else:
                must_wait = self._only_ordered and (has_just_come or job.order_id)
                obstacle = UNORDERED if must_wait or row["obstacle"] == UNORDERED else ""
            if ordered or obstacle or job.order_id:
                self._record(database, job.id, ordered, obstacle)
            if obstacle == OTHER_PATIENT != row["obstacle"]:
                _log.warning("job %s: %s, so its messages are held", job.id, obstacle)

    def _record(
        self, database: sqlite3.Connection, job_id: str, order: Order | None, obstacle: str
    ) -> None:
        database.execute("DELETE FROM answers WHERE job = ?", [job_id])
        if order or obstacle:
            values = [job_id, order and order.id, obstacle]
            database.execute("INSERT INTO answers VALUES (?, ?, ?)", values)
        queued = "UPDATE jobs SET {} WHERE id = ? AND state = 'queued'"
        if obstacle == UNORDERED:
            waits = queued.format("held_until = ?, reason = ?")
            database.execute(waits, [_NEVER, UNORDERED, job_id])
        else:
            goes = queued.format("held_until = 0, reason = NULL") + " AND reason = ?"
            database.execute(goes, [job_id, UNORDERED])
        if order:
            rank = PRIORITIES.index(order.priority)
            database.execute(queued.format("rank = min(rank, ?)"), [rank, job_id])
        self._issuer.readdress(database, job_id)


def as_ordered(request: JobRequest, order: Order) -> JobRequest:
    """A request with an order's assay and options, and the more urgent of the two priorities."""
    if order.assay != request.assay:
        sent_as = request.sent_as or request.assay
        request = replace(request, assay=order.assay, sent_as=sent_as, cutoffs="", reader="")
    return replace(
        request,
        cutoffs=order.cutoffs or request.cutoffs,
        exports=tuple(sorted({*request.exports, *order.exports})),
        priority=min(request.priority, order.priority, key=PRIORITIES.index),
    )


def _calls_off(cancelled: Order, job: Candidate) -> bool:
    return cancelled.covers(job.slide) and job.assay in (cancelled.assay, DEFAULT_ASSAY)


def _ended_by(
    database: sqlite3.Connection, action: str, order: Order, stated: set[str]
) -> list[Order]:
    """The open orders that an instruction cancels, or changes into another test or slide."""
    if action == "new":
        return []
    column, number = ("placer", order.placer) if order.placer else ("filler", order.given_filler)
    query = f"SELECT stated, is_cancelled FROM orders WHERE {column} = ?"
    known = [(Order.from_stored(s), gone) for s, gone in database.execute(query, [number])]
    if action == "cancel":
        meant = [
            (each, gone)
            for each, gone in known
            if order.code in ("", each.code) and order.slide_id in ("", each.slide_id)
        ]
        if not meant:
            raise RefusalError("NOT_FOUND", "no such order has been taken")
        return [each for each, gone in meant if not gone]
    still_open = [each for each, gone in known if not gone]
    if any(each.id == order.id for each in still_open):
        return []
    if len(others := [each for each in still_open if each.id not in stated]) > 1:
        message = "several orders have this number; cancel the one that is meant, and order anew"
        raise RefusalError("FAILED_PRECONDITION", message)
    return others


def _mark_if_lost(database: sqlite3.Connection, order: Order, asked: float | None) -> None:
    """Note an order that may have been answered before a restore lost it."""
    database.execute(
        "UPDATE orders SET is_restored = 1 WHERE id = ? AND EXISTS (SELECT 1 FROM restores "
        "WHERE ? < restored OR received < caught_up)",
        [order.id, asked],
    )


def _place(database: sqlite3.Connection, order: Order, may_differ: bool) -> str:
    """Store an order, unless it contradicts an open one. Returns its former accession number."""
    query = "SELECT stated FROM orders WHERE (id = ? OR accession = ?) AND NOT is_cancelled"
    former = order.accession
    for (stated,) in database.execute(query, [order.id, order.accession]).fetchall():
        other = Order.from_stored(stated)
        if other.id == order.id:
            if other.result_id != order.result_id and not may_differ:
                message = "this order came before with another patient or accession; change it (XO)"
                raise RefusalError("ALREADY_EXISTS", message)
            former = other.accession
        elif order.slide_id and (other.slide_id, other.assay) == (order.slide_id, order.assay):
            raise RefusalError("ALREADY_EXISTS", "this slide has an open order for this assay")
        elif (
            not may_differ
            and (other.covers(order.slide_id) or not order.slide_id)
            and order.patient_ids
            and other.patient_ids
            and {*order.patient_ids}.isdisjoint(other.patient_ids)
        ):
            raise RefusalError("ALREADY_EXISTS", "this slide has an open order of another patient")
    # The jobs of a cancelled order do not serve it when it is placed anew.
    cancelled = "SELECT id FROM orders WHERE id = ? AND is_cancelled"
    database.execute(f"DELETE FROM answers WHERE order_id = ({cancelled})", [order.id])
    columns = {name: getattr(order, name) for name in ("placer", "filler", "accession", "slide_id")}
    columns |= {"assay": order.assay, "stated": order.as_stored()}
    columns |= {"received": time.time(), "is_cancelled": False}
    database.execute(
        f"INSERT INTO orders (id, {', '.join(columns)}) VALUES (?{', ?' * len(columns)}) "
        f"ON CONFLICT (id) DO UPDATE SET {', '.join(f'{c} = excluded.{c}' for c in columns)}",
        [order.id, *columns.values()],
    )
    return former
