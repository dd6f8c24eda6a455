"""Writing a fetched result's folder, whole or not at all."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from slidemeter_client.errors import ClientError, SavingError
from slidemeter_client.folders import RESULT_FILE, ResultIdentity, choose_folder, safe_name


@contextmanager
def staged(out: Path) -> Iterator[Path]:
    """A hidden folder in `out` to download into. It is removed unless it is published."""
    # Not from tempfile, whose private permissions a result would keep on Windows.
    root = out / f".fetching-{uuid.uuid4().hex}"
    try:
        (root / "new").mkdir(parents=True)
        yield root / "new"
    except OSError as error:
        raise SavingError(f"cannot write to {out}: {error.strerror}") from error
    finally:
        shutil.rmtree(root, ignore_errors=True)


def path_of(name: str, folder: Path) -> Path:
    """Where a file that the server names goes. It cannot lie outside the folder."""
    if any(part != safe_name(part) for part in name.split("/")):
        raise ClientError(f"the server names an unsafe file: {name!r}")
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    return folder / name


def publish(folder: Path, name: str) -> Path:
    """Move a staged folder to its place, where it replaces its own earlier result."""
    if (identity := ResultIdentity.in_folder(folder)) is None:
        raise SavingError(f"the server's {RESULT_FILE} cannot be read; upgrade the client")
    out = folder.parent.parent
    final = out / choose_folder(out, name, identity)
    if not os.path.lexists(final):
        return folder.rename(final)
    earlier = final.rename(folder.with_name("old"))
    try:
        return folder.rename(final)
    except OSError:
        shutil.move(earlier, final)
        raise
