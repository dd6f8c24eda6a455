"""What a reviewer can do, as the page sends it and the job store keeps it."""

from functools import reduce
from operator import or_
from typing import Annotated, cast

from msgspec import Meta, Struct, field

from slidemeter.jobs.revisions import NO_SCORE, SIGN_OFF
from slidemeter.results.cutoffs import Finite
from slidemeter.typed_input import convert

MAX_IDS = 100_000
MAX_POINTS = 10_000
INCLUDE = "include"
EXCLUDE = "exclude"
PAINT = "paint"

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
    Meta(min_length=1, max_length=MAX_POINTS, description=f"1 to {MAX_POINTS:,} pairs [x, y]"),
]


class Change(Struct, frozen=True, tag_field="action"):
    """One revision's change."""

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


class Reclass(OnObjects, frozen=True, tag="reclass"):
    class_name: str = field(name="class")


class Refit(Change, frozen=True, tag="refit"):
    """Fits the cell classifier to the classes that reviewers have given, and applies it."""


class Add(Change, frozen=True, tag="add"):
    """`points` are one object's outline or, where objects are points, each a cell."""

    points: Points
    crop: Index = 0
    grade: int | None = None
    class_name: str | None = field(default=None, name="class")


class Drawing(Change, frozen=True):
    points: Points
    crop: Index = 0


class Include(Drawing, frozen=True, tag=INCLUDE):
    pass


class Exclude(Drawing, frozen=True, tag=EXCLUDE):
    pass


class Paint(Drawing, frozen=True, tag=PAINT, kw_only=True):
    class_name: str = field(name="class")


class Redraw(Change, frozen=True, tag="redraw"):
    """A new outline for the object `id` or the drawn `area`. The server sets `crop`."""

    points: Points
    id: int | None = None
    area: Index | None = None
    crop: Index = 0


class Erase(Change, frozen=True, tag="erase"):
    """Removes the area that the revision numbered `area` drew."""

    area: Index


class Override(Change, frozen=True, tag="override"):
    """The pathologist's own value of a score. A `value` of None gives the model's back."""

    key: str
    value: Finite | None
    reason: str


class Comment(Change, frozen=True, tag="comment"):
    text: str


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


# These are about the whole result, and so must be made on its latest revision.
OnWhole = Revert | SignOff | NoScore | Reopen
_ON_OBJECTS = Reject, Restore, Grade, Reclass, Refit, Add, Redraw
_OTHERS = Include, Exclude, Paint, Erase, Override, Comment, Undo, OnWhole
_ANY_CHANGE = cast(type[Change], reduce(or_, [*_ON_OBJECTS, *_OTHERS]))


def read_change(stored: object) -> Change:
    """A change from parsed JSON. Raises `UsageError`."""
    return convert(stored, _ANY_CHANGE, "the change")
