"""The total hemosiderin score (THS), from stored macrophages."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from msgspec import Struct, structs
from numpy.typing import NDArray

from slidemeter.annotations.reader_points import UNGRADED
from slidemeter.annotations.regions import holds, members, united
from slidemeter.assays.hemosiderin.reader import ReaderPoints
from slidemeter.assays.pairing import paired
from slidemeter.assays.squares import Squares
from slidemeter.assays.subject import Assessment, Details, Subject
from slidemeter.results.notes import Note
from slidemeter.results.objects import Columns, Objects, rows_of_crop
from slidemeter.results.record import plain

GRADES = 5
CUTOFF = 75
READERS_DISAGREE = (40, 110)
LEAST_CELLS = 300
LEAST_CELLS_MAPPED = 5
MATCH_UM = 12.5
MOST_UNMATCHED_PERCENT = 50
_NONE_FOUND = "no macrophage was found"


class Ths(Struct, frozen=True):
    """The score of some cells. The interval is Student's 95%, for their sampling alone."""

    count: int
    ths: float | None
    ths_lower_95: float | None
    ths_upper_95: float | None
    grade_counts: list[int]


class CalledThs(Ths, frozen=True):
    """A score, and how it compares with the cut-off."""

    call: str | None = None
    borderline: bool | None = None
    readers_disagree: bool | None = None
    no_call_reason: str | None = None


class ThsCutoff(Struct, frozen=True):
    """Where the cut-off comes from."""

    value: int = CUTOFF
    source: str = "Doucet and Viel, 2002, as used by Bertram et al., Veterinary Pathology, 2023"
    species: str = "horse"
    method: str = "300 alveolar macrophages in an iron stain, graded by eye"
    validated: bool = False
    readers_disagree_range: tuple[int, int] = READERS_DISAGREE


class Assisted(Struct, frozen=True):
    """A reader's own score, and that of the same cells under the model's grades."""

    point_count: int
    unmatched_percent: float | None
    reader: CalledThs
    standardised: CalledThs
    confusion: list[list[int]]


class HemosiderinDetails(Details, frozen=True):
    ths_cutoff: ThsCutoff = ThsCutoff()
    assisted: Assisted | None = None


def assess(objects: Objects, subject: Subject) -> Assessment:
    cells, error = objects.columns(("x", "y", "grade", "crop")), subject.constants["ths_error"]
    grades = cells["grade"]
    if subject.is_case:
        held = list(subject.tally(cells["crop"], grades, len(subject.images), GRADES))
    else:
        in_regions = members(subject.regions, cells["x"], cells["y"])
        held = [_counts(grades[rows], subject) for rows in in_regions]
    parts = subject.parts([plain(ths_of(counts)) for counts in held], "count", _NONE_FOUND)
    lost, score = subject.unsearched(parts), ths_of(_counts(grades, subject))
    is_complete = not (subject.is_case and lost)
    called = _called(score, error, _too_few(score) if is_complete else "the case is incomplete")

    notes, assisted = subject.notes_on(lost), None
    reader: ReaderPoints | None = subject.options.get("reader")
    if reader and score.count:
        assisted = _assisted(reader, objects, subject, error)
        notes += [Note("reader_points", text) for text in reader.notes]
    return Assessment(
        scores=plain(score) | {"ths_model_error": error if score.count else None} | plain(called),
        reason=None if score.count else subject.why_none(_NONE_FOUND),
        complete=is_complete,
        regions=parts,
        fields=list(_fields(cells, subject)),
        details=HemosiderinDetails(assisted=assisted),
        notes=notes,
    )


def ths_of(counts: NDArray[Any]) -> Ths:
    """From the number of cells in each grade."""
    count, scale = int(counts.sum()), 100 * np.arange(GRADES)
    ths = int(counts @ scale) / count if count else None
    lower = upper = None
    if ths is not None and count > 1:
        from scipy.special import stdtrit  # slow to import

        variance = float(counts @ (scale - ths) ** 2) / (count - 1)
        margin = float(stdtrit(count - 1, 0.975)) * math.sqrt(variance / count)
        lower, upper = max(ths - margin, 0.0), min(ths + margin, 400.0)
    return Ths(count, ths, lower, upper, counts.tolist())


def _counts(grades: NDArray[Any], subject: Subject) -> NDArray[Any]:
    return np.asarray(subject.tally(np.zeros(len(grades)), grades, 1, GRADES)[0])


def _too_few(score: Ths) -> str | None:
    if score.count < LEAST_CELLS:
        return f"{score.count} macrophages were graded, and a call needs {LEAST_CELLS}"
    return None


def _called(score: Ths, model_error: float, no_call: str | None) -> CalledThs:
    ths, lower, upper = score.ths, score.ths_lower_95, score.ths_upper_95
    if no_call or ths is None or lower is None or upper is None:
        return CalledThs(**structs.asdict(score), no_call_reason=no_call)
    return CalledThs(
        **structs.asdict(score),
        call=f"at or above {CUTOFF}" if ths >= CUTOFF else f"below {CUTOFF}",
        borderline=abs(ths - CUTOFF) <= model_error or lower <= CUTOFF <= upper,
        readers_disagree=READERS_DISAGREE[0] <= ths <= READERS_DISAGREE[1],
    )


def _fields(cells: Columns, subject: Subject) -> Iterator[dict[str, float]]:
    for crop, image in enumerate(subject.images):
        rows, squares = rows_of_crop(cells, crop), Squares(image)
        places = squares.at(cells["x"][rows] * image.mpp_x, cells["y"][rows] * image.mpp_y)
        counts = subject.tally(places, cells["grade"][rows], squares.count, GRADES)
        for index in np.flatnonzero(counts.sum(axis=1) >= LEAST_CELLS_MAPPED).tolist():
            count, total = int(counts[index].sum()), int(counts[index] @ np.arange(GRADES))
            yield {"crop": crop, **squares.place(index), "count": count, "ths": 100 * total / count}


def _assisted(reader: ReaderPoints, objects: Objects, subject: Subject, error: float) -> Assisted:
    image, points, grades = subject.images[0], reader.points, reader.grades
    area = united(subject.regions) if subject.regions else subject.areas_left.get(0)
    if area is not None:
        inside = holds(area, *points.T)
        points, grades = points[inside], grades[inside]
    cells = objects.columns(("x", "y", "grade_continuous"))
    # The column `grade` may hold a reviewer's.
    model_grades = np.floor(cells["grade_continuous"] + 0.5).astype(np.int32)
    um = image.mpp_x, image.mpp_y
    theirs, ours = paired(points * um, np.column_stack([cells["x"], cells["y"]]) * um, MATCH_UM)
    unmatched = 100 * (1 - len(ours) / len(points)) if len(points) else None
    own = ths_of(_counts(grades[grades != UNGRADED], subject))
    # The minimum is on the reader's points, not on those that match.
    no_call = None
    if len(points) < LEAST_CELLS:
        no_call = f"the reader marked {len(points)} cells, and a call needs {LEAST_CELLS}"
    elif (unmatched or 0) > MOST_UNMATCHED_PERCENT:
        no_call = "most of the reader's points match no macrophage; are they from this image?"
    return Assisted(
        point_count=len(points),
        unmatched_percent=unmatched,
        reader=_called(own, 0, _too_few(own)),
        standardised=_called(ths_of(_counts(model_grades[ours], subject)), error, no_call),
        confusion=subject.tally(grades[theirs], model_grades[ours], GRADES, GRADES).tolist(),
    )
