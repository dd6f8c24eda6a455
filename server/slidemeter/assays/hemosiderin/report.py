"""What the hemosiderin report adds: the score on its scale, and cells of each grade."""

from collections.abc import Iterator, Sequence

import numpy as np

from slidemeter.assays.assay import ReportPart
from slidemeter.assays.hemosiderin.findings import reader_rows
from slidemeter.assays.hemosiderin.scoring import HemosiderinDetails
from slidemeter.assays.subject import Subject
from slidemeter.drawing.views import View, Window
from slidemeter.results.objects import Columns, StoredObjects
from slidemeter.results.record import ImageRecord, Record

# More of the two high grades, which are to be checked for conidiophores.
SHOWN_BY_GRADE = {4: 24, 3: 24, 2: 12, 1: 12, 0: 12}
CELL_VIEW_UM = 48.0
_COLUMNS = ("id", "crop", "x", "y", "grade_continuous")


def report_part(record: Record, objects: StoredObjects, subject: Subject) -> ReportPart:
    cells = objects.columns((*_COLUMNS, "grade"))
    galleries = {grade: list(_gallery(grade, cells, subject.images)) for grade in SHOWN_BY_GRADE}
    details, readers = HemosiderinDetails.of(record), list(reader_rows(record))
    values = {"details": details, "galleries": galleries, "readers": readers}
    return ReportPart(values, [view for gallery in galleries.values() for view in gallery])


def _gallery(grade: int, cells: Columns, images: Sequence[ImageRecord]) -> Iterator[View]:
    """Cells spread evenly over the grade, from most pigment to least."""
    rows = np.flatnonzero(cells["grade"] == grade)
    rows = rows[np.argsort(-cells["grade_continuous"][rows], kind="stable")]
    places = np.linspace(0, len(rows) - 1, min(SHOWN_BY_GRADE[grade], len(rows)))
    for row in rows[places.astype(int)]:
        id, crop, x, y, continuous = (cells[name][row].item() for name in _COLUMNS)
        window = Window.around(images[crop], x, y, (CELL_VIEW_UM, CELL_VIEW_UM))
        yield View(crop, images[crop], window, 0.25, f"{continuous:.2f} · id {id}")
