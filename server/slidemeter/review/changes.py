"""What a reviewer can do, and what a series of such changes amounts to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, NamedTuple, cast

import numpy as np
import shapely
from msgspec import Meta, Struct, structs

from slidemeter.annotations.geojson import polygonal
from slidemeter.errors import UsageError
from slidemeter.jobs.revisions import NO_SCORE, SIGN_OFF
from slidemeter.results.record import ImageRecord
from slidemeter.review.stored import StoredResult
from slidemeter.tables import printable
from slidemeter.typed_input import convert

MAX_IDS = 100_000
MAX_POINTS = 10_000
MAX_AREAS = 500
MAX_REASON = 500
INCLUDE = "include"
EXCLUDE = "exclude"

Index = Annotated[int, Meta(ge=0, description="a whole number from 0 up")]
Pixel = Annotated[float, Meta(gt=-1e9, lt=1e9, description="places in level-0 pixels")]
Ids = Annotated[
    list[int],
    Meta(
        min_length=1,
        max_length=MAX_IDS,
        description=f"a list of 1 to {MAX_IDS:,} objects; for more, exclude an area",
    ),
]
Points = Annotated[
    list[tuple[Pixel, Pixel]],
    Meta(min_length=3, max_length=MAX_POINTS, description=f"3 to {MAX_POINTS:,} pairs [x, y]"),
]


class Change(Struct, frozen=True, tag_field="action"):
    """One revision's change, as the page sends it and the job store keeps it."""

    @property
    def action(self) -> str:
        return str(self.__struct_config__.tag)


class OnObjects(Change, frozen=True):
    ids: Ids


class Reject(OnObjects, frozen=True, tag="reject"):
    pass


class Restore(OnObjects, frozen=True, tag="restore"):
    pass


class Grade(OnObjects, frozen=True, tag="grade"):
    grade: int


class Drawing(Change, frozen=True):
    points: Points
    crop: Index = 0


class Include(Drawing, frozen=True, tag=INCLUDE):
    pass


class Exclude(Drawing, frozen=True, tag=EXCLUDE):
    pass


class Erase(Change, frozen=True, tag="erase"):
    """Removes the area that the revision numbered `area` drew."""

    area: Index


class Revert(Change, frozen=True, tag="revert"):
    revision: Index


class Undo(Change, frozen=True, tag="undo"):
    """The server sets `revision`, to the one before the edit that is taken back."""

    revision: Index = 0


class SignOff(Change, frozen=True, tag=SIGN_OFF):
    pass


class NoScore(Change, frozen=True, tag=NO_SCORE):
    reason: str


class Reopen(Change, frozen=True, tag="reopen"):
    reason: str


_ANY_CHANGE = cast(
    type[Change],
    Reject
    | Restore
    | Grade
    | Include
    | Exclude
    | Erase
    | Revert
    | Undo
    | SignOff
    | NoScore
    | Reopen,
)


def read_change(stored: object) -> Change:
    """A change from parsed JSON. Raises `UsageError`."""
    return convert(stored, _ANY_CHANGE, "the change")


class DrawnArea(NamedTuple):
    """An area in level-0 pixels, known by the revision that drew it."""

    revision: int
    kind: str
    crop: int
    area: Any


@dataclass
class Edits:
    """The edits that stand. Objects go by their ids, and areas by their revisions."""

    rejected: set[int] = field(default_factory=set)
    grades: dict[int, int] = field(default_factory=dict)
    areas: dict[int, DrawnArea] = field(default_factory=dict)

    def drawn(self, kind: str, crop: int) -> list[DrawnArea]:
        return [each for each in self.areas.values() if (each.kind, each.crop) == (kind, crop)]


def undoable(changes: Sequence[Change]) -> int:
    """The revision that an undo would take back, or 0."""
    return _last_edit(changes, len(changes), (Undo,))


def _last_edit(
    changes: Sequence[Change], revision: int, jumps: tuple[type[Undo | Revert], ...]
) -> int:
    """The last edit up to `revision`, following `jumps` to where they lead. The first is 1."""
    while revision:
        change = changes[revision - 1]
        if isinstance(change, jumps):
            revision = change.revision
        elif isinstance(change, SignOff | NoScore | Reopen):
            revision -= 1
        else:
            break
    return revision


