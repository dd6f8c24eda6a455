"""Files made from a stored result. None runs a network."""

from collections.abc import Callable
from pathlib import Path

from slidemeter.assays.assay import Assay
from slidemeter.exports.geojson import write_geojson
from slidemeter.exports.labels import write_labels
from slidemeter.exports.table import write_csv
from slidemeter.results.objects import StoredObjects
from slidemeter.results.record import Record

EXPORTS: dict[str, Callable[[Record, StoredObjects, Path], None]] = {
    "geojson": write_geojson,
    "labels": write_labels,
    "csv": write_csv,
}


def exports_of(assay: Assay) -> tuple[str, ...]:
    """The exports that can be asked of an assay. One without objects writes its own GeoJSON."""
    if not assay.objects:
        return ("geojson",)
    return tuple(EXPORTS) if assay.objects.is_outlined else ("geojson", "csv")
