"""`objects.csv`: the rows of `objects.parquet` without shapes and lists, and where each lies."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from slidemeter.annotations.regions import Region, members
from slidemeter.exports.region_areas import stored_regions
from slidemeter.results.objects import StoredObjects
from slidemeter.results.record import Record
from slidemeter.tables import spreadsheet_text


def write_csv(record: Record, objects: StoredObjects, folder: Path) -> None:
    from pyarrow import csv

    stored, regions = list(filter(_is_one_value, objects.schema)), stored_regions(record, folder)
    added = ["region"] if regions else ["crop_name"] if record.is_case else []
    schema = pa.schema([*stored, *(pa.field(name, pa.string()) for name in added)])
    crops = pa.array([spreadsheet_text(image.name) for image in record.images])
    with (folder / "objects.csv").open("wb") as file, csv.CSVWriter(file, schema) as writer:
        for batch in objects.batches([field.name for field in stored]):
            for name in added:
                names = _region_names(regions, batch) if regions else crops.take(batch["crop"])
                batch = batch.append_column(name, names)
            writer.write_batch(batch)


def _region_names(regions: Sequence[Region], batch: Any) -> Any:
    """An object that lies in several regions has all their names."""
    names = np.full(len(batch), "", object)
    held = members(regions, batch["x"].to_numpy(), batch["y"].to_numpy())
    for region, rows in zip(regions, held, strict=True):
        earlier = names[rows]
        joined = earlier + f"; {region.name}"
        joined[earlier == ""] = spreadsheet_text(region.name)
        names[rows] = joined
    return pa.array(names, pa.string())


def _is_one_value(field: Any) -> bool:
    return field.name != "shape" and not pa.types.is_nested(field.type)
