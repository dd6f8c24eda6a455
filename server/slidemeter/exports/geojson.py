"""`objects.geojson`: QuPath detections, streamed, with no Python for each object."""

from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

import slidemeter_kernels as kernels
from slidemeter.annotations.outlines import EDGE_CLASS
from slidemeter.objects import StoredObjects, arrow_array
from slidemeter.result import Document, ImageRecord, crop_file, images_of

MEASUREMENTS = ("id", "area_um2", "eccentricity", "solidity")
POINT_MEASUREMENTS = ("id", "grade_continuous", "class_probability", "confidence")
_DECIMALS = 3
_PART_OBJECTS = 4096


def write_geojson(document: Document, objects: StoredObjects, folder: Path) -> None:
    for crop, image in enumerate(images_of(document)):
        path = folder / crop_file("objects.geojson", crop, document["scope"] == "case")
        with path.open("wb") as file:
            file.write(b'{"type":"FeatureCollection","features":[')
            separator = b"\n"
            for features in (_outlines if "shape" in objects.schema.names else _points)(
                objects, crop, image
            ):
                file.write(separator)
                file.write(_listed(features, np.array([0, len(features)]), ",\n")[0].as_buffer())
                separator = b",\n"
            file.write(b"\n]}\n")


def _outlines(objects: StoredObjects, crop: int, image: ImageRecord) -> Iterator[Any]:
    for group in objects.outlined(crop=(crop, crop)):
        parts = np.arange(len(group.shapes)) // _PART_OBJECTS
        for part in range(parts[-1] + 1):
            columns, shapes = group.where(parts == part)
            names = _compute().if_else(arrow_array(columns["on_edge"]), EDGE_CLASS, "Nucleus")
            measured = {name: arrow_array(columns[name]) for name in MEASUREMENTS}
            yield _features(_polygons(shapes, image), names, measured)


def _points(objects: StoredObjects, crop: int, image: ImageRecord) -> Iterator[Any]:
    pc, names = _compute(), objects.schema.names
    for whole in objects.batches(names):
        if len(batch := whole.filter(pc.equal(whole["crop"], crop))):
            x, y = (
                _numbers(pc.subtract(batch[a], o), _DECIMALS)
                for a, o in zip("xy", image.qupath_origin_px, strict=True)
            )
            kinds = (
                batch["class"] if "class" in names else _text("Grade ", _numbers(batch["grade"]))
            )
            measured = {name: batch[name] for name in POINT_MEASUREMENTS if name in names}
            yield _features(_text('"Point","coordinates":[', x, ",", y, "]"), kinds, measured)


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


def _features(geometries: Any, classes: Any, measured: dict[str, Any]) -> Any:
    measurements = [_text(f'"{name}":', _numbers(values)) for name, values in measured.items()]
    return _text(
        '{"type":"Feature","geometry":{"type":',
        geometries,
        '},"properties":{"objectType":"detection","classification":{"name":"',
        classes,
        '"},"measurements":{',
        _compute().binary_join_element_wise(*measurements, ","),
        "}}}",
    )


def _numbers(values: Any, decimals: int = 6) -> Any:
    return _compute().round(values, decimals).cast(pa.string())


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
