"""A review's corrections as a labelled folder in a ZIP file, to judge and train models on."""

import io
import json
import math
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import IO, Any, NamedTuple
from zipfile import ZipFile

import numpy as np
import shapely
from numpy.typing import NDArray
from PIL import Image

import slidemeter_kernels as kernels
from slidemeter.annotations.geometry import polygonal
from slidemeter.annotations.outlines import filled
from slidemeter.annotations.regions import united
from slidemeter.drawing.views import Window
from slidemeter.errors import UsageError
from slidemeter.results.folders import OBJECTS_FILE, RESULT_FILE
from slidemeter.results.record import ImageRecord
from slidemeter.review.changes import PAINT
from slidemeter.review.objects import NO_ROW
from slidemeter.review.rescoring import Revised
from slidemeter.review.sessions import OpenJob
from slidemeter.slides import Box
from slidemeter.tables import csv_text

CELLS = "cells"
TISSUE = "tissue"
FIELD_PX = 1024
MOST_FIELDS = 200
FINEST_TISSUE_MPP = 0.5


class _Field(NamedTuple):
    """A part of an image, in pixels that are `step` level-0 pixels wide."""

    crop: int
    box: Box
    step: float

    @property
    def window(self) -> Window:
        top, left, bottom, right = (side * self.step for side in self.box)
        return Window(left, top, right, bottom)

    def local(self, areas: Any) -> Any:
        """The parts of some areas that lie in the field, in its own pixels."""
        inside = shapely.intersection(areas, shapely.box(*self.window))
        return shapely.transform(inside, lambda xy: xy / self.step - (self.box.left, self.box.top))


def labelled_kinds(revised: Revised) -> list[str]:
    """What has been corrected. Each teaches another model, and so has a folder of its own."""
    edits = revised.edits
    is_corrected = edits.rejected or edits.grades or edits.classes or edits.objects
    has_cells = revised.stored.has_cells and is_corrected
    has_paint = any(each.kind == PAINT for each in edits.areas.values())
    return [kind for kind, is_there in ((CELLS, has_cells), (TISSUE, has_paint)) if is_there]


def write_labels(file: IO[bytes], held: OpenJob, kind: str, name: str, patient: str) -> None:
    """Write the fields that have the most corrections of one kind. `name` begins their names."""
    revised = held.revised
    if kind not in (kinds := labelled_kinds(revised)):
        raise UsageError(f"`of` must name what has been corrected: {', '.join(kinds) or 'nothing'}")
    fields = Counter(_corrected_cells(revised) if kind == CELLS else _painted_fields(revised))
    index = []
    with ZipFile(file, "w") as folder:
        for field, _ in fields.most_common(MOST_FIELDS):
            stem = f"{name}-{field.crop}-{field.window.left:.0f}-{field.window.top:.0f}"
            pixels = held.pictures.read(field.crop, field.step, field.box)
            folder.writestr(f"images/{stem}.png", _png(pixels))
            if kind == CELLS:
                folder.writestr(f"labels/{stem}.geojson", _cell_labels(revised, field))
            else:
                folder.writestr(f"labels/{stem}.png", _png(_tissue_labels(revised, field)))
            mpp = revised.stored.images[field.crop].mpp * field.step
            index.append({"image": f"{stem}.png", "patient": patient, "mpp": mpp})
        folder.writestr("index.csv", csv_text(["image", "patient", "mpp"], index))
        if kind == CELLS and revised.stored.can_refit:  # a classifier learns from the embeddings
            folder.writestr(f"result/{RESULT_FILE}", json.dumps(held.record.as_json()))
            with NamedTemporaryFile() as objects:
                revised.write_objects(Path(objects.name))
                folder.write(objects.name, f"result/{OBJECTS_FILE}")


def _edges(side_px: int, step: float) -> NDArray[np.intp]:
    """Where the fields part along a side. They are alike in size, so that none is a sliver."""
    length = math.ceil(side_px / step)
    return np.linspace(0, length, max(round(length / FIELD_PX), 1) + 1).astype(np.intp)


def _fields_in(window: Window, crop: int, image: ImageRecord, step: float) -> Iterator[_Field]:
    def spans(side_px: int, start: float, stop: float) -> list[tuple[int, int]]:
        pairs = pairwise(_edges(side_px, step).tolist())
        return [(low, high) for low, high in pairs if low * step <= stop and start < high * step]

    for top, bottom in spans(image.height_px, window.top, window.bottom):
        for left, right in spans(image.width_px, window.left, window.right):
            yield _Field(crop, Box(top, left, bottom, right), step)


