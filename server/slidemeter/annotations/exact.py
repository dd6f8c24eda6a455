"""EXACT's annotations, from its text export or its REST API. Coordinates are level-0 pixels."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from slidemeter.annotations import geometry
from slidemeter.annotations.features import BOX, Feature, faults_of, text_of
from slidemeter.errors import InputError

_FIELDS = 11
_DELETED = 8
_COORDINATE = re.compile(r'"([xy]\d+)"\s*:\s*"?(-?\d+\.?\d*)')


def is_exact_text(start: bytes) -> bool:
    return bool(re.search(rb"\|\s*\{|\A\W{0,8}\[[^|\n{]*\|", start))


def from_exact_text(text: str) -> list[Feature]:
    features = []
    for number, line in enumerate(text.splitlines(), start=1):
        if not line.strip() or re.fullmatch(r"\[[^{]*\]", line.strip()):
            continue
        fields = line.split("|")
        vector = dict(_COORDINATE.findall("".join(fields[2:3])))
        has_size = all(field.strip().isdecimal() for field in fields[-2:])
        if len(fields) != _FIELDS or not (vector and has_size):
            raise InputError(f"line {number} is not in the layout of EXACT's export that is read")
        if fields[_DELETED].strip().lower() != "true":
            with faults_of(f"line {number}"):
                size = float(fields[-2]), float(fields[-1])
                features.append(_feature(number, vector, fields[1], fields[0], size))
    return features


def from_exact_record(number: int, stored: Mapping[str, Any]) -> Feature:
    """The API gives the class and the image as ids, or expanded with their names."""
    label, image = (
        each.get("name") if isinstance(each, dict) else each
        for each in (stored.get("annotation_type"), stored.get("image"))
    )
    return _feature(number, stored["vector"] or {}, label, image, (np.inf, np.inf))


def _feature(
    number: int, vector: Mapping[str, Any], label: object, image: object, size: tuple[float, float]
) -> Feature:
    """A vector has x1, y1, x2 and so on: one pair is a point, and two are a box."""
    places = sorted((key[1:] for key in vector if re.fullmatch(r"x\d+", key)), key=int)
    corners = geometry.corners_of([(vector[f"x{n}"], vector[f"y{n}"]) for n in places])
    # A box at the edge can reach far beyond it.
    inside = np.clip(corners, 0, size)
    area = geometry.box_around(inside) if len(corners) == 2 else geometry.enclosed(corners)
    is_point = (
        len(corners) in (1, 2) and (corners == corners[0]).all() and (inside == corners).all()
    )
    points = [(float(corners[0, 0]), float(corners[0, 1]))] if is_point else []
    kind = BOX if len(corners) == 2 else "annotation"
    return Feature(number, area, None, text_of(label), kind, points, image=text_of(image) or "")
