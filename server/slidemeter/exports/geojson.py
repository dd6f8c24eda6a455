"""`objects.geojson`: QuPath detections, streamed, with no Python for each object."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

import slidemeter_kernels as kernels
from slidemeter.annotations.outlines import EDGE_CLASS
from slidemeter.objects import Outlined, StoredObjects, arrow_array
from slidemeter.result import Document, ImageRecord, crop_file, images_of

MEASUREMENTS = ("id", "area_um2", "eccentricity", "solidity")
_DECIMALS = 3
_PART_OBJECTS = 4096


def write_geojson(document: Document, objects: StoredObjects, folder: Path) -> None:
    for crop, image in enumerate(images_of(document)):
        path = folder / crop_file("objects.geojson", crop, document["scope"] == "case")
        with path.open("wb") as file:
            file.write(b'{"type":"FeatureCollection","features":[')
            separator = b"\n"
            for group in objects.outlined(crop=(crop, crop)):
                parts = np.arange(len(group.shapes)) // _PART_OBJECTS
                for part in range(parts[-1] + 1):
                    file.write(separator)
                    file.write(_features(group.where(parts == part), image))
                    separator = b",\n"
            file.write(b"\n]}\n")


def _features(objects: Outlined, image: ImageRecord) -> Any:
    import pyarrow.compute as pc  # slow to import

    def text(*pieces: Any) -> Any:
        return pc.binary_join_element_wise(*pieces, "")

    def listed(items: Any, offsets: NDArray[Any], separator: str = ",") -> Any:
        lists = pa.ListArray.from_arrays(arrow_array(offsets.astype(np.int32)), items)
        return pc.binary_join(lists, separator)

    outlines, columns = kernels.trace_outlines(objects.shapes), objects.columns
    frame = zip(outlines.points.T, image.shape_pixel_px, image.qupath_origin_px, strict=True)
    points = pc.binary_join_element_wise(*(_coordinates(*axis) for axis in frame), ",")
    rings = listed(points, outlines.rings, "],[")
    polygons = listed(rings, outlines.polygons, "]],[[")
    is_multiple = arrow_array(np.diff(outlines.objects) > 1)
    measurements = [
        text(f'"{name}":', arrow_array(np.round(columns[name], 6)).cast(pa.string()))
        for name in MEASUREMENTS
    ]
    features = text(
        '{"type":"Feature","geometry":{"type":',
        pc.if_else(is_multiple, '"MultiPolygon","coordinates":[[[[', '"Polygon","coordinates":[[['),
        listed(polygons, outlines.objects, "]]],[[["),
        pc.if_else(is_multiple, "]]]]", "]]]"),
        '},"properties":{"objectType":"detection","classification":{"name":"',
        pc.if_else(arrow_array(columns["on_edge"]), EDGE_CLASS, "Nucleus"),
        '"},"measurements":{',
        pc.binary_join_element_wise(*measurements, ","),
        "}}}",
    )
    return listed(features, np.array([0, len(features)]), ",\n")[0].as_buffer()


def _coordinates(corners: NDArray[Any], pixel_px: float, origin_px: int) -> Any:
    """As text, in QuPath's frame. Each distinct value is formatted once."""
    lowest = corners.min()
    is_used = np.bincount(corners - lowest) > 0
    values = np.round((np.flatnonzero(is_used) + lowest) * pixel_px - origin_px, _DECIMALS)
    places = (np.cumsum(is_used) - 1)[corners - lowest]
    return arrow_array(values).cast(pa.string()).take(arrow_array(places))
