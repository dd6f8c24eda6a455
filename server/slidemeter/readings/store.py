"""The studies of a data folder: one SQLite file, and a folder of slides for each."""

import shutil
import time
from collections import defaultdict
from contextlib import AbstractContextManager
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import msgspec

from slidemeter.errors import UsageError
from slidemeter.files import Staging, locked, staging_in, sync
from slidemeter.jobs.database import READINGS_FILE, READINGS_FOLDER, Database, Layout
from slidemeter.jobs.refusal import RefusalError
from slidemeter.readings.checking import check
from slidemeter.readings.design import Study
from slidemeter.readings.entries import Entry, Reading

# The schema's number is also the format of the JSON in `design` and `entry`.
_LAYOUT = Layout(
    READINGS_FILE,
    first_schema=1,
    migrations=(
        """
        CREATE TABLE studies (
            id TEXT PRIMARY KEY,
            name TEXT NOT NULL UNIQUE,
            closed REAL,
            design TEXT NOT NULL
        );
        CREATE TABLE entries (
            id INTEGER PRIMARY KEY,
            study TEXT NOT NULL REFERENCES studies ON DELETE CASCADE,
            reader TEXT NOT NULL,
            round INTEGER NOT NULL,
            case_index INTEGER NOT NULL,
            time REAL NOT NULL,
            action TEXT NOT NULL,
            entry TEXT NOT NULL
        );
        CREATE INDEX entries_by_reading ON entries (study, reader, round, case_index, id, action);
        CREATE TABLE hand_ins (
            study TEXT NOT NULL REFERENCES studies ON DELETE CASCADE,
            reader TEXT NOT NULL,
            round INTEGER NOT NULL,
            time REAL NOT NULL,
            PRIMARY KEY (study, reader, round)
        )
        """,
    ),
)
_ENTRY = msgspec.json.Decoder(Entry)
_OF_ROUND = "study = ? AND reader = ? AND round = ?"


class Turn(NamedTuple):
    """One reader's round of a study. Rounds count from 1."""

    study: Study
    reader: str
    round: int

    @property
    def key(self) -> tuple[str, str, int]:
        return self.study.id, self.reader, self.round


class Progress(NamedTuple):
    """Where a reader stands: the round that is theirs now or next, and its answered cases."""

    turn: Turn
    state: str
    opens: float | None
    answered: set[int]


