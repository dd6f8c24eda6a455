"""A result in memory. `api.result` adds what a notebook shows of it."""

import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.parquet as pq

from slidemeter.errors import InputError
from slidemeter.results.folders import OBJECTS_FILE, read_result_file
from slidemeter.results.objects import StoredObjects

if TYPE_CHECKING:
    import pandas as pd


class Result:
    """The scores and objects of one slide or case.

    `document` is all of `result.json` as dictionaries, and `record` is the same with types.
    `folder` is where it is stored, or None if nothing was kept. The result stays whole even if a
    rerun replaces that folder.
    """

    # Of a result that was just made: the paths of its images, and what its assay was given.
    inputs: Sequence[Path] = ()
    subject: Any = None

    def __init__(self, folder: Path) -> None:
        self.document, self.record = read_result_file(folder)
        self.folder: Path | None = folder
        path = folder / OBJECTS_FILE
        try:
            with path.open("rb") as file, pa.memory_map(f"/dev/fd/{file.fileno()}") as mapped:
                self._objects = mapped.read_buffer()
        except OSError as error:
            raise InputError(f"{path} cannot be read: {error.strerror}") from error

    @property
    def status(self) -> str:
        """`scored`, or `not_evaluable`."""
        return self.record.status

    @property
    def reason(self) -> str | None:
        """Why the result is not evaluable, if it is not."""
        return self.record.reason

    @property
    def scores(self) -> dict[str, Any]:
        """The assay's scores, by key."""
        return dict(self.document["scores"])

    @property
    def regions(self) -> list[dict[str, Any]]:
        """Each marked region, or each crop of a case, with its own scores."""
        return list(self.document["regions"])

    @cached_property
    def objects(self) -> "pd.DataFrame":
        """A row per object, without the packed shapes."""
        stored = pq.ParquetFile(pa.BufferReader(self._objects))
        return stored.read([n for n in stored.schema_arrow.names if n != "shape"]).to_pandas()

    def __repr__(self) -> str:
        record, count = self.record, self.scores.get("count")
        return f"<Result {record.slide.name!r}: {record.assay}, {record.status}, count {count}>"


class HeldObjects(StoredObjects):
    """The objects that a result holds, whatever has become of its folder."""

    def __init__(self, result: Result) -> None:
        self._file = pq.ParquetFile(pa.BufferReader(result._objects))


def load_result(folder: str | os.PathLike[str]) -> Result:
    """Open a result `folder` that this or an earlier version wrote."""
    return Result(Path(folder))
