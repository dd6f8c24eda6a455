"""A file from which many threads read small pieces."""

import os
import weakref
from functools import cached_property
from pathlib import Path


class StoredFile:
    """It opens on the first read, and closes when it is no longer referenced."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def read(self, offset: int, count: int) -> bytes:
        return os.pread(self._descriptor, count, offset)

    @cached_property
    def _descriptor(self) -> int:
        descriptor = os.open(self.path, os.O_RDONLY)
        weakref.finalize(self, os.close, descriptor)
        return descriptor
