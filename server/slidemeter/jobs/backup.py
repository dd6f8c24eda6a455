"""Copying a data folder while its server runs, and making a data folder of such a copy."""

import json
import os
import shutil
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from slidemeter.errors import InputError, UsageError
from slidemeter.files import locked, staging_in, sync, sync_tree
from slidemeter.jobs.database import (
    BACKUP_FILE,
    DATABASE_FILE,
    READINGS_FILE,
    READINGS_FOLDER,
    Database,
    existing_database,
)
from slidemeter.jobs.store import JOBS_FOLDER, MADE_FOLDER
from slidemeter.jobs.tokens import FIRST_TOKEN_FILE

# A job's time is taken a moment before it is in the store.
MARGIN_S = 60
COPY_TRIES = 3
LISTING_FILE = "files.json"
_FOLDERS = (JOBS_FOLDER, READINGS_FOLDER)
_READINGS = Path(READINGS_FOLDER, READINGS_FILE)
# A sender goes on with its own upload, but a DICOM level has been acknowledged.
_NOT_KEPT = "state = 'deleting' OR state = 'uploading' AND request IS NULL"


def back_up(data: Path, backup: Path) -> int:
    """Write a backup, whole or not at all. Returns how many jobs it has."""
    if backup.resolve().is_relative_to(data.resolve()):
        raise UsageError("the backup must lie outside the data folder")
    with closing(existing_database(data)) as live, _new_folder(backup) as folder:
        began = time.time() - MARGIN_S
        live.copy_to(folder / DATABASE_FILE)
        with closing(Database(folder)) as copy:
            copy.change(f"DELETE FROM jobs WHERE {_NOT_KEPT}")
            copier = _Copier()
            for job_id, result in copy.read("SELECT id, result FROM jobs"):
                if not _copy_job(live, job_id, result, data, folder, copier):
                    copy.change("DELETE FROM jobs WHERE id = ?", [job_id])
            copy.change("INSERT INTO restores (backed_up) VALUES (?)", [began])
            ((count,),) = copy.read("SELECT count(*) FROM jobs")
        _copy_studies(data / READINGS_FOLDER, folder / READINGS_FOLDER, copier)
        if (data / FIRST_TOKEN_FILE).exists():
            shutil.copy(data / FIRST_TOKEN_FILE, folder)
        (folder / LISTING_FILE).write_text(json.dumps(_sizes(folder), indent=0))
        # Under another name, so that no server takes the backup for its data folder.
        (folder / DATABASE_FILE).rename(folder / BACKUP_FILE)
    return int(count)


def restore(backup: Path, data: Path) -> float:
    """Make a data folder of a backup. Returns the time up to which it has everything."""
    if not (backup / BACKUP_FILE).is_file():
        raise UsageError(f"{backup} is not a folder that `slidemeter backup` wrote")
    if data.resolve().is_relative_to(backup.resolve()):
        raise UsageError("the data folder must lie outside the backup")
    _check_listed(backup)
    with _new_folder(data) as folder:
        copier = _Copier()
        for name in _FOLDERS:
            if (backup / name).exists():
                shutil.copytree(backup / name, folder / name, copy_function=copier)
        if (folder / _READINGS).exists():
            _check_sound(folder / _READINGS, backup / _READINGS)
        if (backup / FIRST_TOKEN_FILE).exists():
            shutil.copy(backup / FIRST_TOKEN_FILE, folder)
        shutil.copy(backup / BACKUP_FILE, folder / DATABASE_FILE)
        with closing(Database(folder)) as database:
            _check_sound(folder / DATABASE_FILE, backup / BACKUP_FILE)
            ((backed_up,),) = database.read("SELECT max(backed_up) FROM restores")
    return float(backed_up) + MARGIN_S


