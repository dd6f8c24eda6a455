"""The total hemosiderin score (THS), from stored macrophages."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from msgspec import Struct, structs
from numpy.typing import NDArray

from slidemeter.annotations.reader_points import UNGRADED
from slidemeter.annotations.regions import members
from slidemeter.assays.hemosiderin import matching
from slidemeter.assays.hemosiderin.reader import ReaderPoints
from slidemeter.assays.squares import Squares
from slidemeter.assays.subject import Assessment, Details, Subject
from slidemeter.results.notes import Note
from slidemeter.results.objects import Columns, Objects, rows_of_crop
from slidemeter.results.record import plain
from slidemeter.tables import printable

GRADES = 5
CUTOFF = 75
READERS_DISAGREE = (40, 110)
LEAST_CELLS = 300
LEAST_CELLS_MAPPED = 5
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
    """A reader's own score, and that of the same cells under a standard's grades."""

    point_count: int
    unmatched_percent: float | None
    reader: CalledThs
    standardised: CalledThs
    confusion: list[list[int]]


class Reading(Struct, frozen=True):
    """One reader, against the model and against the reference reader, if there is one."""

    name: str
    against_model: Assisted
    against_reference: Assisted | None


class HemosiderinDetails(Details, frozen=True):
    """`assisted` is the reading against the model, where there is only one reader."""

    ths_cutoff: ThsCutoff = ThsCutoff()
    assisted: Assisted | None = None
    readers: tuple[Reading, ...] = ()
    reference_reader: str | None = None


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

    details, on_readers = _readings(objects, subject, error) if score.count else (None, [])
    notes = [*subject.notes_on(lost), *(Note("reader_points", text) for text in on_readers)]
    return Assessment(
        scores=plain(score) | {"ths_model_error": error if score.count else None} | plain(called),
        reason=None if score.count else subject.why_none(_NONE_FOUND),
        complete=is_complete,
        regions=parts,
        fields=list(_fields(cells, subject)),
        details=details,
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


def _readings(
    objects: Objects, subject: Subject, error: float
) -> tuple[HemosiderinDetails | None, list[str]]:
    """Each reader's scores, and the notes on their points."""
    if not (readers := matching.readers_in(subject)):
        return None, []
    model, reference = matching.of_model(objects), matching.of_reference(readers, subject)
    readings = [
        Reading(
            reader.name,
            _assisted(reader, model, subject, error),
            reference and _assisted(reader, reference, subject, 0),
        )
        for reader in readers
    ]
    notes = list(dict.fromkeys(note for reader in readers for note in reader.notes))
    if (name := subject.options.get("reference_reader")) and not reference:
        notes.append(printable(f"The reference reader, {name}, marked no cell on this image."))
    details = HemosiderinDetails(
        assisted=readings[0].against_model if len(readings) == 1 else None,
        readers=tuple(readings),
        reference_reader=name and printable(name),
    )
    return details, notes


def _assisted(
    reader: ReaderPoints, standard: matching.Standard, subject: Subject, error: float
) -> Assisted:
    points, grades = reader.points, reader.grades
    theirs, ours = standard.matched(reader, subject)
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
        standardised=_called(ths_of(_counts(standard.grades[ours], subject)), error, no_call),
        confusion=subject.tally(grades[theirs], standard.grades[ours], GRADES, GRADES).tolist(),
    )
