"""Four formats of marked cells. A box or an outline counts as its middle."""

import csv
import io
import re
import sqlite3
from contextlib import closing
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from slidemeter.annotations.geojson import read_features
from slidemeter.errors import InputError

_POSITIONS = (
    ("x", "y"),
    ("centroidx", "centroidy"),
    ("x0", "y0", "x1", "y1"),
    ("x1", "y1", "x2", "y2"),
    ("xmin", "ymin", "xmax", "ymax"),
)
_LABELS, _IMAGES = (
    ("grade", "class", "classification", "label"),
    ("image", "file", "filename", "slide"),
)
_READERS = ("reader", "annotator")
_EXACT_FIELDS, _EXACT_DELETED = 11, 8
_SLIDERUNNER_WHOLE_IMAGE = 6


class Mark(NamedTuple):
    """`image` is empty where the format does not say."""

    x: float
    y: float
    label: str
    image: str = ""


def from_geojson(path: Path) -> list[Mark]:
    marks = []
    for feature in read_features(path):
        label = feature.grade or feature.classification or feature.name or ""
        marks += [Mark(x, y, label) for x, y in feature.points]
        if not feature.area.is_empty:
            marks.append(Mark(*_middle(list(feature.area.bounds)), label))
    return marks


def from_sliderunner(path: Path) -> list[Mark]:
    """Each annotation under its agreed class."""
    try:
        with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as database:
            columns = [row[1] for row in database.execute("PRAGMA table_info(Annotations)")]
            rows = database.execute(
                "SELECT (min(coordinateX) + max(coordinateX)) / 2.0, "
                "(min(coordinateY) + max(coordinateY)) / 2.0, ifnull(c.name, ''), s.filename "
                "FROM Annotations a JOIN Annotations_coordinates p ON p.annoId = a.uid "
                "JOIN Slides s ON s.uid = a.slide LEFT JOIN Classes c ON c.uid = a.agreedClass "
                f"WHERE a.type != ? {'AND NOT ifnull(a.deleted, 0)' * ('deleted' in columns)} "
                "GROUP BY a.uid",
                [_SLIDERUNNER_WHOLE_IMAGE],
            )
            return [Mark(float(x), float(y), str(label), str(image)) for x, y, label, image in rows]
    except (sqlite3.Error, TypeError) as error:
        raise InputError(f"not a SlideRunner database ({error})") from error


def from_exact(path: Path) -> list[Mark]:
    marks = []
    for number, line in enumerate(_text(path).splitlines(), start=1):
        if not line.strip() or re.fullmatch(r"\[[^{]*\]", line.strip()):
            continue
        fields = line.split("|")
        vector = re.findall(r'"([xy])\d+"\s*:\s*"?(-?\d+\.?\d*)', "".join(fields[2:3]))
        x, y = ([float(value) for axis, value in vector if axis == each] for each in "xy")
        has_size = all(field.strip().isdecimal() for field in fields[-2:])
        if len(fields) != _EXACT_FIELDS or not (x and y and has_size):
            raise InputError(f"line {number} is not in the layout of EXACT's export that is read")
        if fields[_EXACT_DELETED].strip().lower() != "true":
            # A box at the edge can reach far beyond it.
            width, height = map(float, fields[-2:])
            box = [max(min(x), 0), max(min(y), 0), min(max(x), width), min(max(y), height)]
            if box[0] <= box[2] and box[1] <= box[3]:
                marks.append(Mark(*_middle(box), fields[1], fields[0]))
    return marks


def from_table(path: Path) -> list[Mark]:
    text = _text(path)
    for separator in ",;\t|":
        rows = csv.reader(
            io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=separator != "\t"
        )
        try:
            for row in rows:
                names = [re.sub(r"[\W_]|px|pixels?", "", cell.lower()) for cell in row]
                if position := next((p for p in _POSITIONS if {*p} <= {*names}), None):
                    body = ((rows.line_num, cells) for cells in rows if "".join(cells).strip())
                    return _table_marks(names, position, [(n, c) for n, c in body if c != row])
        except csv.Error as error:
            raise InputError(f"line {rows.line_num} is not CSV: {error}") from error
    raise InputError(
        "it is not GeoJSON, SlideRunner or EXACT, nor a UTF-8 table with x and y in pixels"
    )


def _table_marks(
    names: list[str], position: tuple[str, ...], rows: list[tuple[int, list[str]]]
) -> list[Mark]:
    image, reader = (next((n for n in c if n in names), "") for c in (_IMAGES, _READERS))
    labels = [name for name in _LABELS if name in names]

    def has_digits(name: str) -> bool:
        return any(re.search(r"\d", "".join(row[names.index(name) :][:1])) for _, row in rows)

    label = next(chain(filter(has_digits, labels), labels), "")
    if doubled := [name for name in (*position, label) if name and names.count(name) > 1]:
        raise InputError(f"two columns are named {doubled[0]}")
    marks, readers = [], set()
    for number, row in rows:
        cells = {name: cell for name, cell in zip(names, row, strict=False) if name}
        try:
            if "".join(row[len(names) :]).strip() or (label and label not in cells):
                raise ValueError(f"it has {len(row)} cells, under {len(names)} headings")
            place = [_number(name, cells.get(name, "")) for name in position]
        except ValueError as error:
            raise InputError(f"line {number}: {error}") from error
        x, y = _middle(place * 2 if len(place) == 2 else place)
        marks.append(Mark(x, y, cells.get(label, ""), cells.get(image, "")))
        readers.add(cells.get(reader, "").strip().casefold())
    if len(readers - {""}) > 1:
        raise InputError(f"it holds the points of {len(readers - {''})} readers; give one's")
    return marks


def _number(column: str, cell: str) -> float:
    if re.fullmatch(r"\s*[1-9]\d{0,2},\d{3}\s*", cell):
        raise ValueError(f"{column} is '{cell}': a decimal comma, or a thousands separator?")
    if not re.fullmatch(r"\s*[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?\s*", cell):
        raise ValueError(f"{column} is '{cell}', which is not a plain number")
    return float(cell.replace(",", "."))


def _middle(box: list[float]) -> tuple[float, float]:
    return (box[0] + box[2]) / 2, (box[1] + box[3]) / 2


def _text(path: Path) -> str:
    return path.read_text("utf-8-sig", errors="replace")
