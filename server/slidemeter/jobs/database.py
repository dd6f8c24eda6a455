"""The data folder's SQLite files. A commit is on disk when it returns."""

import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from slidemeter.errors import UsageError
from slidemeter.files import sync

DATABASE_FILE = "jobs.sqlite"
BACKUP_FILE = "backup.sqlite"
READINGS_FOLDER = "readings"
READINGS_FILE = "readings.sqlite"
FIRST_SCHEMA = 3
# The first makes a store of `FIRST_SCHEMA`. Each later one raises the schema by one.
MIGRATIONS = (
    """
    CREATE TABLE tokens (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        name TEXT NOT NULL UNIQUE,
        role TEXT NOT NULL,
        sha256 TEXT NOT NULL UNIQUE,
        created REAL NOT NULL,
        revoked REAL
    );
    CREATE TABLE jobs (
        id TEXT PRIMARY KEY,
        token INTEGER NOT NULL REFERENCES tokens,
        key TEXT,
        state TEXT NOT NULL,
        size_bytes INTEGER NOT NULL,
        changed REAL NOT NULL,
        serial INTEGER UNIQUE,
        submitted REAL,
        request TEXT,
        fingerprint TEXT,
        name TEXT NOT NULL DEFAULT '',
        accession TEXT,
        rank INTEGER,
        attempt INTEGER NOT NULL DEFAULT 0,
        crashes INTEGER NOT NULL DEFAULT 0,
        held_until REAL NOT NULL DEFAULT 0,
        reason TEXT,
        scored INTEGER NOT NULL DEFAULT 0,
        result TEXT,
        superseded_by TEXT,
        UNIQUE (token, key)
    );
    CREATE INDEX jobs_by_turn ON jobs (state, rank, serial);
    CREATE INDEX jobs_by_age ON jobs (state, changed);
    CREATE INDEX jobs_by_token ON jobs (token, serial);
    CREATE INDEX jobs_by_accession ON jobs (accession, serial);
    CREATE INDEX jobs_by_successor ON jobs (superseded_by);
    CREATE TABLE files (
        job TEXT NOT NULL REFERENCES jobs ON DELETE CASCADE,
        place INTEGER NOT NULL,
        path TEXT NOT NULL,
        size_bytes INTEGER NOT NULL,
        PRIMARY KEY (job, place)
    ) WITHOUT ROWID;
    CREATE TABLE revisions (
        job TEXT NOT NULL REFERENCES jobs ON DELETE CASCADE,
        number INTEGER NOT NULL,
        reviewer TEXT NOT NULL,
        created REAL NOT NULL,
        action TEXT NOT NULL,
        summary TEXT NOT NULL,
        change TEXT NOT NULL,
        document TEXT NOT NULL,
        PRIMARY KEY (job, number)
    );
    CREATE TABLE deliveries (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        job TEXT NOT NULL REFERENCES jobs ON DELETE CASCADE,
        destination TEXT NOT NULL,
        stage TEXT NOT NULL,
        status TEXT NOT NULL,
        state TEXT NOT NULL,
        attempts INTEGER NOT NULL DEFAULT 0,
        error TEXT NOT NULL,
        control_id TEXT NOT NULL UNIQUE,
        created REAL NOT NULL,
        changed REAL NOT NULL,
        due REAL NOT NULL DEFAULT 0,
        content TEXT NOT NULL
    );
    CREATE INDEX deliveries_by_job ON deliveries (job, destination);
    CREATE INDEX deliveries_by_turn ON deliveries (state, destination, due);
    CREATE TABLE dicom_instances (
        job TEXT NOT NULL REFERENCES jobs ON DELETE CASCADE,
        uid TEXT NOT NULL,
        series TEXT NOT NULL,
        width_px INTEGER NOT NULL,
        size_bytes INTEGER NOT NULL,
        sha256 TEXT NOT NULL,
        PRIMARY KEY (job, uid)
    );
    CREATE INDEX dicom_instances_by_series ON dicom_instances (series);
    CREATE TABLE dicom_gaps (
        uid TEXT PRIMARY KEY,
        series TEXT NOT NULL,
        width_px INTEGER NOT NULL,
        part INTEGER NOT NULL
    )
    """,
    """
    ALTER TABLE jobs ADD COLUMN withdrawn TEXT;
    ALTER TABLE jobs ADD COLUMN rescan_of TEXT;
    ALTER TABLE jobs ADD COLUMN is_removed INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE jobs ADD COLUMN is_restored INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE jobs ADD COLUMN is_unconfirmed INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE jobs ADD COLUMN note TEXT NOT NULL DEFAULT '';
    ALTER TABLE jobs ADD COLUMN scan TEXT;
    UPDATE jobs SET scan = id;
    CREATE INDEX jobs_by_scan ON jobs (scan);
    CREATE INDEX jobs_by_rescan ON jobs (rescan_of);
    CREATE TABLE restores (backed_up REAL NOT NULL, restored REAL, caught_up REAL);
    UPDATE jobs SET accession = trim(accession);
    UPDATE jobs SET withdrawn = 'more of the slide arrived, and was scored as another job'
        WHERE superseded_by IS NOT NULL;
    ALTER TABLE revisions ADD COLUMN stage TEXT;
    UPDATE revisions SET stage = CASE WHEN EXISTS (
        SELECT 1 FROM revisions earlier WHERE earlier.job = revisions.job
        AND earlier.number < revisions.number AND earlier.action IN ('sign_off', 'no_score')
    ) THEN 'corrected' ELSE 'final' END WHERE action IN ('sign_off', 'no_score');
    CREATE TABLE conflicts (
        job TEXT NOT NULL REFERENCES jobs ON DELETE CASCADE,
        name TEXT NOT NULL,
        accession TEXT NOT NULL,
        slide_id TEXT NOT NULL,
        created REAL NOT NULL,
        PRIMARY KEY (job, accession)
    );
    CREATE TABLE orders (
        id TEXT PRIMARY KEY,
        placer TEXT NOT NULL,
        filler TEXT NOT NULL,
        accession TEXT NOT NULL,
        slide_id TEXT NOT NULL,
        assay TEXT NOT NULL,
        stated TEXT NOT NULL,
        received REAL NOT NULL,
        is_cancelled INTEGER NOT NULL,
        is_restored INTEGER NOT NULL DEFAULT 0,
        source TEXT
    );
    CREATE INDEX orders_by_placer ON orders (placer);
    CREATE INDEX orders_by_accession ON orders (accession);
    CREATE INDEX orders_by_source ON orders (source) WHERE source IS NOT NULL;
    CREATE TABLE answers (
        job TEXT PRIMARY KEY REFERENCES jobs ON DELETE CASCADE,
        order_id TEXT REFERENCES orders,
        obstacle TEXT NOT NULL
    );
    CREATE INDEX answers_by_order ON answers (order_id);
    CREATE TABLE pauses (destination TEXT PRIMARY KEY, until REAL NOT NULL);
    ALTER TABLE deliveries ADD COLUMN result_id TEXT NOT NULL DEFAULT '';
    ALTER TABLE deliveries ADD COLUMN exposures INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE deliveries ADD COLUMN deferrals INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE deliveries ADD COLUMN given_up_by TEXT NOT NULL DEFAULT '';
    UPDATE deliveries SET result_id = job, exposures = attempts;
    UPDATE deliveries SET given_up_by = 'an admin' WHERE state = 'dismissed' AND (
        stage = 'withdrawn' OR job IN (SELECT id FROM jobs WHERE superseded_by IS NULL)
    );
    CREATE INDEX deliveries_by_result ON deliveries (result_id, destination);
    """,
)


