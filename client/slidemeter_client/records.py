"""What the client remembers between runs, in SQLite files that one process holds at a time."""

import hashlib
import sqlite3
import uuid
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from slidemeter_client.errors import ClientError


def digest_of(*facts: object) -> str:
    return hashlib.sha256(ascii(facts).encode()).hexdigest()


def state_file(kind: str, *facts: object) -> Path:
    return Path.home() / ".slidemeter-client" / f"{kind}-{digest_of(*facts)[:24]}.sqlite"


@contextmanager
def resumable_key(*facts: object) -> Iterator[str]:
    """A random key that a rerun gets again, until a run with it has come to its end.

    While another process holds it, or if it cannot be stored, the key is a fresh one.
    """
    key = uuid.uuid4().hex
    try:
        path = state_file("upload", *facts)
        database = _open_exclusively(path, [["CREATE TABLE keys (key TEXT)"]])
        if stored := database.execute("SELECT key FROM keys").fetchone():
            key = stored[0]
        else:
            database.execute("INSERT INTO keys VALUES (?)", [key])
    except (sqlite3.Error, OSError, RuntimeError):
        database = None
    if database is None:
        yield key
        return
    with closing(database):
        yield key
        database.execute("DELETE FROM keys")
    with suppress(OSError):
        path.unlink()


class Sent(NamedTuple):
    """A slide that was sent. `outcome` is scored, unscored, unknown, lost, or None if awaited."""

    options: str  # a digest
    outcome: str | None
    job_id: str | None
    key: str


class Followed(NamedTuple):
    """A job that the watcher keeps up with.

    `submitted` is by the server's clock. `reported` is a digest of the job as it was last told of,
    or None until it has ended. Version 1 of the record knew neither.
    """

    job_id: str
    submitted: float | None
    reported: str | None


REPORTED_BEFORE_UPGRADE = "version 1"
# Each raises the record's version by one.
_WATCH_MIGRATIONS = (
    (
        "CREATE TABLE seen (stamps TEXT PRIMARY KEY, content TEXT)",
        "CREATE TABLE sent (content TEXT PRIMARY KEY, job_id TEXT, options TEXT, outcome TEXT)",
    ),
    (
        "ALTER TABLE sent ADD COLUMN key TEXT",
        "UPDATE sent SET key = 'watch-' || content",
        "CREATE INDEX sent_by_job ON sent (job_id)",
        "CREATE TABLE followed (job_id TEXT PRIMARY KEY, submitted REAL, reported TEXT)",
        "INSERT OR IGNORE INTO followed SELECT job_id, NULL, "
        f"CASE WHEN outcome NOTNULL THEN '{REPORTED_BEFORE_UPGRADE}' END FROM sent "
        "WHERE job_id NOTNULL AND outcome IS NOT 'unknown'",
    ),
)


class WatchRecord:
    """The watcher's record: the content behind each set of stamps, and each content's job."""

    def __init__(self, path: Path) -> None:
        try:
            self._database = _open_exclusively(path, _WATCH_MIGRATIONS)
        except (sqlite3.Error, OSError) as error:
            raise ClientError(
                f"{path} cannot be used ({error}); is another watcher on it?"
            ) from error

    def content_of(self, stamps: str) -> str | None:
        row = self._database.execute("SELECT content FROM seen WHERE stamps = ?", [stamps])
        return next((str(content) for (content,) in row), None)

    def note_content(self, stamps: str, content: str) -> None:
        self._database.execute("REPLACE INTO seen VALUES (?, ?)", [stamps, content])

    def sent(self, content: str) -> Sent | None:
        query = "SELECT options, outcome, job_id, key FROM sent WHERE content = ?"
        return next(map(Sent._make, self._database.execute(query, [content])), None)

    def place_of(self, content: str) -> int:
        """Rises with the order in which contents were sent."""
        row = self._database.execute("SELECT rowid FROM sent WHERE content = ?", [content])
        return next((int(place) for (place,) in row), 2**62)

    def note_sent(self, content: str, options: str, key: str, job_id: str | None) -> None:
        values = content, job_id, options, None if job_id else "unknown", key
        self._database.execute("REPLACE INTO sent VALUES (?, ?, ?, ?, ?)", values)

    def follow(self, job_id: str, submitted: float) -> None:
        query = "INSERT OR IGNORE INTO followed VALUES (?, ?, NULL)"
        self._database.execute(query, [job_id, submitted])

    def awaited(self) -> list[Followed]:
        query = "SELECT * FROM followed WHERE reported IS NULL ORDER BY rowid"
        return list(map(Followed._make, self._database.execute(query)))

    def ended(self, after: str, limit: int) -> list[Followed]:
        """The jobs that have been reported, by id."""
        query = (
            "SELECT * FROM followed WHERE reported NOTNULL AND job_id > ? ORDER BY job_id LIMIT ?"
        )
        return list(map(Followed._make, self._database.execute(query, [after, limit])))

    def note_ended(self, job: Followed, outcome: str) -> None:
        self._note_outcome(job.job_id, outcome)
        self._database.execute("REPLACE INTO followed VALUES (?, ?, ?)", job)

    def note_gone(self, job_id: str, is_lost: bool) -> None:
        self._note_outcome(job_id, "lost" if is_lost else "unknown")
        self._database.execute("DELETE FROM followed WHERE job_id = ?", [job_id])

    def _note_outcome(self, job_id: str, outcome: str) -> None:
        self._database.execute("UPDATE sent SET outcome = ? WHERE job_id = ?", [outcome, job_id])

    def close(self) -> None:
        self._database.close()


def _open_exclusively(path: Path, migrations: Sequence[Sequence[str]]) -> sqlite3.Connection:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    database = sqlite3.connect(path, timeout=0, isolation_level=None)
    try:
        database.execute("PRAGMA locking_mode = EXCLUSIVE")
        database.execute("BEGIN EXCLUSIVE")
        (version,) = database.execute("PRAGMA user_version").fetchone()
        if version > len(migrations):
            raise sqlite3.DatabaseError("a later version of the client wrote it")
        for migration in migrations[version:]:
            for statement in migration:
                database.execute(statement)
        database.execute(f"PRAGMA user_version = {len(migrations)}")
        database.execute("COMMIT")
    except sqlite3.Error:
        database.close()
        raise
    return database
