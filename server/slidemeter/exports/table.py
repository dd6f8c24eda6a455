"""`objects.csv`: the rows of `objects.parquet`, without shapes and lists."""

from pathlib import Path
from typing import Any

import pyarrow as pa

from slidemeter.results.objects import StoredObjects
from slidemeter.results.record import Record


def write_csv(record: Record, objects: StoredObjects, folder: Path) -> None:
    from pyarrow import csv

    schema = pa.schema([field for field in objects.schema if _is_one_value(field)])
    with (folder / "objects.csv").open("wb") as file, csv.CSVWriter(file, schema) as writer:
        for batch in objects.batches(schema.names):
            writer.write_batch(batch)


def _is_one_value(field: Any) -> bool:
    return field.name != "shape" and not pa.types.is_nested(field.type)
