"""What the hemosiderin report shows."""

from collections.abc import Sequence

import numpy as np

from slidemeter.assays import hemosiderin
from slidemeter.assays.assay import Subject
from slidemeter.assays.squares import SIDE_UM
from slidemeter.exports.report.views import View, around, field_map, field_views
from slidemeter.objects import Columns, StoredObjects
from slidemeter.result import Document, ImageRecord

# More of the two high grades, which are to be checked for conidiophores.
SHOWN_BY_GRADE = {4: 24, 3: 24, 2: 12, 1: 12, 0: 12}
CELL_VIEW_UM, RING_UM = 48.0, 15.0
_MAP = (
    f"THS map: squares of {SIDE_UM:g} µm with {hemosiderin.LEAST_CELLS_MAPPED} macrophages or more."
)
_FIELD = "THS: {ths:.0f}, {count:,} macrophages"


def content(
    document: Document, objects: StoredObjects, subject: Subject
) -> tuple[Document, list[View]]:
    cells = objects.columns(("id", "x", "y", "grade", "grade_continuous", "crop"))
    fields = list(
        field_views(
            document["fields"], "ths", _FIELD, subject.images, cells, (SIDE_UM, SIDE_UM), 0.5
        )
    )
    for view in fields:
        for grade in range(hemosiderin.GRADES):
            view.ring(f"grade-{grade}", cells, cells["grade"] == grade, RING_UM)
    galleries = {grade: _gallery(grade, cells, subject.images) for grade in SHOWN_BY_GRADE}
    values = {
        "field_map": field_map(document["fields"], "ths", _MAP, (0, 400)),
        "call_in_words": hemosiderin.call_in_words,
        "fields": fields,
        "galleries": galleries,
    }
    return values, [*fields, *(view for gallery in galleries.values() for view in gallery)]


def _gallery(grade: int, cells: Columns, images: Sequence[ImageRecord]) -> list[View]:
    """Spread evenly over the grade, from most pigment to least."""
    rows = np.flatnonzero(cells["grade"] == grade)
    rows = rows[np.argsort(-cells["grade_continuous"][rows], kind="stable")]
    views = []
    for row in rows[
        np.linspace(0, len(rows) - 1, min(SHOWN_BY_GRADE[grade], len(rows))).astype(int)
    ]:
        crop, x, y, id = (cells[name][row].item() for name in ("crop", "x", "y", "id"))
        window = around(images[crop], x, y, CELL_VIEW_UM, CELL_VIEW_UM)
        views.append(
            View(
                crop, images[crop], window, 0.25, f"{cells['grade_continuous'][row]:.2f} · id {id}"
            )
        )
    return views
