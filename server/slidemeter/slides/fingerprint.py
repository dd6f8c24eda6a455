"""The hash of a slide's files, taken while the slide is being scored."""

import hashlib
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Self

from slidemeter.errors import InputError
from slidemeter.slides.slide import reading

_PIECE_BYTES = 2**20


class Fingerprint:
    """One file's SHA-256; for several, that of their sorted hexadecimal digests, joined."""

    def __init__(self, files: Sequence[Path]) -> None:
        self._files = files
        self._state = self._current_state()
        self._abandoned = threading.Event()
        self._thread = ThreadPoolExecutor(1, "slidemeter-hash")
        self._digests = self._thread.submit(lambda: sorted(map(self._digest, files)))

    def sha256(self) -> str:
        """The hash. Raises `InputError` if a file has changed since the start."""
        digests = self._digests.result()
        if self._current_state() != self._state:
            raise InputError("the file changed while it was being read; score it when it is whole")
        if len(digests) == 1:
            return digests[0]
        return hashlib.sha256("".join(digests).encode()).hexdigest()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self._abandoned.set()
        self._thread.shutdown()

    @reading()
    def _current_state(self) -> list[tuple[int, int, int]]:
        return [(s.st_ino, s.st_size, s.st_mtime_ns) for s in map(Path.stat, self._files)]

    @reading()
    def _digest(self, path: Path) -> str:
        digest = hashlib.sha256()
        with path.open("rb", buffering=0) as file:
            while not self._abandoned.is_set() and (piece := file.read(_PIECE_BYTES)):
                digest.update(piece)
        return digest.hexdigest()


def files_sha256(files: Sequence[Path]) -> str:
    with Fingerprint(files) as fingerprint:
        return fingerprint.sha256()
