"""The cells that a reader chose and graded, from GeoJSON, CSV, SlideRunner or EXACT."""

import re
from collections.abc import Iterable
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from slidemeter.annotations import point_files
from slidemeter.annotations.geojson import MAX_COORDINATE_PX, MAX_FILE_BYTES
from slidemeter.annotations.point_files import Mark
from slidemeter.errors import InputError

UNGRADED = -1
_NUMBERED = re.compile(r"(?:grade|grad|g)?[\s_:-]*?(-?\d+(?:[.,]\d+)?)\s*\+?", re.IGNORECASE)


class ReaderFile(NamedTuple):
    marks: list[Mark]
    is_from_qupath: bool


def read_marks(path: Path) -> ReaderFile:
    """Read a file of marked points. The format follows from the content."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"the file is over {MAX_FILE_BYTES // 10**6} MB")
        with path.open("rb") as file:
            start = file.read(2**16).replace(b"\0", b"")
        is_geojson = bool(re.match(rb"[\x80-\xff\s]*(\[\s*)?\{", start))
        if start.startswith(b"SQLite format 3"):
            marks = point_files.from_sliderunner(path)
        elif is_geojson:
            marks = point_files.from_geojson(path)
        elif re.search(rb"\|\s*\{|^\W*\[.*\|.*\]", start):
            marks = point_files.from_exact(path)
        else:
            marks = point_files.from_table(path)
        if not all(abs(m.x) <= MAX_COORDINATE_PX and abs(m.y) <= MAX_COORDINATE_PX for m in marks):
            raise InputError(f"a coordinate is not a number within ±{MAX_COORDINATE_PX:,} px")
    except OSError as error:
        raise InputError(str(error.strerror)) from error
    return ReaderFile(marks, is_geojson)


def same_image(images: Iterable[str], name: str) -> list[str]:
    """The images that go by a file's name, or failing that by its name without the ending."""

    def stem(image: str) -> str:
        return PureWindowsPath(image.strip()).stem.casefold()

    images = list(images)
    same = [i for i in images if PureWindowsPath(i.strip()).name.casefold() == name.casefold()]
    return same or [i for i in images if stem(name) in (stem(i), i.strip().casefold())]


def grade_of(label: str) -> int:
    found = _NUMBERED.fullmatch(label.strip())
    # Leaving out what was meant as a grade would move the score.
    if not (found or re.search(r"\d|^\W*(grad\w*\W*)?(I{1,3}|IV|\++)\W*$", label, re.IGNORECASE)):
        return UNGRADED
    if not found or (grade := float(found[1].replace(",", "."))) not in range(5):
        raise InputError(f"the reader gave the grade '{label}'; grades are whole, from 0 to 4")
    return int(grade)
