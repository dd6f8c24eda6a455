"""Writing a fetched result's folder, and the tables beside it, each whole or not at all."""

import os
import shutil
import uuid
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from slidemeter_client.cohorts import Input
from slidemeter_client.errors import ClientError, SavingError
from slidemeter_client.folders import (
    RESULT_FILE,
    ResultIdentity,
    choose_folder,
    keep_users_files,
    safe_name,
)
from slidemeter_client.summaries import MEMORY_FILE, Entry, Summary


class Tables:
    """Gathers a command's rows, and writes them in `out` when it ends, even if it is interrupted.

    A command that submits some `input_count` starts the tables. Others only keep them current.
    """

    def __init__(self, out: Path | None, sheet: Path | None = None, input_count: int = 0) -> None:
        self.out, self._sheet, self._input_count = out, sheet, input_count
        self._entries: list[Entry] = []

    def add(self, folder: Path, rows: dict[str, Any], given: Input | None) -> None:
        if rows:  # an earlier version's server gives none
            entry = Entry(rows["row"], rows["tables"], rows["shown"]).at(folder)
            self._entries = [each for each in self._entries if each.row["folder"] != folder.name]
            self._entries.append(entry.given_as(given, self._sheet) if given else entry)

    def add_failure(self, given: Input, cause: str) -> None:
        name = given.pooled_as or given.first.slide.name
        entry = Entry.of_failure(name, str(given.first.assay), cause)
        self._entries.append(entry.given_as(given, self._sheet))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        new, out = self._entries, self.out
        is_started = self._input_count > 1 or any(each.row["folder"] for each in new)
        if out and ((self._input_count and new and is_started) or (out / MEMORY_FILE).exists()):
            summary = Summary(out)
            entries = summary.entries(new, lambda folder: None, len(new) == self._input_count)
            with staged(out) as folder:
                for name, content in summary.files(entries):
                    (folder / name).write_bytes(content)
                    (folder / name).replace(out / name)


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
