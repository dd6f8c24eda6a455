"""Pairing the cells that a reader marked with the model's, or with a reference reader's."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from slidemeter.annotations.reader_points import UNGRADED
from slidemeter.annotations.regions import holds, united
from slidemeter.assays.hemosiderin.reader import ReaderPoints
from slidemeter.assays.pairing import paired
from slidemeter.assays.subject import Subject
from slidemeter.results.folders import OBJECTS_FILE
from slidemeter.results.objects import Objects, StoredObjects
from slidemeter.tables import csv_text
from slidemeter_client.slide_sheets import folded

MATCH_UM = 12.5
MATCHES_FILE = "matches.csv"
_MARKED = ("reader", "x", "y", "grade")


class Standard(NamedTuple):
    """The graded cells that readers are held against. Only the model's have `ids`."""

    points: NDArray[np.float64]
    grades: NDArray[Any]
    ids: NDArray[Any] | None = None

    def matched(self, reader: ReaderPoints, subject: Subject) -> tuple[NDArray[Any], NDArray[Any]]:
        """The indices of the reader's points that have a partner here, and of those partners."""
        um = subject.images[0].mpp_x, subject.images[0].mpp_y
        return paired(reader.points * um, self.points * um, MATCH_UM)


def readers_in(subject: Subject) -> list[ReaderPoints]:
    """Each reader's points in the area that is scored."""
    area = united(subject.regions) if subject.regions else subject.areas_left.get(0)
    readers = []
    for reader in subject.options.get("reader", ()):
        inside = slice(None) if area is None else holds(area, *reader.points.T)
        readers.append(reader._replace(points=reader.points[inside], grades=reader.grades[inside]))
    return readers


def of_model(objects: Objects) -> Standard:
    cells = objects.columns(("id", "x", "y", "grade_continuous"))
    # The column `grade` may hold a reviewer's.
    grades = np.floor(cells["grade_continuous"] + 0.5).astype(np.int32)
    return Standard(np.column_stack([cells["x"], cells["y"]]), grades, cells["id"])


def of_reference(readers: list[ReaderPoints], subject: Subject) -> Standard | None:
    """The reference reader's graded cells, if one is named and has marked this image."""
    name = subject.options.get("reference_reader")
    for reader in readers if name else ():
        if folded(reader.name) == folded(str(name)):
            is_graded = reader.grades != UNGRADED
            return Standard(reader.points[is_graded], reader.grades[is_graded])
    return None


def write_matches(subject: Subject, folder: Path) -> None:
    """Write a row for each cell that a reader marked, with its partners."""
    if not (readers := readers_in(subject)):
        return
    with StoredObjects(folder / OBJECTS_FILE) as objects:
        standards = {"model": of_model(objects)}
    if reference := of_reference(readers, subject):
        standards["reference"] = reference
    partner = "x", "y", "grade", "distance_um"
    columns = [*_MARKED, "model_id", *(f"{name}_{key}" for name in standards for key in partner)]
    rows = (row for reader in readers for row in _rows(reader, standards, subject))
    (folder / MATCHES_FILE).write_text(csv_text(columns, rows), "utf-8-sig", newline="")


def _rows(
    reader: ReaderPoints, standards: dict[str, Standard], subject: Subject
) -> Iterator[dict[str, Any]]:
    um = subject.images[0].mpp_x, subject.images[0].mpp_y
    rows = [
        {"reader": reader.name, "x": x, "y": y, "grade": None if grade == UNGRADED else grade}
        for (x, y), grade in zip(reader.points.tolist(), reader.grades.tolist(), strict=True)
    ]
    for name, standard in standards.items():
        theirs, ours = standard.matched(reader, subject)
        found = standard.points[ours]
        partners = {"x": found[:, 0], "y": found[:, 1], "grade": standard.grades[ours]}
        partners["distance_um"] = np.hypot(*((found - reader.points[theirs]) * um).T)
        if standard.ids is not None:
            partners["id"] = standard.ids[ours]
        for key, values in partners.items():
            for row, value in zip(theirs.tolist(), values.tolist(), strict=True):
                rows[row][f"{name}_{key}"] = value
    yield from rows
