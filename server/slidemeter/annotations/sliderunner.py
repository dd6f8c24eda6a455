"""SlideRunner's databases. Coordinates are level-0 pixels."""

import sqlite3
from contextlib import closing
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray

from slidemeter.annotations.geojson import polygonal
from slidemeter.errors import InputError

_RECTANGLE = 2
_POLYGON = 3
_CIRCLE = 5
_WHOLE_IMAGE = 6


class Annotation(NamedTuple):
    """One annotation. `label` is its agreed class, and `points` are (x, y)."""

    image: str
    label: str
    kind: int
    points: NDArray[np.float64]

    @property
    def area(self) -> Any:
        """The area that it encloses, which is empty for a spot."""
        box = shapely.box(*self.points.min(axis=0), *self.points.max(axis=0))
        if self.kind == _POLYGON and len(self.points) > 2:
            return polygonal(shapely.make_valid(shapely.Polygon(self.points), method="structure"))
        if self.kind == _CIRCLE:
            return box.centroid.buffer(np.ptp(self.points[:, 0]) / 2)
        return box if self.kind == _RECTANGLE else shapely.Polygon()


def read_annotations(path: Path) -> list[Annotation]:
    try:
        with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as database:
            columns = [row[1] for row in database.execute("PRAGMA table_info(Annotations)")]
            undeleted = "AND NOT ifnull(a.deleted, 0)" if "deleted" in columns else ""
            rows = database.execute(
                "SELECT a.uid, s.filename, ifnull(c.name, ''), a.type, coordinateX, coordinateY "
                "FROM Annotations a JOIN Annotations_coordinates p ON p.annoId = a.uid "
                "JOIN Slides s ON s.uid = a.slide LEFT JOIN Classes c ON c.uid = a.agreedClass "
                f"WHERE a.type != ? {undeleted} ORDER BY a.uid, p.orderIdx, p.rowid",
                [_WHOLE_IMAGE],
            )
            return [
                Annotation(str(image), str(label), kind, np.array([_place(row) for row in points]))
                for (_, image, label, kind), points in groupby(rows, lambda row: row[:4])
            ]
    except (sqlite3.Error, TypeError, ValueError) as error:
        raise InputError(f"not a SlideRunner database ({error})") from error


def _place(row: tuple[Any, ...]) -> tuple[float, float]:
    return float(row[4]), float(row[5])
