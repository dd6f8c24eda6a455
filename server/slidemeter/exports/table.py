"""`objects.csv`: the rows of `objects.parquet`, without their shapes."""

from pathlib import Path

import pyarrow as pa

from slidemeter.objects import StoredObjects
from slidemeter.result import Document


def write_csv(document: Document, objects: StoredObjects, folder: Path) -> None:
    from pyarrow import csv

    schema = pa.schema([field for field in objects.schema if field.name != "shape"])
    with (folder / "objects.csv").open("wb") as file, csv.CSVWriter(file, schema) as writer:
        for batch in objects.batches(schema.names):
            writer.write_batch(batch)
