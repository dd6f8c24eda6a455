"""Whether a change can be made to a result as it stands, and what of it is new."""

import numpy as np
import shapely
from msgspec import structs

from slidemeter.annotations import geometry
from slidemeter.annotations.regions import holds
from slidemeter.assays.assay import HIDDEN
from slidemeter.drawing.views import Window
from slidemeter.errors import InputError, UsageError
from slidemeter.review import changes
from slidemeter.review.areas import painted
from slidemeter.review.changes import Change
from slidemeter.review.edits import Corners, DrawnArea, DrawnObject, enclosed
from slidemeter.review.ledger import Ledger
from slidemeter.review.objects import NO_ROW, measure
from slidemeter.review.rescoring import Revised
from slidemeter.tables import printable

MAX_AREAS = 500
MAX_DRAWN_OBJECTS = 10_000
MAX_COMMENTS = 100
MAX_REASON = 500
MAX_COMMENT = 2000
# Two marks this close are one cell.
SAME_CELL_UM = 2.0


def checked(change: Change, now: Revised, ledger: Ledger, reviewer: str) -> Change | None:
    """The change as it is kept, or None if it would change nothing. Raises `UsageError`."""
    edits = now.edits
    match change:
        case changes.OnObjects():
            return _on_objects(change, now)
        case changes.Add():
            return _addition(change, now)
        case changes.Drawing():
            return _drawing(change, now)
        case changes.Redraw():
            return _redrawing(change, now)
        case changes.Refit():
            _require(now.stored.can_refit, "this result has no cell classifier to refit")
        case changes.Erase(area):
            _require(area in edits.areas, f"there is no drawn area {area}")
        case changes.Override():
            return _override(change, now)
        case changes.Comment(text):
            _require(len(edits.comments) < MAX_COMMENTS, f"{MAX_COMMENTS} comments are the limit")
            return changes.Comment(_words("text", text, MAX_COMMENT))
        case changes.Revert(revision):
            _require(revision <= ledger.latest, f"`revision` must be from 0 to {ledger.latest}")
        case changes.Undo():
            _require((last := ledger.undoable(reviewer)) > 0, "you have no edit to undo")
            return changes.Undo(last - 1)
        case changes.NoScore(reason) | changes.Reopen(reason):
            return structs.replace(change, reason=_words("reason", reason, MAX_REASON))
    return change


def _on_objects(change: changes.OnObjects, now: Revised) -> Change | None:
    ids = sorted({*change.ids})
    rows = _rows(ids, now, "ids")
    if isinstance(change, changes.Grade):
        _require_grade(change.grade, now)
        is_new = now.all_objects.columns(["grade"])["grade"][rows] != change.grade
    elif isinstance(change, changes.Reclass):
        _require_class(change.class_name, now)
        is_new = now.all_objects.columns(["class"])["class"][rows] != change.class_name
    else:
        is_new = now.rejected[rows] != isinstance(change, changes.Reject)
    return structs.replace(change, ids=np.array(ids)[is_new].tolist()) if is_new.any() else None


def _addition(change: changes.Add, now: Revised) -> Change:
    stored, kind = now.stored, now.stored.assay.objects
    if not (kind and stored.has_cells):
        raise UsageError(f"the assay {stored.assay.name} has no cells")
    points, name = _points(change.points, change.crop, now), change.class_name
    image, count = stored.images[change.crop], 1 if kind.is_outlined else len(points)
    _require_room(count, now)
    if kind.grades or change.grade is not None:
        _require_grade(change.grade, now)
    if stored.classes or name is not None:
        _require_class(name := stored.classes[0] if name is None else name, now)
    if kind.is_outlined:
        areas = np.array([_outline(points, change.crop, now)])
        places = shapely.get_coordinates(shapely.centroid(areas))
    else:
        places = np.array(points)
        inside = (places >= 0) & (places < (image.width_px, image.height_px))
        _require(inside.all(), "that place lies outside the image")
        areas = shapely.buffer(shapely.points(places), SAME_CELL_UM / image.mpp)
    is_scored = now.area.covers(change.crop, *places.T)
    _require(is_scored.all(), "that place lies outside the area that is scored")
    cells, window = now.table.columns(("x", "y", "crop")), Window(*shapely.total_bounds(areas))
    near = window.rows_seen(cells, change.crop, image)
    near = near[~now.rejected[near] & (now.styles[near] != HIDDEN)]
    is_taken = holds(shapely.union_all(areas), cells["x"][near], cells["y"][near]).any()
    _require(not is_taken, "a cell is marked there already; correct or reject that one")
    return structs.replace(change, points=points, class_name=name)


