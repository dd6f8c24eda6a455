"""GeoJSON as QuPath writes it: coordinates in level-0 pixels, x then y."""

import ast
import gc
import json
import re
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from slidemeter.annotations.exact import from_exact_record
from slidemeter.annotations.features import CELL_WITHOUT_NUCLEUS, faults_of, text_of
from slidemeter.annotations.features import Feature as Feature
from slidemeter.annotations.geometry import (
    MANY_CORNERS,
    MAX_COORDINATE_PX,
    corners_of,
    enclosed,
    joined,
)
from slidemeter.errors import InputError
from slidemeter_client.packed import annotation_bytes
from slidemeter_kernels import RingLifter

_WITHOUT_AREA = ("Point", "MultiPoint", "LineString", "MultiLineString")
# QuPath's key, then what it becomes in tables, and what other programs write.
_CLASS_KEYS = ("classification", "classification.name", "classification_name", "class")
_NO_CLASS = ("nan", "none", "null", "<na>")
_POLYGONS_AT_ONCE = 1024
_BUILT = object()  # a key that no file can hold
_LIFTED = f"ring {secrets.token_hex(8)}"  # and one that none does
_point_at = lru_cache(lambda x: shapely.Point(x, 0))


@contextmanager
def _without_collecting() -> Iterator[None]:
    """Pause the garbage collector, which is slow on a large file and finds no cycle in JSON."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def read_features(path: Path) -> list[Feature]:
    """Read a GeoJSON file, which may be packed."""
    try:
        return json_features(annotation_bytes(path))[0]
    except (OSError, ValueError) as error:
        raise InputError(f"it cannot be read: {error}") from error


@_without_collecting()
def json_features(content: bytes, apart: bool = False) -> tuple[list[Feature], bool]:
    """Those of a collection, a list, one feature or a bare geometry, and whether they are EXACT's.

    With `apart`, the area of a feature of several polygons is a collection of them, in which those
    that touch are not merged.
    """
    try:
        stored = json.loads(content, object_hook=(compactor := _Compactor()))
        compactor.build()
    except (ValueError, RecursionError) as error:
        raise InputError(f"its GeoJSON is damaged: {error}") from error
    if isinstance(stored, dict):
        if "results" in stored and (stored.get("next") or stored.get("previous")):
            raise InputError("it is one page of EXACT's annotations; save them all in one list")
        stored = stored.get("features", stored.get("results", [stored]))
    if not isinstance(stored, list):
        raise InputError("it is not GeoJSON: it holds neither features nor a geometry")
    is_exact = any(isinstance(each, dict) and "vector" in each for each in stored[:1])
    features = []
    for number, each in enumerate(stored, start=1):
        with faults_of(f"feature {number}"):
            if not is_exact:
                features.append(_feature(number, each, apart))
            elif not each.get("deleted"):
                features.append(from_exact_record(number, each))
    return features, is_exact


@_without_collecting()
def lifted_features(numbers: Mapping[bytes, int]) -> list[Feature]:
    """From what a `RingLifter` has left of features, each with its number. Parts are read apart.

    Where a feature's area is its nth lifted ring, it is given as the point (n, 0).
    """

    def marked(text: bytes) -> bytes:
        first, *rest = text.split(RingLifter.RING)
        marks = (b'{"%s":%d}%s' % (_LIFTED.encode(), n, part) for n, part in enumerate(rest))
        return b"".join([first, *marks])

    compactor = _Compactor()
    stored = json.loads(b"[%s]" % b",".join(map(marked, numbers)), object_hook=compactor)
    compactor.build()
    with faults_of("a feature"):
        if any("vector" in each for each in stored):
            raise InputError("it may be EXACT's")
        return [_feature(*each, apart=True) for each in zip(numbers.values(), stored, strict=True)]


class _Compactor:
    """Builds polygons as they are parsed: as lists, they take ten times the file's size.

    Those of one sound ring, which are nearly all, are built many at a time.
    """

    def __init__(self) -> None:
        self._waiting: list[dict[Any, Any]] = []

    def __call__(self, stored: dict[Any, Any]) -> dict[Any, Any]:
        if stored.get("type") != "Polygon":
            return stored
        if isinstance(mark := stored.get("coordinates"), dict) and _LIFTED in mark:
            stored[_BUILT] = _point_at(mark[_LIFTED])
        else:
            with suppress(ValueError, TypeError, KeyError, OverflowError):  # named later
                rings = [np.asarray(ring, float) for ring in stored["coordinates"]]
                stored["coordinates"] = rings
                is_one_ring = len(rings) == 1 and rings[0].shape[1:] == (2,)
                if is_one_ring and 4 <= len(rings[0]) <= MANY_CORNERS:
                    self._waiting.append(stored)
            if len(self._waiting) == _POLYGONS_AT_ONCE:
                self.build()
        return stored

    def build(self) -> None:
        waiting, self._waiting = self._waiting, []
        rings = [stored["coordinates"][0] for stored in waiting]
        if rings and (np.abs(points := np.concatenate(rings)) <= MAX_COORDINATE_PX).all():
            owners = np.repeat(np.arange(len(rings)), list(map(len, rings)))
            polygons = shapely.polygons(shapely.linearrings(points, indices=owners))
            for index in np.flatnonzero(shapely.is_valid(polygons)).tolist():
                waiting[index].update({_BUILT: polygons[index], "coordinates": None})


def _feature(number: int, stored: dict[str, Any], apart: bool) -> Feature:
    properties = stored.get("properties") or {}
    nucleus = stored.get("nucleusGeometry") or _unquoted(properties.get("nucleusGeometry"))
    geometry = nucleus or stored.get("geometry", stored)
    polygons = [each for each in _polygons(geometry) if not each.is_empty] if geometry else []
    # QuPath 0.2 gave the kind as the id, and 0.3 as object_type.
    kind = properties.get("objectType") or properties.get("object_type") or stored.get("id")
    kind = str(kind or properties.get("id")).lower().removeprefix("path").removesuffix("object")
    return Feature(
        number=number,
        area=shapely.geometrycollections(polygons) if apart and polygons[1:] else joined(polygons),
        name=text_of(properties.get("name")),
        classification=_class_of(next(filter(None, map(properties.get, _CLASS_KEYS)), None)),
        kind=CELL_WITHOUT_NUCLEUS if kind == "cell" and not nucleus else kind,
        points=_spots(geometry or {}),
        grade=text_of(next((v for k, v in properties.items() if k.lower() == "grade"), None)),
    )


def _class_of(stored: Any) -> str | None:
    """A class's name. That of a derived class is saved as a list of names."""
    stored = _unquoted(stored)
    if isinstance(stored, dict):
        stored = stored.get("name") or stored.get("names")
    name = text_of(": ".join(stored) if isinstance(stored, list) else stored)
    return None if name and name.lower() in _NO_CLASS else name


