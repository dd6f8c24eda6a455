"""Regions of memory that a local Triton reads tiles from and writes maps to.

A region's file is unlinked once Triton has mapped it, so a killed process leaves none. No call
begins on a region later than `LEASE_S` after its birth, which its name carries. Any process can
therefore tell when a region's calls must be over, and unregister it for an owner that could not.
"""

import mmap
import os
import re
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

FOLDER = Path("/dev/shm")
LEASE_S = 30.0
# Several times a call's deadline, as Triton may go on with a call that its caller gave up.
ABANDONED_AFTER_S = 300.0
_NAME = re.compile(r"slidemeter-(\d+)-[0-9a-f]+")


class SharedRegion:
    """Memory for one call. `register` gets its name, key and size. `OSError` means no room."""

    def __init__(self, size_bytes: int, register: Callable[[str, str, int], None]) -> None:
        self._birth = time.monotonic()  # one clock for all of a machine's processes
        self.name = f"slidemeter-{int(self._birth)}-{secrets.token_hex(12)}"
        path = FOLDER / self.name
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            # Else a full /dev/shm would kill us with SIGBUS at the first write.
            os.posix_fallocate(descriptor, 0, size_bytes)
            self.memory = mmap.mmap(descriptor, size_bytes)
            register(self.name, f"/{self.name}", size_bytes)
        finally:
            os.close(descriptor)
            path.unlink()

    @property
    def is_leased(self) -> bool:
        return time.monotonic() - self._birth < LEASE_S


def is_abandoned(name: str) -> bool:
    found = _NAME.fullmatch(name)
    return found is not None and time.monotonic() - int(found[1]) > LEASE_S + ABANDONED_AFTER_S


def sweep_files() -> None:
    """Remove the files of processes that were killed in the moment of registering."""
    for path in FOLDER.glob("slidemeter-*"):
        with suppress(OSError):
            if is_abandoned(path.name):
                path.unlink()