def _drawing(change: changes.Drawing, now: Revised) -> Change | None:
    is_room = len(now.edits.areas) < MAX_AREAS
    _require(is_room, f"{MAX_AREAS} areas are drawn, which is the limit")
    crop, points = change.crop, _points(change.points, change.crop, now)
    area = _area(points, crop, now)
    if isinstance(change, changes.Paint):
        paints, classes = now.stored.paints, now.subject.class_maps[crop]
        _require(bool(paints), f"the assay {now.stored.assay.name} has no map to paint on")
        _require(change.class_name in paints, f"`class` must be one of {', '.join(paints)}")
        if not classes:
            raise UsageError("this image has no map to paint on, as it was not searched")
        stroke = DrawnArea(0, change.action, crop, area, change.class_name)
        after = painted(classes, [stroke], now.stored.images[crop])
        is_same = (
            np.array_equal(after.cells, classes.cells) and after.certainty is classes.certainty
        )
    else:
        is_same = shapely.covers([a.area for a in now.edits.drawn(change.action, crop)], area).any()
    return None if is_same else structs.replace(change, points=points)


def _redrawing(change: changes.Redraw, now: Revised) -> Change | None:
    if change.area is not None and change.id is None:
        _require(change.area in now.edits.areas, f"there is no drawn area {change.area}")
        crop, before = (drawn := now.edits.areas[change.area]).crop, drawn.area
        area = _area(points := _points(change.points, crop, now), crop, now)
    elif change.id is not None and change.area is None:
        kind = now.stored.assay.objects
        _require(bool(kind and kind.is_outlined), "this assay's objects have no outlines")
        _require_room(change.id not in now.edits.objects, now)
        crop = now.table.columns(["crop"])["crop"][_rows([change.id], now, "id")].item()
        area = _outline(points := _points(change.points, crop, now), crop, now)
        before = now.edits.objects[change.id].geometry if change.id in now.edits.objects else None
    else:
        raise UsageError("give either an object's `id` or an `area` to redraw")
    return (
        None if shapely.equals(area, before) else structs.replace(change, points=points, crop=crop)
    )


def _override(change: changes.Override, now: Revised) -> Change:
    rules = {each.key: each for each in now.stored.assay.own_values}
    _require(bool(rules), f"the assay {now.stored.assay.name} takes no own value")
    _require(change.key in rules, f"`key` must be one of {', '.join(rules)}")
    highest, label = rules[change.key].highest, now.stored.assay.quantity(change.key).label
    _require(0 <= (change.value or 0) <= highest, f"{label} must be from 0 to {highest:g}")
    return structs.replace(change, reason=_words("reason", change.reason, MAX_REASON))


def _rows(ids: list[int], now: Revised, key: str) -> np.ndarray:
    unknown = f"`{key}` names an object that this result, of {len(now.table):,}, does not have"
    _require(min(ids) > 0 and max(ids) < 2**62, unknown)
    _require(NO_ROW not in (rows := now.table.rows_of(ids)), unknown)
    return rows


def _points(points: Corners, crop: int, now: Revised) -> Corners:
    _require(crop < len(now.stored.images), f"`crop` must be below {len(now.stored.images)}")
    return [(round(x, 2), round(y, 2)) for x, y in points]


def _area(points: Corners, crop: int, now: Revised) -> shapely.Geometry:
    try:
        geometry.enclosed(points)  # refuses a scribble
    except (InputError, ValueError) as error:
        raise UsageError(f"the outline cannot be used: {error}") from error
    area = enclosed(points, now.stored.images[crop])
    _require(area.area >= 1, "the outline encloses no part of the image")
    return area


def _outline(points: Corners, crop: int, now: Revised) -> shapely.Geometry:
    """An object's area, which must have a size that the assay would keep."""
    kind, image, area = now.stored.assay.objects, now.stored.images[crop], _area(points, crop, now)
    assert kind
    (least, most), size = kind.size_range_um2, area.area * image.mpp**2
    wrong_size = f"the outline holds {size:,.1f} µm², and must hold from {least:g} to {most:,g}"
    _require(least <= size <= most, wrong_size)
    _require(len(measure(DrawnObject(crop, area), image).shapes) == 1, "the outline is too thin")
    return area


def _require_room(count: int, now: Revised) -> None:
    is_room = len(now.edits.objects) + count <= MAX_DRAWN_OBJECTS
    _require(is_room, f"up to {MAX_DRAWN_OBJECTS:,} objects can be added or redrawn")


def _require_grade(grade: int | None, now: Revised) -> None:
    assay = now.stored.assay
    grades = assay.objects.grades if assay.objects else ()
    _require(len(grades) > 0, f"the assay {assay.name} has no grades")
    _require(grade in grades, f"`grade` must be one of {', '.join(map(str, grades))}")


def _require_class(name: str, now: Revised) -> None:
    _require(bool(classes := now.stored.classes), "this result's objects have no classes")
    _require(name in classes, f"`class` must be one of {', '.join(classes)}")


def _words(key: str, text: str, most: int) -> str:
    text = printable(" ".join(text.split()))
    _require(0 < len(text) <= most, f"give a `{key}` of up to {most:,} characters")
    return text


def _require(is_so: bool | np.bool_, otherwise: str) -> None:
    if not is_so:
        raise UsageError(otherwise)
