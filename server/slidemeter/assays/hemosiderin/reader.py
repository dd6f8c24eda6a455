"""The cells that readers chose and graded on one slide."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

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
from slidemeter_client.slide_sheets import first_of, folded

_BLANK = ("", "na", "n/a", "nan", "none", "null")


class ReaderPoints(NamedTuple):
    """A reader's cells as level-0 (x, y), their grades, and notes on what was left out."""

    points: NDArray[np.float64]
    grades: NDArray[np.int64]
    notes: list[str]
    # Empty if the file names no reader.
    name: str = ""


def read_reader_file(path: Path) -> ReaderFile:
    try:
        if not (file := read_marks(path, of_many=True)).marks:
            raise InputError("it holds no point")
    except InputError as error:
        raise UsageError(f"the reader's file {path}: {error}") from error
    return file


def check_reference(options: Mapping[str, Any]) -> None:
    """Raises `UsageError` unless the reference reader is one of the file's."""
    if "reader" not in options:
        raise UsageError("--reference-reader is one of the readers in --reader, which is not given")
    names, wanted = {mark.reader for mark in options["reader"].marks}, options["reference_reader"]
    if folded(wanted) not in map(folded, names):
        listed = first_of(sorted(filter(None, names)), ", ") or "no column named reader"
        raise UsageError(f"--reference-reader {wanted} is not in --reader, which has {listed}")


def readers_on(
    file: ReaderFile, name: str, origin: tuple[int, int], width: int, height: int
) -> list[ReaderPoints]:
    """Each reader's points of the image with that file name. Raises `InputError`."""
    marks, notes = _of_image(file.marks, name)
    by_reader, readers = defaultdict(list), []
    for mark in marks:
        by_reader[mark.reader].append(mark)
    for reader, own in sorted(by_reader.items()):
        who = f"{reader}: " if len(by_reader) > 1 else ""
        try:
            found = _points(own, origin if file.is_from_qupath else (0, 0), width, height)
        except InputError as error:
            raise InputError(f"{who}{error}") from error
        own_notes = [*notes, *(who + note for note in found.notes)]
        readers.append(found._replace(name=reader, notes=own_notes))
    return readers


def _points(marks: list[Mark], origin: tuple[int, int], width: int, height: int) -> ReaderPoints:
    notes = []
    distinct = list({(mark.x, mark.y): mark for mark in marks}.values())
    if len(distinct) < len({*marks}):
        raise InputError("the reader marked one place twice, with different grades")
    if len(distinct) < len(marks):
        notes.append(f"{len(marks) - len(distinct)} repeated points of the reader's count once.")
    marks = distinct
    points = np.array([(mark.x, mark.y) for mark in marks], float).reshape(-1, 2)
    points += origin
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
    if len(same := same_image(images, name)) == 1:
        # Some readers may have written the name without its ending.
        same += (image for image in images if folded(image) == folded(Path(name).stem))
        return [mark for mark in marks if mark.image in same], []
    if len(images) > 1:
        raise InputError(
            f"the reader's file has points on {len(images)} images, and {len(same) or 'none'} of "
            f"them go by this one's name; the first is '{images[0]}'"
        )
    other = printable(f"The reader's points were made on an image named '{images[0]}'.")
    return marks, [other] if images[0] else []
