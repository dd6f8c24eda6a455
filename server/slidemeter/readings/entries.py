"""What a reader enters. Entries are only ever added, and a reading is what they come to."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Annotated, Any

import shapely
from msgspec import Meta

from slidemeter.annotations.geometry import MAX_COORDINATE_PX, polygonal
from slidemeter.typed_input import Section, Text

Coordinate = Annotated[float, Meta(ge=-MAX_COORDINATE_PX, le=MAX_COORDINATE_PX)]
MarkId = Annotated[str, Meta(pattern=r"\A\w{1,32}\Z", description="up to 32 letters and digits")]
Corners = Annotated[
    tuple[tuple[Coordinate, Coordinate], ...],
    Meta(min_length=1, max_length=2000, description="1 to 2000 pairs of x and y"),
]


class _Entry(Section, frozen=True, kw_only=True, tag_field="action", tag=str.lower):
    """`seconds` is how long the case was on the screen since the entry before."""

    seconds: Annotated[float, Meta(ge=0, le=10**7)] = 0


class Mark(_Entry, frozen=True):
    """A point or an outline, in the frame's pixels. It replaces any with its id."""

    id: MarkId
    points: Corners
    label: Text = ""

    @property
    def shape(self) -> Any:
        if len(self.points) < 3:
            return shapely.Point(self.points[0])
        outline = shapely.Polygon(self.points)
        return polygonal(shapely.make_valid(outline, method="structure", keep_collapsed=False))


class Unmark(_Entry, frozen=True):
    id: MarkId


class Fields(_Entry, frozen=True):
    """How many fields of the grid are finished."""

    done: Annotated[int, Meta(ge=0)]


class Answer(_Entry, frozen=True):
    """Ends a reading. `has_no_more` says that the region has fewer cells than the task asks for."""

    values: dict[str, float | str] = {}  # noqa: RUF012
    evaluable: bool = True
    has_no_more: bool = False
    comment: Annotated[Text, Meta(max_length=500)] = ""


Entry = Mark | Unmark | Fields | Answer


@dataclass
class Reading:
    """One reader's work on one case in one round. `answer` is the last that they gave."""

    marks: dict[str, Mark] = field(default_factory=dict)
    fields_done: int = 0
    answer: Answer | None = None
    answered: float = 0
    answer_count: int = 0
    entry_count: int = 0
    seconds: float = 0

    @classmethod
    def of(cls, entries: Iterable[tuple[float, Entry]]) -> "Reading":
        reading = cls()
        for time, entry in entries:
            reading.enter(time, entry)
        return reading

    def enter(self, time: float, entry: Entry) -> None:
        self.entry_count += 1
        self.seconds += entry.seconds
        if isinstance(entry, Mark):
            self.marks[entry.id] = entry
        elif isinstance(entry, Unmark):
            self.marks.pop(entry.id, None)
        elif isinstance(entry, Fields):
            self.fields_done = entry.done
        else:
            self.answer, self.answered = entry, time
            self.answer_count += 1
