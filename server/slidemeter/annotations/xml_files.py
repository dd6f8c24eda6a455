"""The XML of ASAP and of Aperio ImageScope. Coordinates are level-0 pixels."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any
from xml.etree.ElementTree import Element, ParseError, fromstring

import numpy as np
import shapely
from numpy.typing import NDArray

from slidemeter.annotations import geometry
from slidemeter.annotations.features import Feature, faults_of, text_of
from slidemeter.errors import InputError

ASAP = "ASAP"
IMAGESCOPE = "ImageScope"
_ASAP_POINTS = ("Dot", "PointSet")
_SPLINE_STEPS = 8
# ImageScope's types of region by number, and HALO's, which writes the same layout, by name.
_FREEHAND = ("0", "Polygon")
_RECTANGLE = ("1", "Rectangle")
_ELLIPSE = ("2", "Ellipse")


def xml_features(content: bytes) -> tuple[list[Feature], str]:
    """A file's features, and the program that wrote it."""
    try:
        root = fromstring(content)
    except (ParseError, ValueError, LookupError) as error:
        raise InputError(f"its XML is damaged: {error}") from error
    if root.tag == "ASAP_Annotations":
        return _from_asap(root), ASAP
    if root.tag == "Annotations":
        return _from_imagescope(root), IMAGESCOPE
    raise InputError(f"its XML is neither ASAP's nor ImageScope's: it begins with <{root.tag}>")


def _from_asap(root: Element) -> list[Feature]:
    """An annotation's group is its class, and a group within another is a derived class."""
    parents = {group.get("Name"): group.get("PartOfGroup") for group in root.iter("Group")}
    features = []
    for number, stored in enumerate(root.iter("Annotation"), start=1):
        groups: list[str] = []
        group = stored.get("PartOfGroup")
        while group and group != "None" and group not in groups:
            groups, group = [group, *groups], parents.get(group)
        with faults_of(f"annotation {number}"):
            kind, listed = stored.get("Type", "Polygon"), stored.iter("Coordinate")
            corners = _corners(sorted(listed, key=lambda each: int(each.get("Order", 0))))
            area = geometry.NO_AREA
            if kind == "Rectangle":
                area = _rectangle(corners)
            elif kind in ("Polygon", "Spline"):
                area = geometry.enclosed(_spline(corners) if kind == "Spline" else corners)
        points = [(x, y) for x, y in corners.tolist()] if kind in _ASAP_POINTS else []
        name, classification = text_of(stored.get("Name")), text_of(": ".join(groups))
        features.append(Feature(number, area, name, classification, points=points))
    return features


def _spline(corners: NDArray[np.float64]) -> NDArray[np.float64]:
    """The closed centripetal Catmull-Rom curve through the corners, which ASAP draws."""
    corners = corners.round(6)
    start = corners[(corners != np.roll(corners, 1, axis=0)).any(axis=1)]
    end = np.roll(start, -1, axis=0)
    time = np.sqrt(np.linalg.norm(end - start, axis=1, keepdims=True))
    speed = (end - start) / time
    earlier_time, earlier_speed = np.roll(time, 1, axis=0), np.roll(speed, 1, axis=0)
    tangent = (speed * earlier_time + earlier_speed * time) / (time + earlier_time)
    handles = start + tangent * time / 3, end - np.roll(tangent, -1, axis=0) * time / 3
    controls = np.stack([start, *handles, end], axis=1)
    t = np.arange(_SPLINE_STEPS)[:, None] / _SPLINE_STEPS
    weights = np.hstack([(1 - t) ** 3, 3 * t * (1 - t) ** 2, 3 * t**2 * (1 - t), t**3])
    return np.asarray(weights @ controls).reshape(-1, 2)


def _from_imagescope(root: Element) -> list[Feature]:
    """A layer's name is its regions' class. Its negative regions are holes in them."""
    layers = [layer for layer in root.iter("Annotation") if layer.find(".//Region") is not None]
    features: list[Feature] = []
    number = 0
    for place, layer in enumerate(layers, start=1):
        numbered = f"Layer {layer.get('Id', place)}" if len(layers) > 1 else None
        name = _first_text(layer.get("Name"), *_described(layer), numbered)
        drawn: list[Feature] = []
        holes: list[Feature] = []
        for region in layer.iter("Region"):
            number += 1
            with faults_of(f"region {number}"):
                feature = _region(number, region, name)
            (holes if region.get("NegativeROA") in ("1", "true", "True") else drawn).append(feature)
        if drawn:
            features += _without_holes(drawn, [hole.area for hole in holes])
        else:  # a layer of nothing but exclusions is meant for the other layers
            features += [replace(hole, classification="Ignore*") for hole in holes]
    return features


def _region(number: int, region: Element, classification: str | None) -> Feature:
    kind, corners = region.get("Type", "0"), _corners(region.iterfind("Vertices/*"))
    area = geometry.NO_AREA
    if kind in _RECTANGLE:
        area = _rectangle(corners)
    elif kind in _ELLIPSE and len(corners) == 2:
        area = geometry.ellipse_within(corners)
    elif kind in (*_FREEHAND, *_ELLIPSE):
        area = geometry.enclosed(corners)
    points = [(x, y) for x, y in corners.tolist()] if len(corners) == 1 else []
    name = _first_text(region.get("Text"), *_described(region))
    return Feature(number, area, name, classification, points=points)


def _described(element: Element) -> list[str | None]:
    return [each.get("Value") for each in element.iterfind("Attributes/Attribute")]


def _first_text(*texts: str | None) -> str | None:
    return next(filter(None, map(text_of, texts)), None)


def _without_holes(features: list[Feature], holes: list[Any]) -> Iterable[Feature]:
    """A region that lies wholly in a hole is an island in it, and stays."""
    tree = shapely.STRtree(holes)
    for feature in features:
        near = tree.geometries[tree.query(feature.area)]
        if cuts := [hole for hole in near if not hole.covers(feature.area)]:
            with faults_of(f"region {feature.number}"):
                fault = "it and its holes cross"
                geometry.limit_crossings([feature.area, *cuts], geometry.MAX_CROSSINGS, fault)
            left = feature.area.difference(shapely.union_all(cuts))
            yield replace(feature, area=geometry.polygonal(left))
        else:
            yield feature


def _rectangle(corners: NDArray[np.float64]) -> Any:
    """It is saved as two corners or as four, which need not be in order."""
    hull = shapely.multipoints(corners).convex_hull if len(corners) > 2 else geometry.NO_AREA
    return geometry.box_around(corners) if len(corners) == 2 else geometry.polygonal(hull)


def _corners(points: Iterable[Element]) -> NDArray[np.float64]:
    # In some locales, the programs write decimal commas.
    pairs = [[float(each.attrib[axis].replace(",", ".")) for axis in "XY"] for each in points]
    return geometry.corners_of(pairs)
