"""Resumable uploads. A file's size on disk is its offset, and its checksum has the last word."""

import hashlib
import os
import shutil
import threading
import time
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from weakref import WeakValueDictionary

from slidemeter.jobs.limits import Limits
from slidemeter.jobs.refusal import RefusalError
from slidemeter.jobs.request import INPUT_FOLDER, MAX_TEXT
from slidemeter.jobs.store import UPLOADING, DeclaredFile, Job, Store
from slidemeter.tables import printable

MAX_PART_BYTES = 255
MAX_DEPTH = 8
OTHER_CONTENT = "this idempotency key was submitted with other content or options"


class _RunningHash:
    """The SHA-256 of a file so far. After a restart or a failed write, it catches up from disk."""

    def __init__(self) -> None:
        self.digest, self.covered = hashlib.sha256(), 0

    def add(self, data: bytes) -> None:
        self.digest.update(data)
        self.covered += len(data)

    def catch_up(self, path: Path) -> None:
        with path.open("rb", buffering=0) as file:
            file.seek(self.covered)
            while data := file.read(2**20):
                self.add(data)


class Uploads:
    """The files of unfinished uploads. Every method blocks, and any thread may call it."""

    def __init__(self, store: Store, limits: Limits) -> None:
        self._store, self._limits = store, limits
        self._hashes: dict[str, dict[int, _RunningHash]] = {}
        self._locks: WeakValueDictionary[object, threading.Semaphore] = WeakValueDictionary()
        self._locks_lock = threading.Lock()

    def start(
        self, token: int, key: str, files: Sequence[DeclaredFile], lost_id: str = ""
    ) -> list[int]:
        """Open or resume an upload. Returns how much of each file has arrived."""
        self._check_declaration(key, files)
        with self._exclusive(token, key) as job:
            if job and self._store.files(job) != list(files):
                if job.state != UPLOADING:
                    raise RefusalError("ALREADY_EXISTS", OTHER_CONTENT)
                self._discard(job)
            elif job:
                return self.received(job)
            self._store.check_room(self._limits.max_queued_jobs)
            self._check_disk(sum(file.size_bytes for file in files))
            self._store.open_upload(token, key, files, self._limits.max_open_uploads, lost_id)
            return [0] * len(files)

    def received(self, job: Job) -> list[int]:
        return [_size_of(self._path(job, file)) for file in self._store.files(job)]

    def append(self, token: int, key: str, index: int, offset: int, data: bytes) -> Job:
        with self.locked(token, key) as job:
            files = self._store.files(job, index)
            if not files or offset + len(data) > files[0].size_bytes:
                raise RefusalError("INVALID_ARGUMENT", "the chunk lies outside the declared files")
            path = self._path(job, files[0])
            if offset != (size := _size_of(path)) or job.state != UPLOADING:
                raise RefusalError("ABORTED", f"file {index} has {size} bytes, not {offset}")
            self._check_disk(len(data))
            if not offset:
                path.parent.mkdir(parents=True, exist_ok=True)
            running = self._hashes.setdefault(job.id, {}).setdefault(index, _RunningHash())
            with path.open("ab") as file:
                if running.covered != offset:
                    running.catch_up(path)
                file.write(data)
            running.add(data)
            return job

    def digests(self, job: Job) -> list[str]:
        """The SHA-256 of each file, once all have arrived. Call it with the upload locked."""
        if missing := job.size_bytes - sum(self.received(job)):
            message = f"the upload is incomplete: {missing:,} bytes have not arrived"
            raise RefusalError("FAILED_PRECONDITION", message)
        hashes, digests = self._hashes.get(job.id, {}), []
        for index, file in enumerate(self._store.files(job)):
            path, running = self._path(job, file), hashes.setdefault(index, _RunningHash())
            if not file.size_bytes:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.touch()
            running.catch_up(path)
            digests.append(running.digest.hexdigest())
        return digests

    def verify(self, job: Job, sha256: Sequence[str]) -> None:
        """Drop each file that lacks the sender's SHA-256. Call it with the upload locked."""
        corrupt = [index for index, own in enumerate(self.digests(job)) if own != sha256[index]]
        for index in corrupt:
            self._path(job, *self._store.files(job, index)).unlink()
            self._hashes.get(job.id, {}).pop(index, None)
        if corrupt:
            message = f"file {corrupt[0]} does not match its SHA-256, and must be sent again"
            raise RefusalError("DATA_LOSS", message)

    def forget(self, job: Job) -> None:
        """Free the hashes of an upload that has become a job."""
        self._hashes.pop(job.id, None)

    @contextmanager
    def locked(self, token: int, key: str) -> Iterator[Job]:
        """The upload or job that has this key, which no other call can change meanwhile."""
        with self._exclusive(token, key) as job:
            if job is None:
                message = "no upload has this key: it has expired, or was not started"
                raise RefusalError("NOT_FOUND", message)
            yield job

    def expire(self) -> int:
        """Drop the uploads that have had no byte for too long. Returns how many."""
        moment, dropped = time.time() - 3600 * self._limits.upload_expiry_hours, 0
        for idle in self._store.unchanged_since(moment, UPLOADING):
            with self._exclusive(idle.token, idle.key) as job:
                files = self._store.folder(idle).rglob("*")
                is_open = job is not None and (job.id, job.state) == (idle.id, UPLOADING)
                # A slide from the DICOM receiver has its request already, and was acknowledged.
                is_open = is_open and not idle.request.assay
                if is_open and all(file.stat().st_mtime < moment for file in files):
                    self._discard(idle)
                    dropped += 1
        return dropped

    @contextmanager
    def _exclusive(self, token: int, key: str) -> Iterator[Job | None]:
        with self._locks_lock:
            lock = self._locks.setdefault((token, key), threading.Semaphore())
        with lock:
            yield self._store.by_key(token, key)

    def _path(self, job: Job, file: DeclaredFile) -> Path:
        return self._store.folder(job) / INPUT_FOLDER / file.path

    def _discard(self, job: Job) -> None:
        self._store.delete(job)
        self.forget(job)

    def _check_declaration(self, key: str, files: Sequence[DeclaredFile]) -> None:
        limits = self._limits
        if not (0 < len(key) <= MAX_TEXT and files):
            message = f"an upload needs files, and an idempotency key of 1 to {MAX_TEXT} characters"
            raise RefusalError("INVALID_ARGUMENT", message)
        size_gb = sum(file.size_bytes for file in files) / 1e9
        if size_gb > limits.max_upload_gb or len(files) > limits.max_upload_files:
            raise RefusalError(
                "RESOURCE_EXHAUSTED",
                f"the upload has {size_gb:.3g} GB in {len(files):,} files; the limit is "
                f"{limits.max_upload_gb:g} GB in {limits.max_upload_files:,}",
            )
        _check_paths([file.path for file in files])

    def _check_disk(self, size_bytes: int) -> None:
        free_bytes = shutil.disk_usage(self._store.root).free
        if free_bytes - size_bytes < self._limits.min_free_disk_gb * 1e9:
            raise RefusalError(
                "RESOURCE_EXHAUSTED", "the server's disk is too full for this upload"
            )


def _size_of(path: Path) -> int:
    with suppress(FileNotFoundError):
        return os.path.getsize(path)
    return 0


def _check_paths(paths: Sequence[str]) -> None:
    for index, path in enumerate(paths):
        parts = path.split("/")
        is_plain = all(part.strip(".") and len(part.encode()) <= MAX_PART_BYTES for part in parts)
        if not is_plain or len(parts) > MAX_DEPTH or "\\" in path or printable(path) != path:
            message = f"the path of file {index} must be relative and printable, without '..'"
            raise RefusalError("INVALID_ARGUMENT", message)
    # As a file system that ignores case would see them.
    folded = {PurePosixPath(unicodedata.normalize("NFC", path).casefold()) for path in paths}
    if len(folded) < len(paths) or any(not folded.isdisjoint(path.parents) for path in folded):
        raise RefusalError("INVALID_ARGUMENT", "two declared files have the same path")
