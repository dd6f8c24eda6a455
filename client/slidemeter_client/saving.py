"""Writing a fetched result's folder, whole or not at all."""

import os
import shutil
import uuid
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from slidemeter_client.errors import ClientError, SavingError
from slidemeter_client.folders import (
    RESULT_FILE,
    ResultIdentity,
    choose_folder,
    keep_users_files,
    safe_name,
)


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
    return replace(out / choose_folder(out, name, identity), folder)


def replace(final: Path, folder: Path) -> Path:
    """Put a staged folder in place of `final`, and keep a user's files in that."""
    if not os.path.lexists(final):
        return folder.rename(final)
    # Outside the staging folder, which is removed whatever happens.
    earlier = final.rename(final.with_name(f".replaced-{uuid.uuid4().hex}"))
    try:
        folder.rename(final)
    except OSError:
        shutil.move(earlier, final)
        raise
    keep_users_files(earlier, final)
    shutil.rmtree(earlier, ignore_errors=True)
    return final


def seeming_to_stand(out: Path, job_ids: Collection[str]) -> Iterator[tuple[Path, str]]:
    """The folders in `out` that give one of these jobs as standing, each with that job's id."""
    for folder in sorted(out.glob("[!.]*")) if job_ids else ():
        identity = ResultIdentity.in_folder(folder)
        if identity and identity.job_id in job_ids and not identity.aside:
            yield folder, identity.job_id
