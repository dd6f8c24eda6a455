"""Writing so that a crash leaves the old or the new, never a part: write, sync, rename."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from slidemeter.errors import OutputError
from slidemeter_client.folders import keep_users_files

_STAGING_PREFIX = ".slidemeter-staging-"


class Staging:
    """A `folder` that is filled out of sight, then takes its place in `parent` whole."""

    def __init__(self, root: Path) -> None:
        self.parent = root.parent
        self.folder = root / "new"
        self._replaced = root / "old"
        self.folder.mkdir()
        self._replaced.mkdir()

    def publish(self, name: str) -> Path:
        """Put the folder in place of whatever has that name. Call with `parent` locked."""
        sync_tree(self.folder)
        final = self.parent / name
        if final.exists():
            final.rename(self._replaced / name)
        self.folder.rename(final)
        keep_users_files(self._replaced / name, final)
        sync(self.parent)
        return final


@contextmanager
def staging_in(parent: Path) -> Iterator[Staging]:
    """A hidden folder in `parent`. Those of killed writers, whose locks are free, are cleared."""
    with writing_to(parent), ExitStack() as stack:
        parent.mkdir(parents=True, exist_ok=True)
        with locked(parent):
            for stale in parent.glob(f"{_STAGING_PREFIX}*"):
                with suppress(OSError), _opened(stale) as descriptor:
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    _discard(stale)
            root = Path(tempfile.mkdtemp(prefix=_STAGING_PREFIX, dir=parent))
            stack.enter_context(locked(root))
        stack.callback(_discard, root)
        yield Staging(root)


def replace_file(path: Path, content: bytes, mode: int = 0o666) -> None:
    with staging_in(path.parent) as staging:
        staged = staging.folder / path.name
        staged.touch(mode)
        staged.write_bytes(content)
        sync(staged)
        staged.replace(path)
        sync(path.parent)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    with _opened(folder) as descriptor:
        with suppress(OSError):  # some network file systems cannot lock a folder
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


@contextmanager
def writing_to(place: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise OutputError(f"cannot write to {place}: {cause}") from error


def sync(path: Path) -> None:
    with _opened(path) as descriptor:
        os.fsync(descriptor)


def sync_tree(folder: Path) -> None:
    for path in [*folder.rglob("*"), folder]:
        sync(path)


def _discard(root: Path) -> None:
    """Remove a staging folder. What it moved aside goes back first, or a user's files in that."""
    for replaced in root.glob("old/*"):
        if (final := root.parent / replaced.name).exists():
            keep_users_files(replaced, final)
        elif (root / "new").exists():
            replaced.rename(final)
    shutil.rmtree(root, ignore_errors=True)


@contextmanager
def _opened(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
