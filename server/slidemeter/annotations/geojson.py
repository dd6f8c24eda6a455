"""GeoJSON as QuPath writes it: coordinates in level-0 pixels, x then y."""

import gc
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from slidemeter.errors import InputError
from slidemeter.tables import printable

MAX_FILE_BYTES = 500_000_000
MAX_COORDINATE_PX = 10_000_000
_WITHOUT_AREA = ("Point", "MultiPoint", "LineString", "MultiLineString")
_POLYGONS_AT_ONCE = 1024
_printable = lru_cache(maxsize=64)(printable)  # most features share a few classes
_BUILT = object()  # a key that no file can hold


@dataclass(frozen=True)
class Feature:
    """One feature, numbered from 1. `area` is a valid (multi)polygon, or empty if it has none."""

    number: int
    area: Any
    name: str | None
    classification: str | None
    kind: str
    points: list[tuple[float, float]]
    grade: str | None

    @property
    def is_detection(self) -> bool:
        return self.kind in ("detection", "cell", "tile")

    @property
    def is_ignored(self) -> bool:
        """Whether it has QuPath's class for what must not be measured."""
        return (self.classification or "").lower().rstrip("*") == "ignore"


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


@_without_collecting()
def read_features(path: Path) -> list[Feature]:
    """Read a collection, a list of features, one feature or a bare geometry."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"the file is over {MAX_FILE_BYTES // 10**6} MB; export it in parts")
        content = json.loads(path.read_bytes(), object_hook=(compactor := _Compactor()))
        compactor.build()
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"not uncompressed GeoJSON ({error})") from error
    if isinstance(content, dict):
        content = content.get("features", [content])
    if not isinstance(content, list):
        raise InputError("not GeoJSON: it holds neither features nor a geometry")
    features = []
    for number, stored in enumerate(content, start=1):
        try:
            features.append(_feature(number, stored))
        except (ValueError, TypeError, KeyError, AttributeError, IndexError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise InputError(f"feature {number} is not valid GeoJSON: {cause}") from error
    return features


def polygonal(geometry: Any) -> Any:
    """A geometry without the lines and points that an intersection can leave."""
    if geometry.geom_type in ("Polygon", "MultiPolygon"):
        return geometry
    parts = shapely.get_parts(shapely.get_parts(geometry))
    return shapely.MultiPolygon([part for part in parts if part.geom_type == "Polygon"])


class _Compactor:
    """Builds polygons as they are parsed: as lists, they take ten times the file's size.

    Those of one sound ring, which are nearly all, are built many at a time.
    """

    def __init__(self) -> None:
        self._waiting: list[dict[Any, Any]] = []

    def __call__(self, stored: dict[str, Any]) -> dict[str, Any]:
        if stored.get("type") == "Polygon":
            with suppress(ValueError, TypeError, KeyError):  # named later, with its number
                rings = [np.asarray(ring, float) for ring in stored["coordinates"]]
                stored["coordinates"] = rings
                if len(rings) == 1 and rings[0].shape[1:] == (2,) and len(rings[0]) >= 4:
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


def _feature(number: int, stored: dict[str, Any]) -> Feature:
    properties = stored.get("properties") or {}
    geometry = stored.get("nucleusGeometry") or stored.get("geometry", stored)
    polygons = list(_polygons(geometry)) if geometry else []
    classification = properties.get("classification")
    if isinstance(classification, dict):
        classification = classification.get("name") or ": ".join(classification.get("names", []))
    # QuPath 0.2 gave the kind as the id, and 0.3 as object_type.
    kind = properties.get("objectType") or properties.get("object_type") or stored.get("id")
    kind = str(kind).lower().removeprefix("path").removesuffix("object")
    return Feature(
        number=number,
        area=polygons[0] if len(polygons) == 1 else shapely.union_all(polygons),
        name=_text(properties.get("name")),
        classification=_text(classification),
        kind=kind,
        points=_spots(geometry or {}),
        grade=_text(next((v for k, v in properties.items() if k.lower() == "grade"), None)),
    )


def _spots(geometry: dict[str, Any]) -> list[tuple[float, float]]:
    kind, coordinates = geometry.get("type"), geometry.get("coordinates") or []
    listed = [coordinates] if kind == "Point" else coordinates if kind == "MultiPoint" else []
    return [(float(point[0]), float(point[1])) for point in listed if point]


def _polygons(geometry: dict[Any, Any]) -> Iterator[Any]:
    kind = geometry["type"]
    if _BUILT in geometry:
        yield geometry[_BUILT]
    elif kind == "GeometryCollection":
        for member in geometry["geometries"]:
            yield from _polygons(member)
    elif kind == "Polygon":
        yield from _polygon(geometry["coordinates"])
    elif kind == "MultiPolygon":
        for rings in geometry["coordinates"]:
            yield from _polygon(rings)
    elif kind not in _WITHOUT_AREA:
        raise ValueError(f"{kind!r} is not a type of geometry")


def _polygon(rings: list[Any]) -> Iterator[Any]:
    """A valid polygon. A freehand outline that crosses itself keeps all that it encloses."""
    if not rings:
        return
    shell, *holes = (np.asarray(ring, float)[:, :2] for ring in rings)
    if not all((np.abs(ring) <= MAX_COORDINATE_PX).all() for ring in (shell, *holes)):
        raise ValueError(f"a coordinate is not a number within ±{MAX_COORDINATE_PX:,} px")
    polygon = shapely.Polygon(shell, holes)
    if not polygon.is_valid:
        polygon = shapely.make_valid(polygon, method="structure", keep_collapsed=False)
    yield polygon


def _text(value: object) -> str | None:
    return None if value in (None, "") else _printable(str(value))
