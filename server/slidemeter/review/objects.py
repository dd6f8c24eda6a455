"""A result's objects, with those that a reviewer has added or redrawn."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slidemeter.annotations.outlines import rasterised
from slidemeter.pipeline.shapes import measured, standard_grid
from slidemeter.results.objects import Columns, Outlined
from slidemeter.results.record import ImageRecord
from slidemeter.review.edits import DrawnObject
from slidemeter.review.stored import StoredResult
from slidemeter.slides import Scale
from slidemeter_kernels import Shapes

NO_ROW = -1


class ObjectTable:
    """Rows go crop by crop, as stored ones do. A column that no drawing gives is 0 in an added row.

    The measures of what `earlier` has too are taken from there.
    """

    def __init__(
        self, stored: StoredResult, drawn: Mapping[int, DrawnObject], earlier: "ObjectTable | None"
    ) -> None:
        self.stored, self.names, self._drawn = stored, stored.names, drawn
        known = earlier._measures if earlier else {}
        self._measures: dict[DrawnObject, Outlined] = {
            each: known.get(each) or measure(each, stored.images[each.crop])
            for each in drawn.values()
        }
        added = sorted((each.crop, id) for id, each in drawn.items() if id > stored.count)
        crops = stored.columns(["crop"])["crop"]
        self._places = np.searchsorted(crops, [crop for crop, _ in added], "right")
        self.ids = np.insert(np.arange(1, stored.count + 1), self._places, [id for _, id in added])
        self._rows = np.full(max(drawn, default=0) + stored.count + 2, NO_ROW)
        self._rows[self.ids] = np.arange(len(self.ids))
        self._columns: Columns = {}

    def __len__(self) -> int:
        return len(self.ids)

    def rows_of(self, ids: Collection[int]) -> NDArray[np.intp]:
        """`NO_ROW` for an id that no object has."""
        return self._rows.take(np.fromiter(ids, np.int64, len(ids)), mode="clip")

    def columns(self, names: Sequence[str]) -> Columns:
        """Whole columns, which the caller must not change."""
        stored = self.stored.columns(names)
        if not self._drawn:
            return stored
        for name in {*names} - {*self._columns}:
            column, rows = stored[name], self.rows_of(self._drawn)
            column = np.insert(column, self._places, "" if column.dtype == object else 0, axis=0)
            measures = [
                each.columns for each in map(self._measures.__getitem__, self._drawn.values())
            ]
            if name in measures[0]:
                column[rows] = [each[name][0] for each in measures]
            self._columns[name] = self.ids if name == "id" else column
        return {name: self._columns[name] for name in names}

    def shapes(self, rows: NDArray[np.intp]) -> Shapes:
        """Of these rows, which ascend."""
        ids = self.ids[rows]
        is_drawn = np.isin(ids, list(self._drawn))
        with self.stored.opened() as objects:
            stored = objects.shapes(ids[~is_drawn] - 1)
        if not is_drawn.any():
            return stored
        drawn = [self._measures[self._drawn[id]].shapes for id in ids[is_drawn].tolist()]
        order = np.argsort(np.argsort(is_drawn, kind="stable"))
        return Shapes.concatenate([stored, *drawn]).take(order)


def measure(drawn: DrawnObject, image: ImageRecord) -> Outlined:
    """A drawn object as one row. An outline is measured just as the model's are."""
    values: dict[str, Any] = {"crop": drawn.crop, "confidence": 1.0}
    if drawn.geometry.geom_type == "Point":
        values |= {"x": drawn.geometry.x, "y": drawn.geometry.y}
        outlined = Outlined({}, Shapes.concatenate([]))
    else:
        grid = standard_grid(image.width_px, image.height_px, Scale(image.mpp_x, image.mpp_y, ""))
        outlined = measured(rasterised([drawn.geometry], grid.pixel_px)[0], grid)
    columns = {name: np.array([value]) for name, value in values.items()}
    return Outlined(outlined.columns | columns, outlined.shapes)
