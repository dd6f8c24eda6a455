"""What the client remembers between runs, in SQLite files that one process holds at a time."""

import hashlib
import sqlite3
import uuid
from collections.abc import Iterator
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
        database = _open_exclusively(path := state_file("upload", *facts), "keys (key TEXT)")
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
    """A slide that was sent. `outcome` is scored, unscored, unknown, or None while awaited."""

    options: str  # a digest
    outcome: str | None


class WatchRecord:
    """The watcher's record: the content behind each set of stamps, and each content's job."""

    def __init__(self, path: Path) -> None:
        try:
            self._database = _open_exclusively(
                path,
                "seen (stamps TEXT PRIMARY KEY, content TEXT)",
                "sent (content TEXT PRIMARY KEY, job_id TEXT, options TEXT, outcome TEXT)",
            )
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
        row = self._database.execute(
            "SELECT options, outcome FROM sent WHERE content = ?", [content]
        )
        return next(map(Sent._make, row), None)

    def note_sent(self, content: str, options: str, job_id: str | None) -> None:
        values = content, job_id, options, None if job_id else "unknown"
        self._database.execute("REPLACE INTO sent VALUES (?, ?, ?, ?)", values)

    def followed(self) -> list[str]:
        return [
            id for (id,) in self._database.execute("SELECT job_id FROM sent WHERE outcome IS NULL")
        ]

    def note_ended(self, job_id: str, outcome: str) -> None:
        self._database.execute("UPDATE sent SET outcome = ? WHERE job_id = ?", [outcome, job_id])

    def close(self) -> None:
        self._database.close()


def _open_exclusively(path: Path, *tables: str) -> sqlite3.Connection:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    database = sqlite3.connect(path, timeout=0, isolation_level=None)
    try:
        database.execute("PRAGMA locking_mode = EXCLUSIVE")
        database.execute("BEGIN EXCLUSIVE")
        if database.execute("PRAGMA user_version").fetchone()[0] > 1:
            raise sqlite3.DatabaseError("a later version of the client wrote it")
        database.execute("PRAGMA user_version = 1")
        for table in tables:
            database.execute(f"CREATE TABLE IF NOT EXISTS {table}")
        database.execute("COMMIT")
    except sqlite3.Error:
        database.close()
        raise
    return database
