"""SlideRunner's databases. Coordinates are level-0 pixels."""

import sqlite3
from contextlib import closing
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from slidemeter.annotations import geometry
from slidemeter.annotations.features import BOX, Feature, faults_of, text_of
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
        if self.kind == _POLYGON:
            return geometry.enclosed(self.points)
        if self.kind == _CIRCLE:
            return geometry.ellipse_within(self.points)
        return geometry.box_around(self.points) if self.kind == _RECTANGLE else geometry.NO_AREA


def read_features(path: Path) -> list[Feature]:
    features = []
    for number, each in enumerate(read_annotations(path), start=1):
        with faults_of(f"annotation {number}"):
            area, middle = each.area, geometry.corners_of(each.points).mean(axis=0)
        kind = "annotation" if each.kind == _POLYGON else BOX
        spots = [(float(middle[0]), float(middle[1]))] if area.is_empty else []
        image = text_of(each.image) or ""
        features.append(Feature(number, area, None, text_of(each.label), kind, spots, None, image))
    return features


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
