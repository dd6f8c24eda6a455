"""The cells that a reader chose and graded, from a file of annotations or a table."""

import re
from pathlib import Path
from typing import NamedTuple

from slidemeter.annotations import point_files
from slidemeter.annotations.features import Feature
from slidemeter.annotations.features import same_image as same_image
from slidemeter.annotations.formats import UnknownFormatError, read_annotation_file
from slidemeter.annotations.geometry import MAX_COORDINATE_PX
from slidemeter.annotations.outlines import one_each
from slidemeter.annotations.point_files import Mark
from slidemeter.errors import InputError

UNGRADED = -1
_NUMBERED = re.compile(r"(?:grade|grad|g)?[\s_:-]*?(-?\d+(?:[.,]\d+)?)\s*\+?", re.IGNORECASE)


class ReaderFile(NamedTuple):
    """`features` are what the marks were taken from, unless that is a table."""

    marks: list[Mark]
    is_from_qupath: bool
    features: tuple[Feature, ...] = ()


def read_marks(path: Path) -> ReaderFile:
    """Read a file of marked points. The format follows from the content."""
    try:
        file = read_annotation_file(path, apart=True)
    except UnknownFormatError:
        marks = point_files.from_table(path)
        if not all(abs(m.x) <= MAX_COORDINATE_PX and abs(m.y) <= MAX_COORDINATE_PX for m in marks):
            raise InputError(f"a coordinate is not within ±{MAX_COORDINATE_PX:,} px") from None
        return ReaderFile(marks, False)
    features = tuple(one_each(file.features))
    return ReaderFile(point_files.from_features(features), file.is_from_qupath, features)


def grade_of(label: str) -> int:
    found = _NUMBERED.fullmatch(label.strip())
    # Leaving out what was meant as a grade would move the score.
    if not (found or re.search(r"\d|^\W*(grad\w*\W*)?(I{1,3}|IV|\++)\W*$", label, re.IGNORECASE)):
        return UNGRADED
    if not found or (grade := float(found[1].replace(",", "."))) not in range(5):
        raise InputError(f"the reader gave the grade '{label}'; grades are whole, from 0 to 4")
    return int(grade)
