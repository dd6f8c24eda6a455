"""Marked cells, from annotations or a table. A box or an outline counts as its middle."""

import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from slidemeter.annotations.features import Feature
from slidemeter.errors import InputError
from slidemeter.sheets import key_of, number_in, read_sheet, shows_decimal_commas

_POSITIONS = (
    ("x", "y"),
    ("centroidx", "centroidy"),
    ("x0", "y0", "x1", "y1"),
    ("x1", "y1", "x2", "y2"),
    ("xmin", "ymin", "xmax", "ymax"),
)
_LABELS = ("grade", "class", "classification", "label")
_IMAGES = ("image", "file", "filename", "slide")
_READERS = ("reader", "annotator")


class Mark(NamedTuple):
    """A marked place. `image` and `reader` are empty where the format does not say."""

    x: float
    y: float
    label: str
    image: str = ""
    reader: str = ""


def from_features(features: Iterable[Feature]) -> list[Mark]:
    marks = []
    for feature in features:
        label = feature.grade or feature.classification or feature.name or ""
        marks += [Mark(x, y, label, feature.image) for x, y in feature.points]
        if not feature.area.is_empty:
            marks.append(Mark(*_middle(list(feature.area.bounds)), label, feature.image))
    return marks


def from_table(path: Path) -> list[Mark]:
    def position_among(keys: set[str]) -> tuple[str, ...]:
        return next((p for p in _POSITIONS if {*p} <= {*map(_without_unit, keys)}), ())

    wanted = "x and y in pixels, nor GeoJSON, XML, SlideRunner or EXACT"
    sheet = read_sheet(path, lambda keys: bool(position_among(keys)), wanted)
    sheet = replace(sheet, headings=[_without_unit(key_of(each)) for each in sheet.headings])
    position = {name: sheet.find(name) or 0 for name in position_among({*sheet.headings})}
    image, reader = sheet.find(*_IMAGES), sheet.find(*_READERS)
    labels = [sheet.headings.index(name) for name in _LABELS if name in sheet.headings]
    with_digits = [i for i in labels if any(re.search(r"\d", row[i]) for _, row in sheet.rows)]
    label = sheet.find(*[sheet.headings[i] for i in with_digits or labels])
    marks = []
    has_commas = shows_decimal_commas(row[i] for _, row in sheet.rows for i in position.values())
    for line, row in sheet.rows:
        if has_commas and (cell := next((row[i] for i in position.values() if "." in row[i]), "")):
            raise InputError(
                f"line {line}: '{cell}' is in a table with decimal commas: a decimal point, or a "
                "thousands separator?"
            )
        place = [
            number_in(row[column], name, line, has_commas) for name, column in position.items()
        ]
        x, y = _middle(place * 2 if len(place) == 2 else place)
        marks.append(Mark(x, y, *("" if i is None else row[i] for i in (label, image, reader))))
    return marks


def _without_unit(key: str) -> str:
    return re.sub(r"px|pixels?", "", key)


def _middle(box: list[float]) -> tuple[float, float]:
    return float(box[0] + box[2]) / 2, float(box[1] + box[3]) / 2