def _corrected_cells(revised: Revised) -> Iterator[_Field]:
    edits, table = revised.edits, revised.table
    rows = table.rows_of(sorted({*edits.rejected, *edits.grades, *edits.classes, *edits.objects}))
    places = (c[rows[rows != NO_ROW]].tolist() for c in table.columns(("crop", "x", "y")).values())
    for crop, x, y in zip(*places, strict=True):
        yield from _fields_in(Window(x, y, x, y), crop, revised.stored.images[crop], 1)


def _painted_fields(revised: Revised) -> Iterator[_Field]:
    for crop, image in enumerate(revised.stored.images):
        step = max(FINEST_TISSUE_MPP / image.mpp, 1)
        for stroke in revised.edits.drawn(PAINT, crop):
            fields = _fields_in(Window(*stroke.area.bounds), crop, image, step)
            yield from (each for each in fields if each.local(stroke.area).area > 1)


def _tissue_labels(revised: Revised, field: _Field) -> NDArray[np.uint8]:
    """Only what was painted, by the model's own numbers. The rest is 0, which is unlabelled."""
    labels = np.zeros((field.box.height, field.box.width), np.uint8)
    classes = revised.subject.class_maps[field.crop]
    for stroke in revised.edits.drawn(PAINT, field.crop):
        if classes and (area := polygonal(field.local(stroke.area))).area:
            value = classes.classes.index(str(stroke.class_name)) + 1
            labels[filled([area], (1, 1), labels.shape)] = value
    return labels


def _cell_labels(revised: Revised, field: _Field) -> str:
    """Every cell that stands in the field, the model's too, as one left out would be background."""
    kind, image = revised.stored.assay.objects, revised.stored.images[field.crop]
    assert kind
    column = kind.class_column or "class"
    own = [column] if column in revised.table.names else []
    cells = revised.all_objects.columns(["x", "y", "crop", *own])
    rows = field.window.rows_seen(cells, field.crop, image)
    rows = rows[revised.holds[rows] & ~revised.rejected[rows]]
    shapes = shapely.points(cells["x"][rows], cells["y"][rows])
    if kind.is_outlined and len(rows):
        corners, *offsets = kernels.trace_outlines(revised.table.shapes(rows))
        corners = corners * np.array(image.shape_pixel_px)
        shapes = shapely.from_ragged_array(shapely.GeometryType.MULTIPOLYGON, corners, offsets)
        shapes = list(map(polygonal, field.local(shapely.make_valid(shapes))))
    else:
        shapes = field.local(shapes)
    form = kind.class_name if kind.class_column else "{}"
    names = [form.format(cells[column][row]) if own else kind.unclassed_name for row in rows]
    features = [
        *(_feature(shape, "detection", name) for shape, name in zip(shapes, names, strict=True)),
        _feature(polygonal(field.local(_unsearched(revised, field))), "annotation", "Ignore*"),
    ]
    return json.dumps({"type": "FeatureCollection", "features": list(filter(None, features))})


def _unsearched(revised: Revised, field: _Field) -> Any:
    """Where cells are not labelled: outside the area that is scored, and under artefacts."""
    subject, image, parts = revised.subject, revised.stored.images[field.crop], []
    scored = united(subject.regions) if subject.regions else subject.areas_left.get(field.crop)
    if scored is not None:
        parts.append(shapely.box(*field.window).difference(scored))
    if flaws := revised.stored.artefacts(field.crop):
        width, height = image.size_px(flaws.cell_um)
        left, top, right, bottom = (
            np.array(field.window) // (width, height, width, height)
        ).astype(int)
        rows, columns = np.nonzero(flaws.cells[top : bottom + 1, left : right + 1])
        x, y = columns + left, rows + top
        parts += list(shapely.box(x * width, y * height, (x + 1) * width, (y + 1) * height))
    return shapely.union_all(parts)


def _feature(shape: Any, kind: str, name: str) -> dict[str, object] | None:
    if shape.is_empty:
        return None
    properties = {"objectType": kind, "classification": {"name": name}}
    return {"type": "Feature", "geometry": shape.__geo_interface__, "properties": properties}


def _png(pixels: NDArray[np.uint8]) -> bytes:
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG", compress_level=1)
    return file.getvalue()