def edits_after(changes: Sequence[Change], images: Sequence[ImageRecord]) -> Edits:
    standing, revision = [], len(changes)
    while revision := _last_edit(changes, revision, (Undo, Revert)):
        standing.append(revision)
        revision -= 1
    edits = Edits()
    for revision in reversed(standing):
        match change := changes[revision - 1]:
            case Reject(ids):
                edits.rejected.update(ids)
            case Restore(ids):
                edits.rejected.difference_update(ids)
            case Grade(ids, grade):
                edits.grades.update(dict.fromkeys(ids, grade))
            case Erase(area):
                del edits.areas[area]
            case Drawing(points, crop):
                enclosed = _enclosed(points, images[crop])
                edits.areas[revision] = DrawnArea(revision, change.action, crop, enclosed)
    return edits


def checked_change(
    change: Change, stored: StoredResult, earlier: Sequence[Change], areas: Mapping[int, DrawnArea]
) -> Change:
    """The change as it is kept, if it can follow the `earlier` ones. Raises `UsageError`."""
    if isinstance(change, Grade):
        grades = stored.assay.objects.grades if stored.assay.objects else ()
        _require(len(grades) > 0, f"the assay {stored.assay.name} has no grades")
        _require(change.grade in grades, f"`grade` must be one of {', '.join(map(str, grades))}")
    match change:
        case OnObjects(ids):
            unknown = f"`ids` names an object that this result, of {stored.count:,}, does not have"
            _require(min(ids) > 0 and max(ids) <= stored.count, unknown)
            return structs.replace(change, ids=sorted({*ids}))
        case Drawing(points, crop):
            _require(len(areas) < MAX_AREAS, f"{MAX_AREAS} areas are drawn, which is the limit")
            _require(crop < len(stored.images), f"`crop` must be below {len(stored.images)}")
            points = np.round(points, 2).tolist()
            enclosed = _enclosed(points, stored.images[crop])
            _require(enclosed.area >= 1, "the outline encloses no part of the image")
            return structs.replace(change, points=points)
        case Erase(area):
            _require(area in areas, f"there is no drawn area {area}")
        case Revert(revision):
            _require(revision <= len(earlier), f"`revision` must be from 0 to {len(earlier)}")
        case Undo():
            _require(undoable(earlier) > 0, "there is no edit to undo")
            return Undo(undoable(earlier) - 1)
        case NoScore(reason) | Reopen(reason):
            reason = printable(" ".join(reason.split()))
            _require(
                0 < len(reason) <= MAX_REASON, f"give a `reason` of up to {MAX_REASON} characters"
            )
            return structs.replace(change, reason=reason)
    return change


def in_words(change: Change, revision: int) -> str:
    """A revision's line in the history."""
    match change:
        case Grade(ids, grade):
            return f"Gave {_objects(ids)} grade {grade}"
        case Reject(ids):
            return f"Rejected {_objects(ids)}"
        case Restore(ids):
            return f"Restored {_objects(ids)}"
        case Drawing():
            return f"Drew area {revision}, to {change.action}"
        case Erase(area):
            return f"Erased area {area}"
        case Revert(earlier):
            return f"Went back to revision {earlier}"
        case Undo(earlier):
            return f"Undid revision {earlier + 1}"
        case Reopen(reason):
            return f"Reopened: {reason}"
        case NoScore(reason):
            return f"Signed off with no score: {reason}"
    return "Signed off"


def _objects(ids: Sequence[int]) -> str:
    return "1 object" if len(ids) == 1 else f"{len(ids):,} objects"


def _enclosed(points: Sequence[Sequence[float]], image: ImageRecord) -> Any:
    """The part of the image inside an outline. A hand that loops twice still means to enclose."""
    valid = shapely.make_valid(shapely.Polygon(points), method="structure", keep_collapsed=False)
    return polygonal(valid.intersection(shapely.box(0, 0, image.width_px, image.height_px)))


def _require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise UsageError(otherwise)
