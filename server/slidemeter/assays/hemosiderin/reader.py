"""The cells that a reader chose and graded on one slide."""

from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from slidemeter.annotations.features import same_image
from slidemeter.annotations.point_files import Mark
from slidemeter.annotations.reader_points import (
    UNGRADED,
    ReaderFile,
    grade_of,
    read_marks,
)
from slidemeter.errors import InputError, UsageError
from slidemeter.tables import printable

_BLANK = ("", "na", "n/a", "nan", "none", "null")


class ReaderPoints(NamedTuple):
    """A reader's cells as level-0 (x, y), their grades, and notes on what was left out."""

    points: NDArray[np.float64]
    grades: NDArray[np.int64]
    notes: list[str]


def read_reader_file(path: Path) -> ReaderFile:
    try:
        if not (file := read_marks(path)).marks:
            raise InputError("it holds no point")
    except InputError as error:
        raise UsageError(f"the reader's file {path}: {error}") from error
    return file


def points_on(
    file: ReaderFile, name: str, origin: tuple[int, int], width: int, height: int
) -> ReaderPoints:
    """The points of the image with that file name. Raises `InputError`."""
    marks, notes = _of_image(file.marks, name)
    distinct = list({(mark.x, mark.y): mark for mark in marks}.values())
    if len(distinct) < len({*marks}):
        raise InputError("the reader marked one place twice, with different grades")
    if len(distinct) < len(marks):
        notes.append(f"{len(marks) - len(distinct)} repeated points of the reader's count once.")
    marks = distinct
    points = np.array([(mark.x, mark.y) for mark in marks], float).reshape(-1, 2)
    points += origin if file.is_from_qupath else (0, 0)
    if outside := np.count_nonzero(((points < 0) | (points > (width, height))).any(axis=1)):
        raise InputError(
            f"{outside} of the reader's {len(points)} points lie outside the {width} x "
            f"{height} px image; they must be in its level-0 pixels"
        )
    grades = np.array([grade_of(mark.label) for mark in marks], np.int64)
    is_other = np.array([mark.label.strip().lower() not in _BLANK for mark in marks], bool)
    is_other &= grades == UNGRADED
    if (grades == UNGRADED).all():
        notes.append("The reader's points have no grades from 0 to 4, so they give no THS.")
        return ReaderPoints(points, grades, notes)
    if others := Counter(m.label for m, other in zip(marks, is_other, strict=True) if other):
        listed = ", ".join(f"{count} '{label}'" for label, count in others.most_common(5))
        notes.append(printable(f"The reader's marks that are not grades are left out: {listed}."))
    if blank := np.count_nonzero((grades == UNGRADED) & ~is_other):
        notes.append(f"{blank} of the reader's points have no grade, and are not in their THS.")
    return ReaderPoints(points[~is_other], grades[~is_other], notes)


def _of_image(marks: list[Mark], name: str) -> tuple[list[Mark], list[str]]:
    images = sorted({mark.image for mark in marks})
    same = same_image(images, name)
    if len(same) == 1:
        return [mark for mark in marks if mark.image == same[0]], []
    if len(images) > 1:
        raise InputError(
            f"the reader's file has points on {len(images)} images, and {len(same) or 'none'} of "
            f"them go by this one's name; the first is '{images[0]}'"
        )
    other = printable(f"The reader's points were made on an image named '{images[0]}'.")
    return marks, [other] if images[0] else []