def _unquoted(value: Any) -> Any:
    """A nested value, which GeoPandas and GDAL save as a string of JSON or of Python."""
    is_quoted = isinstance(value, str) and re.match(r"""\s*(\{|\[\s*['"])""", value)
    return _parsed(value.strip()) if is_quoted else value


@lru_cache(maxsize=64)
def _parsed(text: str) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    try:
        return ast.literal_eval(re.sub(r"array\((\[[^\]]*\])[^)]*\)", r"\1", text))
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise ValueError(f"{text[:60]!r} is neither JSON nor a Python dict") from error


def _spots(geometry: dict[str, Any]) -> list[tuple[float, float]]:
    kind, coordinates = geometry.get("type"), geometry.get("coordinates")
    if kind not in ("Point", "MultiPoint") or not coordinates:
        return []
    listed = [coordinates] if kind == "Point" else list(filter(None, coordinates))
    return [(x, y) for x, y in corners_of(listed).tolist()]


def _polygons(geometry: dict[Any, Any]) -> Iterator[Any]:
    kind = geometry["type"]
    if _BUILT in geometry:
        yield geometry[_BUILT]
    elif kind == "GeometryCollection":
        for member in geometry["geometries"]:
            yield from _polygons(member)
    elif kind in ("Polygon", "MultiPolygon"):
        listed = [geometry["coordinates"]] if kind == "Polygon" else geometry["coordinates"]
        yield from (enclosed(rings[0], rings[1:]) for rings in listed if len(rings))
    elif kind not in _WITHOUT_AREA:
        raise ValueError(f"{kind!r} is not a type of geometry")
