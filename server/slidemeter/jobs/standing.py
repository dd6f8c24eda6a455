"""Which of a slide's jobs stands. Everything here happens in the caller's transaction.

Jobs with one accession number, slide and assay are rivals. The newest stands, unless an earlier one
is signed. Then the newest is a rescan: it sends nothing until it is signed itself.
"""

import sqlite3
import time

from slidemeter.jobs.issuing import RESTORED, Issuer
from slidemeter.jobs.outbox import CORRECTED, FINAL, PRELIMINARY
from slidemeter.results.record import Record

SIGN_OFF = "sign_off"
NO_SCORE = "no_score"
SIGNATURES = (SIGN_OFF, NO_SCORE)
RESCANNED = "a later job of the same slide replaces it"
# Conditions and values on `jobs`.
WAS_SIGNED = f"EXISTS (SELECT 1 FROM revisions WHERE job = jobs.id AND action IN {SIGNATURES})"
SLIDE = "ifnull(nullif(trim(json_extract(request, '$.slide_id')), ''), trim(name))"
_SERIES = "nullif(json_extract(request, '$.series'), '')"
# Without an accession number, only a DICOM series is known for the same slide.
_IDENTITY = f"accession, iif(accession = '', {_SERIES}, {SLIDE}), json_extract(request, '$.assay')"


class StandingRules:
    """Withdraws and issues results, so that each destination is left with those that stand."""

    def __init__(self, issuer: Issuer) -> None:
        self._issuer = issuer

    def rivals(self, database: sqlite3.Connection, job_id: str) -> list[sqlite3.Row]:
        """The `id` and `was_signed` of a job and of its rivals, oldest first."""
        return database.execute(
            f"SELECT id, {WAS_SIGNED} AS was_signed FROM jobs WHERE withdrawn IS NULL "
            f"AND state != 'deleting' AND ({_IDENTITY}) = "
            f"(SELECT {_IDENTITY} FROM jobs WHERE id = ? "
            f"AND (accession != '' OR {_SERIES} NOTNULL)) "
            "ORDER BY state != 'cancelled', serial",
            [job_id],
        ).fetchall()

    def settle_rivals(self, database: sqlite3.Connection, job_id: str) -> None:
        """Leave one standing job, and at most one rescan, of this job's slide and assay."""
        if len(rivals := self.rivals(database, job_id)) < 2:
            return
        newest = rivals[-1]["id"]
        standing = next((each["id"] for each in reversed(rivals) if each["was_signed"]), newest)
        successor = standing
        for rival, _ in rivals[:-1]:
            if rival == standing:
                successor = newest
            else:
                self.supersede(database, rival, successor, RESCANNED)
        if standing != newest:
            self.make_rescan(database, newest, standing)

    def make_rescan(self, database: sqlite3.Connection, job_id: str, of: str) -> None:
        query = "UPDATE jobs SET rescan_of = ?1 WHERE id = ?2 AND rescan_of IS NOT ?1"
        if database.execute(query, [of, job_id]).rowcount:
            self._issuer.withdraw(database, job_id, "the slide has a signed result already")

    def supersede(self, database: sqlite3.Connection, job_id: str, by: str, reason: str) -> None:
        query = "UPDATE jobs SET superseded_by = ?1 WHERE id = ?2 OR superseded_by = ?2"
        database.execute(query, [by, job_id])
        self.withdraw(database, job_id, reason)

    def withdraw(self, database: sqlite3.Connection, job_id: str, reason: str) -> None:
        """Stop a job, and take back what it has sent out. Its rescan no longer waits for it."""
        everywhere = _has_unknown_messages(database, job_id)
        query = "UPDATE jobs SET withdrawn = ?, rescan_of = NULL WHERE id = ? AND withdrawn IS NULL"
        if not database.execute(query, [reason, job_id]).rowcount:
            return
        database.execute(
            "UPDATE jobs SET state = 'cancelled', reason = ?, changed = ? "
            "WHERE id = ? AND state IN ('queued', 'running')",
            [reason, time.time(), job_id],
        )
        database.execute("UPDATE jobs SET rescan_of = NULL WHERE rescan_of = ?", [job_id])
        database.execute("DELETE FROM conflicts WHERE job = ?", [job_id])
        self._issuer.withdraw(database, job_id, reason, everywhere)

    def issue_preliminary(
        self, database: sqlite3.Connection, job_id: str, record: Record | None, reason: str | None
    ) -> None:
        """Send an unreviewed result, unless it is a rescan. It never follows a final one."""
        if database.execute("SELECT rescan_of FROM jobs WHERE id = ?", [job_id]).fetchone()[0]:
            return
        if _has_unknown_messages(database, job_id):
            self._issuer.withdraw(database, job_id, RESTORED, everywhere=True)
        self._issuer.add(database, job_id, PRELIMINARY, record, reason=reason)

    def issue_signed(
        self, database: sqlite3.Connection, job_id: str, record: Record, number: int, reviewer: str
    ) -> None:
        """Send a signed revision. A rescan takes over, unless its verdict is no score."""
        query = "SELECT rescan_of FROM jobs WHERE id = ?"
        if earlier := database.execute(query, [job_id]).fetchone()["rescan_of"]:
            if not record.is_scored:
                reason = "the rescan got no score, so the earlier result stands"
                self.supersede(database, job_id, earlier, reason)
                return
            self.supersede(database, earlier, job_id, RESCANNED)
        if record.is_scored:  # a store of schema 3 can have several standing jobs of one slide
            for rival, was_signed in self.rivals(database, job_id):
                if was_signed and rival != job_id:
                    self.supersede(database, rival, job_id, RESCANNED)
            self.settle_rivals(database, job_id)
        query = "SELECT 1 FROM revisions WHERE job = ? AND number < ? AND stage IS NOT NULL"
        was_issued = database.execute(query, [job_id, number]).fetchone()
        stage = CORRECTED if was_issued or self._issuer.follows_a_final(database, job_id) else FINAL
        query = "UPDATE revisions SET stage = ? WHERE job = ? AND number = ?"
        database.execute(query, [stage, job_id, number])
        self._issuer.add(database, job_id, stage, record, number, reviewer)


def _has_unknown_messages(database: sqlite3.Connection, job_id: str) -> bool:
    """Whether a restore may have lost messages of a job, and none has made up for them yet."""
    query = (
        "SELECT 1 FROM jobs WHERE id = ?1 AND is_restored AND rescan_of IS NULL "
        "AND NOT EXISTS (SELECT 1 FROM deliveries WHERE job = ?1)"
    )
    return bool(database.execute(query, [job_id]).fetchone())
