"""Which jobs the worklist has, and in what order."""

import sqlite3
from typing import NamedTuple

from slidemeter.jobs.database import Database
from slidemeter.jobs.outbox import IS_OWED
from slidemeter.jobs.standing import SIGNATURES

PAGE = 50
NO_LIMIT = 10**18 - 1
_LAST_ACTION = "(SELECT action FROM revisions WHERE job = {0}.id ORDER BY number DESC LIMIT 1)"
# A condition on the table that it is formatted with.
_MATCHES = (
    "{0}.serial NOTNULL AND {0}.state != 'deleting' AND ifnull(?1, {0}.token) = {0}.token "
    "AND NOT ({0}.is_removed AND NOT EXISTS "
    f"(SELECT 1 FROM deliveries WHERE job = {{0}}.id AND {IS_OWED})) "
    "AND (?2 = '' OR instr(casefold({0}.accession), ?2) "
    "OR instr(casefold({0}.name), ?2)) "
    "AND NOT (?3 AND ({0}.withdrawn NOTNULL OR {0}.state = 'cancelled' "
    f"OR ifnull({_LAST_ACTION}, '') IN {SIGNATURES}))"
)
_OF_ITS_ACCESSION = (
    "FROM jobs other INDEXED BY jobs_by_accession WHERE jobs.accession != '' "
    f"AND other.accession = jobs.accession AND {_MATCHES.format('other')}"
)


class Listing(NamedTuple):
    """`search` is any part of an accession number or a name. A `token` sees only its own jobs."""

    database: Database
    token: int | None
    search: str
    unsigned_only: bool

    def page(self, before: int, is_grouped: bool) -> tuple[list[str], int | None]:
        """Job ids, newest first, and the serial to go on from.

        If grouped, an accession's jobs all follow its newest, and a page ends with a whole group.
        """
        is_newest = f"NOT EXISTS (SELECT 1 {_OF_ITS_ACCESSION} AND other.serial > jobs.serial)"
        heads = self._read(
            "SELECT id, serial, accession FROM jobs WHERE serial < ?4 "
            f"AND {_MATCHES.format('jobs')} AND {is_newest if is_grouped else 1} "
            f"ORDER BY serial DESC LIMIT {PAGE + 1}",
            before,
        )
        ids: list[str] = []
        for job_id, serial, accession in heads:
            if len(ids) >= PAGE:
                return ids, before
            ids += self._of_accession(accession) if is_grouped and accession else [job_id]
            before = serial
        return ids, None

    def _of_accession(self, accession: str) -> list[str]:
        query = f"SELECT id FROM jobs WHERE accession = ?4 AND {_MATCHES.format('jobs')}"
        return [row[0] for row in self._read(f"{query} ORDER BY serial DESC", accession)]

    def _read(self, query: str, value: object) -> list[sqlite3.Row]:
        """The parameters are the token, the search, `unsigned_only`, and this value."""
        return self.database.read(
            query, [self.token, self.search.casefold(), self.unsigned_only, value]
        )
