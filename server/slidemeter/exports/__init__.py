"""Files made from a stored result. None runs a network."""

from collections.abc import Callable
from pathlib import Path

from slidemeter.exports.geojson import write_geojson
from slidemeter.exports.labels import write_labels
from slidemeter.exports.table import write_csv
from slidemeter.objects import StoredObjects
from slidemeter.result import Document

EXPORTS: dict[str, Callable[[Document, StoredObjects, Path], None]] = {
    "geojson": write_geojson,
    "labels": write_labels,
    "csv": write_csv,
}
