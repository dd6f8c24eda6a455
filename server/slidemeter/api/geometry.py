"""Regions and outlines in memory, as the GeoJSON that a file would hold."""

import json
from collections.abc import Iterable, Iterator, Mapping, ValuesView
from typing import Any

import numpy as np
import shapely

from slidemeter.errors import InputError
from slidemeter.tables import is_frame

KINDS = "a Shapely geometry, a list or dict of them, a GeoDataFrame, or GeoJSON as a dict"
# The columns that the reader of GeoJSON makes use of.
_PROPERTIES = ("name", "class", "classification", "objectType", "nucleusGeometry", "grade")
_LISTS = list, tuple, set, ValuesView, shapely.geometry.base.GeometrySequence

Json = dict[str, Any]


def is_geometry(given: Any) -> bool:
    """Whether `given` is one of `KINDS`."""
    if is_frame(given):
        return "geometry" in given.columns or hasattr(type(given), "__geo_interface__")
    if isinstance(given, Mapping) and not _is_geojson(given):
        return any(map(_is_geojson, given.values()))
    is_list = isinstance(given, _LISTS) or getattr(given, "ndim", 0) == 1
    return _is_geojson(given) or (is_list and any(map(_is_geojson, given)))


def as_geojson(given: Any, origin: tuple[int, int]) -> str:
    """A feature collection in QuPath's frame, whose (0, 0) is the level-0 pixel `origin`.

    `given` is in level-0 pixels, but for the features that QuPath itself made.
    """
    features = []
    for feature in _features(given):
        properties = feature.get("properties") or {}
        if any(origin) and feature.get("geometry") and "objectType" not in properties:
            moved = shapely.transform(_shape(feature["geometry"]), lambda xy: xy - origin)
            feature = {**feature, "geometry": moved}
        features.append(feature)
    return _json({"type": "FeatureCollection", "features": features})


def _is_geojson(given: object) -> bool:
    if isinstance(given, Mapping):
        return isinstance(given.get("type"), str)
    return hasattr(type(given), "__geo_interface__") or "__geo_interface__" in dir(given)


def _features(given: Any, name: object = None) -> Iterator[Json]:
    if is_frame(given):
        yield from _rows(given)
    elif hasattr(given, "items") and not (isinstance(given, Mapping) and _is_geojson(given)):
        for key, each in given.items():  # a dict, or a Series
            yield from _features(each, key if isinstance(key, str) else None)
    elif _is_geojson(given):
        stored = getattr(given, "__geo_interface__", given)
        is_feature = stored.get("type") == "Feature"
        one = stored if is_feature else {"type": "Feature", "geometry": stored}
        listed = stored.get("features", [one])
        for each in listed if isinstance(listed, list | tuple) else [listed]:
            if not (isinstance(each, Mapping) and isinstance(each.get("properties") or {}, dict)):
                raise InputError(f"its GeoJSON is damaged: {each!r:.60} is no feature")
            named = {"name": name} if name else {}
            yield {**each, "properties": {**(each.get("properties") or {}), **named}}
    elif isinstance(given, Iterable) and not isinstance(given, str):
        for each in given:
            yield from _features(each, name)
    else:
        raise InputError(f"{given!r:.60} is among the geometries, and is none")


def _rows(frame: Any) -> Iterator[Json]:
    column = getattr(frame, "active_geometry_name", None) or "geometry"
    if column not in frame.columns:
        raise InputError("the table has no column of geometry")
    kept = [each for each in frame.columns if str(each).startswith(_PROPERTIES)]
    described = frame[kept].astype(object).where(frame[kept].notna(), None).to_numpy()
    for label, geometry, values in zip(frame.index, frame[column], described, strict=True):
        properties = {k: v for k, v in zip(kept, values, strict=True) if v is not None}
        for feature in _features(geometry, label if isinstance(label, str) else None):
            yield {**feature, "properties": feature["properties"] | properties}


def _shape(geometry: Json) -> Any:
    try:
        return shapely.from_geojson(_json(geometry))
    except shapely.errors.GEOSException as error:
        raise InputError(f"its GeoJSON is damaged: {error}") from error


def _json(value: Json) -> str:
    def plain(each: Any) -> Any:
        if isinstance(each, np.ndarray | np.generic):
            return each.tolist()
        return getattr(each, "__geo_interface__", None) or str(each)

    return json.dumps(value, default=plain, skipkeys=True)
