"""`objects.geojson`: QuPath detections, streamed, with no Python for each object."""

import json
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

import slidemeter_kernels as kernels
from slidemeter.annotations.outlines import EDGE_CLASS
from slidemeter.assays.assay import ObjectKind
from slidemeter.assays.registry import ASSAYS
from slidemeter.results.folders import crop_file
from slidemeter.results.objects import Columns, StoredObjects, arrow_array, numpy_array
from slidemeter.results.record import ImageRecord, Record

_DECIMALS = 3
_PART_OBJECTS = 4096


def write_geojson(record: Record, objects: StoredObjects, folder: Path) -> None:
    kind = ASSAYS[record.assay].objects
    assert kind
    features_of = _outlines if kind.is_outlined else _points
    for crop, image in enumerate(record.images):
        path = folder / crop_file("objects.geojson", crop, record.is_case)
        with path.open("wb") as file:
            file.write(b'{"type":"FeatureCollection","features":[')
            separator = b"\n"
            for features in features_of(kind, objects, crop, image):
                file.write(separator)
                file.write(_listed(features, np.array([0, len(features)]), ",\n")[0].as_buffer())
                separator = b",\n"
            file.write(b"\n]}\n")


def _outlines(
    kind: ObjectKind, objects: StoredObjects, crop: int, image: ImageRecord
) -> Iterator[Any]:
    for group in objects.outlined(crop=(crop, crop)):
        parts = np.arange(len(group.shapes)) // _PART_OBJECTS
        for part in range(parts[-1] + 1):
            columns, shapes = group.where(parts == part)
            is_cut = arrow_array(columns["on_edge"])
            classes = _compute().if_else(is_cut, EDGE_CLASS, _class_names(kind, columns))
            yield _features(_polygons(shapes, image), classes, kind, columns)


def _points(
    kind: ObjectKind, objects: StoredObjects, crop: int, image: ImageRecord
) -> Iterator[Any]:
    for batch in objects.batches(objects.names):
        if (is_own := numpy_array(batch["crop"]) == crop).any():
            columns = {name: numpy_array(batch[name])[is_own] for name in objects.names}
            frame = zip("xy", image.qupath_origin_px, strict=True)
            x, y = (_numbers(columns[axis] - origin, _DECIMALS) for axis, origin in frame)
            points = _text('"Point","coordinates":[', x, ",", y, "]")
            yield _features(points, _class_names(kind, columns), kind, columns)


def _class_names(kind: ObjectKind, columns: Columns) -> Any:
    """Each object's class, escaped for JSON. Each distinct name is formatted once."""

    def escaped(value: object) -> str:
        return json.dumps(kind.class_name.format(value))[1:-1]

    if not kind.class_column or kind.class_column not in columns:
        return json.dumps(kind.unclassed_name)[1:-1]
    coded = arrow_array(columns[kind.class_column]).dictionary_encode()
    return arrow_array(np.array([*map(escaped, coded.dictionary.to_pylist())])).take(coded.indices)


def _polygons(shapes: kernels.Shapes, image: ImageRecord) -> Any:
    pc, outlines = _compute(), kernels.trace_outlines(shapes)
    frame = zip(outlines.points.T, image.shape_pixel_px, image.qupath_origin_px, strict=True)
    points = pc.binary_join_element_wise(*(_coordinates(*axis) for axis in frame), ",")
    polygons = _listed(_listed(points, outlines.rings, "],["), outlines.polygons, "]],[[")
    is_multiple = arrow_array(np.diff(outlines.objects) > 1)
    return _text(
        pc.if_else(is_multiple, '"MultiPolygon","coordinates":[[[[', '"Polygon","coordinates":[[['),
        _listed(polygons, outlines.objects, "]]],[[["),
        pc.if_else(is_multiple, "]]]]", "]]]"),
    )


def _features(geometries: Any, classes: Any, kind: ObjectKind, columns: Columns) -> Any:
    names = [name for name in ("id", *kind.measurements) if name in columns]
    measurements = [_text(f"{json.dumps(name)}:", _numbers(columns[name])) for name in names]
    return _text(
        '{"type":"Feature","geometry":{"type":',
        geometries,
        '},"properties":{"objectType":"detection","classification":{"name":"',
        classes,
        '"},"measurements":{',
        _compute().binary_join_element_wise(*measurements, ","),
        "}}}",
    )


def _numbers(values: NDArray[Any], decimals: int = 6) -> Any:
    return _compute().round(arrow_array(values), decimals).cast(pa.string())


def _text(*pieces: Any) -> Any:
    return _compute().binary_join_element_wise(*pieces, "")


def _listed(items: Any, offsets: NDArray[Any], separator: str) -> Any:
    lists = pa.ListArray.from_arrays(arrow_array(offsets.astype(np.int32)), items)
    return _compute().binary_join(lists, separator)


def _compute() -> Any:
    return import_module("pyarrow.compute")  # slow, and needed only here


def _coordinates(corners: NDArray[Any], pixel_px: float, origin_px: int) -> Any:
    """As text, in QuPath's frame. Each distinct value is formatted once."""
    lowest = corners.min()
    is_used = np.bincount(corners - lowest) > 0
    values = np.round((np.flatnonzero(is_used) + lowest) * pixel_px - origin_px, _DECIMALS)
    places = (np.cumsum(is_used) - 1)[corners - lowest]
    return arrow_array(values).cast(pa.string()).take(arrow_array(places))