class Layout(NamedTuple):
    """A store's file, and the migrations that make its tables, from its first schema on."""

    file: str
    first_schema: int
    migrations: Sequence[str]


JOB_STORE = Layout(DATABASE_FILE, FIRST_SCHEMA, MIGRATIONS)


class Database:
    """A store's connections, for any thread. Reading never waits for a write."""

    def __init__(self, folder: Path, layout: Layout = JOB_STORE) -> None:
        path = folder / layout.file
        self._write_lock, self._read_lock = threading.Lock(), threading.Lock()
        if (folder / BACKUP_FILE).exists():
            raise UsageError(
                f"{folder} is a backup; `slidemeter restore` makes a data folder of it"
            )
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not path.exists():
                path.touch(0o600)
            self._writer, self._reader = _connect(path), _connect(path)
            self._migrate(path, layout)
            sync(folder)
        except (sqlite3.Error, OSError) as error:
            raise UsageError(f"{path} cannot be opened: {error}") from error

    def read(self, query: str, values: Sequence[Any] = ()) -> list[sqlite3.Row]:
        with self._read_lock:
            return self._reader.execute(query, values).fetchall()

    def change(self, statement: str, values: Sequence[Any] | dict[str, Any] = ()) -> int:
        """Run a statement as one transaction. Returns how many rows it changed."""
        with self.transaction() as connection:
            return connection.execute(statement, values).rowcount

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        with self._write_lock, self._writer:
            self._writer.execute("BEGIN IMMEDIATE")
            yield self._writer

    def copy_to(self, path: Path) -> None:
        """Write the store as it is at one moment. Writers go on meanwhile."""
        with self._read_lock, closing(sqlite3.connect(path)) as copy:
            self._reader.backup(copy)

    def close(self) -> None:
        with self._write_lock, self._read_lock:
            self._reader.close()
            self._writer.close()

    def _migrate(self, path: Path, layout: Layout) -> None:
        with self.transaction() as connection:
            (version,) = connection.execute("PRAGMA user_version").fetchone()
            if version >= layout.first_schema + len(layout.migrations):
                raise UsageError(f"{path} has schema {version}; upgrade Slidemeter to open it")
            if 0 < version < layout.first_schema:
                raise UsageError(
                    f"{path} has schema {version}, from before the first release, and cannot be "
                    "opened; give --data a new folder, and send the slides again"
                )
            for number, migration in enumerate(layout.migrations, start=layout.first_schema):
                if number <= version:
                    continue
                for statement in migration.split(";"):
                    connection.execute(statement)
                connection.execute(f"PRAGMA user_version = {number}")


def existing_database(folder: Path) -> Database:
    """Open the store of a server that has run before, without making a new one."""
    if not (folder / DATABASE_FILE).exists():
        raise UsageError(f"no server has used {folder}; start `slidemeter serve` on it first")
    return Database(folder)


def _connect(path: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(path, timeout=30, isolation_level=None, check_same_thread=False)
    connection.row_factory = sqlite3.Row
    connection.create_function("casefold", 1, lambda text: text and text.casefold())
    for pragma in ("journal_mode = WAL", "synchronous = FULL", "fullfsync = ON"):
        connection.execute(f"PRAGMA {pragma}")
    connection.execute("PRAGMA foreign_keys = ON")
    connection.execute("PRAGMA secure_delete = ON")
    return connection