class _Copier:
    """Copies files. Those that jobs share by hard links are copied once, and shared again."""

    def __init__(self) -> None:
        self._copies: dict[tuple[int, int], str] = {}

    def __call__(self, source: str, target: str) -> None:
        status = os.stat(source)
        if status.st_nlink > 1 and (first := self._copies.get((status.st_ino, status.st_mtime_ns))):
            with suppress(OSError):  # not every file system has links
                os.link(first, target)
                return
        shutil.copy(source, target)
        self._copies[status.st_ino, status.st_mtime_ns] = target


def _copy_job(
    live: Database, job_id: str, result: str | None, data: Path, backup: Path, copier: _Copier
) -> bool:
    """Copy a job's files, but for unfinished tries. False if it has been deleted meanwhile."""
    source, target = data / JOBS_FOLDER / job_id, backup / JOBS_FOLDER / job_id
    kept_try = result and result.partition("/")[0]

    def left_out(folder: str, names: list[str]) -> list[str]:
        passing = (n for n in names if n == MADE_FOLDER or (n.startswith("try-") and n != kept_try))
        return list(passing) if folder == str(source) else []

    for tries_left in reversed(range(COPY_TRIES)):
        fault = None
        try:
            shutil.copytree(source, target, ignore=left_out, copy_function=copier)
        except OSError as error:  # a DICOM series' folder is renamed as it is queued
            fault = error
        is_there = live.read("SELECT 1 FROM jobs WHERE id = ? AND state != 'deleting'", [job_id])
        if is_there and not fault:
            return True
        shutil.rmtree(target, ignore_errors=True)
        if is_there and not tries_left:
            raise InputError(f"the files of job {job_id} cannot be copied: {fault}")
    return False


def _copy_studies(source: Path, target: Path, copier: _Copier) -> None:
    """Copy the readings as they are at one moment. Meanwhile no study is made or deleted."""
    if not (source / READINGS_FILE).exists():
        return
    target.mkdir(0o700)
    with locked(source), closing(sqlite3.connect(target / READINGS_FILE)) as copy:
        with closing(sqlite3.connect(source / READINGS_FILE, timeout=30)) as live:
            live.backup(copy)
        for (study_id,) in copy.execute("SELECT id FROM studies").fetchall():
            shutil.copytree(source / study_id, target / study_id, copy_function=copier)


def _check_sound(copy: Path, original: Path) -> None:
    try:
        with closing(sqlite3.connect(copy)) as database:
            is_sound = database.execute("PRAGMA integrity_check").fetchone()[0] == "ok"
    except sqlite3.Error:
        is_sound = False
    if not is_sound:
        raise InputError(f"{original} is damaged; restore another backup")


def _check_listed(backup: Path) -> None:
    try:
        listed = json.loads((backup / LISTING_FILE).read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"{backup / LISTING_FILE} cannot be read: {error}") from error
    found = _sizes(backup)
    for name, size_bytes in listed.items():
        if found.get(name) != size_bytes:
            raise InputError(f"{backup} is incomplete: {name} is missing or cut short")


def _sizes(folder: Path) -> dict[str, int]:
    files = (path for name in _FOLDERS for path in (folder / name).rglob("*") if path.is_file())
    return {file.relative_to(folder).as_posix(): file.stat().st_size for file in files}


@contextmanager
def _new_folder(path: Path) -> Iterator[Path]:
    """A private folder that becomes `path` when it is whole. It replaces nothing."""
    path = path.resolve()
    if path.exists() and not (path.is_dir() and not any(path.iterdir())):
        raise UsageError(f"{path} is not empty; name a new folder, or move this one aside")
    if not path.exists():
        with staging_in(path.parent) as staging:
            yield staging.folder
            staging.folder.chmod(0o700)
            staging.publish(path.name)
        return
    # An empty folder may be a mount point, which cannot be replaced. The job store goes in last.
    with staging_in(path) as staging:
        yield staging.folder
        sync_tree(staging.folder)
        for entry in sorted(staging.folder.iterdir(), key=lambda each: each.suffix == ".sqlite"):
            entry.rename(path / entry.name)
        sync(path)
