"""Holding an entry to its task's protocol. The messages go to a reader, so name nothing."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import shapely

from slidemeter.assays.nuclear_statistics import LARGEST_NUCLEUS_UM2
from slidemeter.errors import UsageError
from slidemeter.inference.manifest import SHAPE_MPP
from slidemeter.readings.design import Case, Part
from slidemeter.readings.entries import Answer, Entry, Fields, Mark, Reading
from slidemeter.readings.tasks import Marks, Question, Task

MOST_ENTRIES = 10_000
SMALLEST_OUTLINE_UM2 = 1.0
# Two points this near, or outlines that share this much of the smaller, are of one cell.
SAME_CELL_UM = 3.0
SAME_CELL_SHARE = 0.5


def check(entry: Entry, reading: Reading, case: Case, task: Task) -> None:
    """Raises `UsageError` if the entry may not follow the reading as it is."""
    if isinstance(entry, Answer):
        _check_values(entry, task.questions)
        if task.marks and entry.evaluable:
            _check_complete(entry, reading, case, task.marks)
    elif not task.marks:
        raise UsageError("this task takes no marks")
    elif isinstance(entry, Mark):
        _check_mark(entry, reading, case, task.marks)
    elif isinstance(entry, Fields) and entry.done > len(grid_fields(case, task.marks)):
        raise UsageError("the grid does not have that many fields")
    if reading.entry_count >= MOST_ENTRIES:
        raise UsageError(f"a reading takes up to {MOST_ENTRIES:,} entries")


def grid_fields(case: Case, marks: Marks) -> list[Any]:
    """The grid's fields in the frame, in one unbroken path from the centre out to the border."""
    if not marks.grid:
        return []
    left, top, right, bottom = case.parts[0].area.bounds
    rows, columns = sorted(marks.grid, reverse=bottom - top > right - left)
    width, height = (right - left) / columns, (bottom - top) / rows
    rest = [[(left + c * width, top + r * height) for c in range(columns)] for r in range(rows)]
    inwards = []
    while rest:
        inwards += rest[0]
        rest = [list(column) for column in zip(*rest[1:], strict=True)][::-1]
    return [shapely.box(x, y, x + width, y + height) for x, y in reversed(inwards)]


def part_of(mark: Mark, case: Case) -> Part | None:
    return next((part for part in case.parts if part.area.covers(mark.shape)), None)


def _check_values(answer: Answer, questions: Sequence[Question]) -> None:
    if unknown := answer.values.keys() - {each.key for each in questions}:
        raise UsageError(f"the task does not ask for {min(unknown)!r}")
    for each in questions:
        if (value := answer.values.get(each.key)) is None:
            if each.required and answer.evaluable:
                raise UsageError(f"{each.label} is needed, unless the region is not evaluable")
        elif not (answer.evaluable or each.not_evaluable):
            raise UsageError(f"a region that is not evaluable has no value for {each.label}")
        elif each.most and (isinstance(value, str) or not 0 <= value <= each.most):
            raise UsageError(f"{each.label} must be a number from 0 to {each.most:g}")
        elif each.choices and value not in each.choices:
            raise UsageError(f"{each.label} must be one of: {', '.join(each.choices)}")
        elif answer.evaluable and value in each.not_evaluable:
            raise UsageError(f"a region that is '{value}' is not evaluable")


def _check_mark(mark: Mark, reading: Reading, case: Case, marks: Marks) -> None:
    others = [each for each in reading.marks.values() if each.id != mark.id]
    if mark.label not in (marks.labels or ("",)):
        raise UsageError(f"a mark's label must be one of: {', '.join(marks.labels) or 'none'}")
    if not (len(mark.points) == 1 if marks.shape == "point" else len(mark.points) >= 3):
        raise UsageError("a point is one place, and an outline needs three corners")
    shape, image = mark.shape, case.parts[0].image
    area_um2 = shape.area * image.mpp_x * image.mpp_y
    if marks.shape == "outline" and not SMALLEST_OUTLINE_UM2 <= area_um2 <= LARGEST_NUCLEUS_UM2:
        raise UsageError(f"the outline holds {area_um2:,.1f} µm², which is no nucleus")
    if not (part := part_of(mark, case)):
        raise UsageError("it must lie wholly inside the region")
    if marks.shape == "point":
        near = SAME_CELL_UM / image.mpp_x
        is_twice = any(math.dist(each.points[0], mark.points[0]) < near for each in others)
    else:
        if part.area.boundary.distance(shape) < SHAPE_MPP / image.mpp_x:
            raise UsageError("a nucleus that the region's edge cuts is left out")
        is_twice = any(_is_same(each.shape, shape) for each in others)
    if is_twice:
        raise UsageError("that cell is marked already")
    if marks.grid and not _touch([mark], grid_fields(case, marks)[: reading.fields_done + 1]):
        raise UsageError("it must touch the highlighted field, or a finished one")
    if marks.stratified:
        if others and part_of(others[0], case) is not part:
            raise UsageError(f"all the {marks.noun} must be from one of the fields")
        share = marks.count // len(marks.labels)
        if sum(each.label == mark.label for each in others) >= share:
            raise UsageError(f"there are {share} {mark.label} {marks.noun} already")


def _check_complete(answer: Answer, reading: Reading, case: Case, marks: Marks) -> None:
    made, has_no_more = list(reading.marks.values()), answer.has_no_more and not marks.stratified
    if not made:
        raise UsageError(f"mark the {marks.noun}, or say that the region is not evaluable")
    if fields := grid_fields(case, marks):
        if not _touch(made, fields[: reading.fields_done]):
            raise UsageError("finish the field first: each one that is begun is outlined whole")
        has_no_more = reading.fields_done == len(fields)
    if len(made) < marks.count and not has_no_more:
        counts = Counter(each.label for each in made)
        kinds = ", ".join(f"{counts[label]} {label}" for label in marks.labels)
        cause = f"{marks.count} {marks.noun} are needed, and there are {len(made)}"
        raise UsageError(f"{cause} ({kinds})" if marks.stratified else cause)


def _is_same(first: Any, second: Any) -> bool:
    return bool(first.intersection(second).area > SAME_CELL_SHARE * min(first.area, second.area))


def _touch(marks: Sequence[Mark], fields: Sequence[Any]) -> bool:
    return bool(shapely.intersects([each.shape for each in marks], shapely.union_all(fields)).all())
