"""The cells that a reader chose and graded, from a file of annotations or a table."""

import re
from collections.abc import Iterable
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
from slidemeter.tables import plain_text, printable
from slidemeter_client.slide_sheets import folded, misspelt

UNGRADED = -1
_NUMBERED = re.compile(r"(?:grade|grad|g)?[\s_:-]*?(-?\d+(?:[.,]\d+)?)\s*\+?", re.IGNORECASE)


class ReaderFile(NamedTuple):
    """`features` are what the marks were taken from, unless that is a table."""

    marks: list[Mark]
    is_from_qupath: bool
    features: tuple[Feature, ...] = ()


def read_marks(path: Path, of_many: bool = False) -> ReaderFile:
    """Read a file of marked points. The format follows from the content.

    Unless it may be `of_many`, a table of several readers' points is refused.
    """
    try:
        file = read_annotation_file(path, apart=True)
    except UnknownFormatError:
        marks = point_files.from_table(path)
        if not all(abs(m.x) <= MAX_COORDINATE_PX and abs(m.y) <= MAX_COORDINATE_PX for m in marks):
            raise InputError(f"a coordinate is not within ±{MAX_COORDINATE_PX:,} px") from None
        return ReaderFile(_spelt_alike(marks, of_many), False)
    features = tuple(one_each(file.features))
    return ReaderFile(point_files.from_features(features), file.is_from_qupath, features)


def _spelt_alike(marks: list[Mark], of_many: bool) -> list[Mark]:
    """Each reader and image under one spelling, whatever the letter case and spacing."""
    readers, images = _spellings(m.reader for m in marks), _spellings(m.image for m in marks)
    if len(names := {*readers.values()} - {""}) > 1 and not of_many:
        raise InputError(f"it holds the points of {len(names)} readers; give one's")
    for name, other in misspelt(sorted(names)).items():
        raise InputError(f"the reader '{name}' is nearly '{other}'; spell one reader alike")
    if len(names) > 1 and "" in readers:
        x, y, *_ = next(mark for mark in marks if not mark.reader)
        raise InputError(f"the point at {x:g}, {y:g} has no reader; write one on each row")
    readers[""] = next(iter(names), "")
    return [Mark(m.x, m.y, m.label, images[m.image], readers[m.reader]) for m in marks]


def _spellings(cells: Iterable[str]) -> dict[str, str]:
    first: dict[str, str] = {}
    texts = {cell: printable(plain_text(cell)) for cell in dict.fromkeys(cells)}
    return {cell: first.setdefault(folded(text), text) for cell, text in texts.items()}


def grade_of(label: str) -> int:
    found = _NUMBERED.fullmatch(label.strip())
    # Leaving out what was meant as a grade would move the score.
    if not (found or re.search(r"\d|^\W*(grad\w*\W*)?(I{1,3}|IV|\++)\W*$", label, re.IGNORECASE)):
        return UNGRADED
    if not found or (grade := float(found[1].replace(",", "."))) not in range(5):
        raise InputError(f"the reader gave the grade '{label}'; grades are whole, from 0 to 4")
    return int(grade)