class Studies:
    """For any thread, and for several processes at once. Every method blocks."""

    def __init__(self, data: Path) -> None:
        self.root = data / READINGS_FOLDER
        self._database = Database(self.root, _LAYOUT)
        sync(data)
        self._design = lru_cache(64)(self._read_design)

    def close(self) -> None:
        self._database.close()

    def listed(self) -> list[Study]:
        rows = self._database.read("SELECT id FROM studies ORDER BY rowid DESC")
        return [self._design(study_id) for (study_id,) in rows]

    def get(self, id_or_name: str, reader: str | None = None) -> Study:
        """To a `reader`, another's study is as one that does not exist."""
        rows = self._database.read("SELECT id FROM studies WHERE ? IN (id, name)", [id_or_name])
        if not rows or not (reader is None or reader in self._design(rows[0][0]).readers):
            raise RefusalError("NOT_FOUND", "no such study")
        return self._design(rows[0][0])

    def folder(self, study: Study) -> Path:
        return self.root / study.id

    def check_free(self, name: str) -> None:
        if self._database.read("SELECT 1 FROM studies WHERE name = ?", [name]):
            raise UsageError(f"a study is named {name!r} already")

    def staging(self) -> AbstractContextManager[Staging]:
        return staging_in(self.root)

    def add(self, study: Study, files: Staging) -> None:
        with locked(self.root):
            self._sweep()
            self.check_free(study.name)
            files.publish(study.id)
            values = study.id, study.name, msgspec.json.encode(study).decode()
            self._database.change("INSERT INTO studies (id, name, design) VALUES (?, ?, ?)", values)

    def closed(self, study: Study) -> float | None:
        rows = self._database.read("SELECT closed FROM studies WHERE id = ?", [study.id])
        return rows[0][0] if rows else None

    def end(self, study: Study) -> None:
        """Take no further answer. This is for good, as the admin then sees the readers' figures."""
        query = "UPDATE studies SET closed = ? WHERE id = ? AND closed IS NULL"
        self._database.change(query, [time.time(), study.id])

    def delete(self, study: Study) -> None:
        if not self.closed(study):
            raise RefusalError("FAILED_PRECONDITION", "the study is open; close it first")
        with locked(self.root):
            self._database.change("DELETE FROM studies WHERE id = ?", [study.id])
            self._sweep()

    def progress(self, study: Study, reader: str) -> Progress:
        number, state, opens = self._round_now(study, reader)
        turn = Turn(study, reader, number)
        return Progress(turn, state, opens, self.answered(turn))

    def answered(self, turn: Turn) -> set[int]:
        """The cases whose last entry is an answer. A further mark calls for a new one."""
        query = f"SELECT case_index, action, max(id) FROM entries WHERE {_OF_ROUND} GROUP BY 1"
        return {row[0] for row in self._database.read(query, turn.key) if row[1] == "answer"}

    def check_open(self, turn: Turn) -> None:
        """Refuse any round but the one in hand: an earlier one must not be seen again."""
        number, state, _ = self._round_now(turn.study, turn.reader)
        if (number, state) != (turn.round, "open"):
            message = "the study is closed" if state == "closed" else "that round is not open"
            raise RefusalError("FAILED_PRECONDITION", message)

    def reading(self, turn: Turn, case: int) -> Reading:
        query = f"SELECT time, entry FROM entries WHERE {_OF_ROUND} AND case_index = ? ORDER BY id"
        rows = self._database.read(query, [*turn.key, case])
        return Reading.of((moment, _ENTRY.decode(entry)) for moment, entry in rows)

    def readings(self, turn: Turn) -> dict[int, Reading]:
        """A round's readings by case, as last answered. Marks since then were never confirmed."""
        query = f"""
            SELECT case_index, time, entry FROM (
                SELECT *,
                    max(id) FILTER (WHERE action = 'answer') OVER (PARTITION BY case_index)
                    AS last
                FROM entries WHERE {_OF_ROUND}
            ) WHERE id <= last ORDER BY case_index, id
        """
        found: dict[int, Reading] = defaultdict(Reading)
        for case, moment, entry in self._database.read(query, turn.key):
            found[case].enter(moment, _ENTRY.decode(entry))
        return found

    def enter(self, turn: Turn, case: int, entry: Entry) -> float:
        """Add an entry. It is on disk when this returns its time."""
        with self._database.transaction() as database:
            self.check_open(turn)
            check(entry, self.reading(turn, case), turn.study.cases[case], turn.study.task)
            now, action = time.time(), entry.__struct_config__.tag
            values = *turn.key, case, now, action, msgspec.json.encode(entry).decode()
            database.execute("INSERT INTO entries VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)", values)
        return now

    def hand_in(self, turn: Turn) -> None:
        """End a reader's round, and start their washout."""
        with self._database.transaction() as database:
            self.check_open(turn)
            if left := len(turn.study.cases) - len(self.answered(turn)):
                message = f"{left} of the round's cases {'has' if left == 1 else 'have'} no answer"
                raise RefusalError("FAILED_PRECONDITION", message)
            database.execute("INSERT INTO hand_ins VALUES (?, ?, ?, ?)", [*turn.key, time.time()])

    def _round_now(self, study: Study, reader: str) -> tuple[int, str, float | None]:
        query = "SELECT count(*), max(time) FROM hand_ins WHERE study = ? AND reader = ?"
        ((done, last),) = self._database.read(query, [study.id, reader])
        if done == len(study.rounds):
            return done, "finished", None
        if self.closed(study):
            return done + 1, "closed", None
        if done and time.time() < (opens := last + 86400 * study.washout_days):
            return done + 1, "washout", opens
        return done + 1, "open", None

    def _read_design(self, study_id: str) -> Study:
        if not (rows := self._database.read("SELECT design FROM studies WHERE id = ?", [study_id])):
            raise RefusalError("NOT_FOUND", "no such study")
        return msgspec.json.decode(rows[0][0], type=Study)

    def _sweep(self) -> None:
        """Remove the folders that no study owns. Call with the root locked."""
        owned = {study_id for (study_id,) in self._database.read("SELECT id FROM studies")}
        for folder in self.root.glob("[0-9a-f]" * 32):
            if folder.name not in owned:
                shutil.rmtree(folder)
