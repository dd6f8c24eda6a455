"""The mitotic count: marked figures in a field of 2.37 mm², in the groups of Romansik et al."""

import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from slidemeter.annotations.classes import is_ignored
from slidemeter.annotations.features import same_image
from slidemeter.annotations.point_files import Mark
from slidemeter.annotations.reader_points import read_marks
from slidemeter.annotations.regions import read_regions
from slidemeter.errors import InputError, UsageError
from slidemeter.slides import open_slide, resolve_scale
from slidemeter.tables import printable

FIELD_MM2 = 2.37
FIELD_UM = (1000 * math.sqrt(FIELD_MM2 * 4 / 3), 1000 * math.sqrt(FIELD_MM2 * 3 / 4))
FIELD_TOLERANCE = 0.01
HIGH_COUNT = 6
WIDEST_FIGURE_UM = 100.0
Point = tuple[float, float]
Box = tuple[float, float, float, float]


class CountingField(Struct, frozen=True):
    """The field that was counted, in level-0 pixels. Its `source` is `given` or `computed`."""

    source: str
    area_mm2: float
    x: float
    y: float
    width_px: float
    height_px: float


class MitoticCount(Struct, frozen=True):
    name: str
    mitotic_count: int
    group: str
    marked_count: int
    classes: list[str]
    field: CountingField
    mpp: float
    mpp_x: float
    mpp_y: float
    mpp_source: str
    notes: list[str]


def count_mitoses(
    path: Path,
    mpp: float | None = None,
    image: Path | None = None,
    field: Point | Path | None = None,
    classes: Sequence[str] = (),
    roi_classes: Sequence[str] = (),
) -> MitoticCount:
    """Count the figures that a file marks in one field.

    `field` is its top left corner in the marks' own pixels, or a file with its outline.
    Without one, a field that is drawn among the marks is used, or else the fullest.
    """
    slide = open_slide(image) if image else None
    scale = resolve_scale(slide.stated_scale if slide else None, mpp)
    size = FIELD_UM[0] / scale.x, FIELD_UM[1] / scale.y
    try:
        file = read_marks(path)
        boxes = [f.area.bounds for f in file.features if not (f.image or f.area.is_empty)]
        drawn = [b for b in boxes if max(b[2] - b[0], b[3] - b[1]) * scale.x > WIDEST_FIGURE_UM]
        middles = {((b[0] + b[2]) / 2, (b[1] + b[3]) / 2) for b in drawn}
        marks = _of_image([mark for mark in file.marks if mark[:2] not in middles], image)
        figures = _of_classes(marks, classes)
        points = np.unique(np.array([mark[:2] for mark in figures], float).reshape(-1, 2), axis=0)
        if slide and ((points < 0) | (points > (slide.width, slide.height))).any():
            raise InputError(f"marks lie outside the {slide.width} x {slide.height} px image")
        if isinstance(field, Path):
            marking, field = read_regions(field, roi_classes), None
            shift = np.tile(slide.bounds_origin if slide else (0, 0), 2)
            shift *= marking.is_from_qupath - file.is_from_qupath
            drawn = [tuple((region.area.bounds + shift).tolist()) for region in marking.regions]
        if field is None and drawn:
            field, size = _drawn_field(drawn, size)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    corner = fullest_field(points, size) if field is None else field
    if slide and field and (np.add(field, size) > (slide.width, slide.height)).any():
        raise InputError("the field reaches beyond the image, so it holds less than 2.37 mm² of it")
    count = count_in(points, corner, size)
    notes = []
    if field is None:
        notes.append(
            "The field is computed: the highest count in any, which tends to exceed the count in "
            "a field chosen by eye."
        )
    if repeated := len(figures) - len(points):
        notes.append(f"Repeated marks count once: {repeated}.")
    if len(points) and not count:
        notes.append("No marked figure lies in the field: check its place and the scale.")
    if scale.note:
        notes.append(scale.note)
    area_mm2 = size[0] * scale.x * size[1] * scale.y / 1e6
    return MitoticCount(
        name=printable(path.name),
        mitotic_count=count,
        group=f"{HIGH_COUNT} and more" if count >= HIGH_COUNT else f"0 to {HIGH_COUNT - 1}",
        marked_count=len(points),
        classes=sorted({printable(mark.label) for mark in figures} - {""}),
        field=CountingField("computed" if field is None else "given", area_mm2, *corner, *size),
        **scale.as_record(),
        notes=notes,
    )


def count_in(points: NDArray[np.float64], corner: Point, size: Point) -> int:
    """How many points a field holds. It has its left and top edges, and not the other two."""
    return int(((points >= corner) & (points < np.add(corner, size))).all(axis=1).sum())


def fullest_field(points: NDArray[np.float64], size: Point) -> Point:
    """The top left corner of an upright field that holds the most points.

    Any field can slide right and down until its edges meet a point, so only those are tried.
    """
    x, y = points[np.argsort(points[:, 0])].T
    most, corner = 0, (0.0, 0.0)
    for start, end in enumerate(np.searchsorted(x, x + size[0])):
        if end - start > most:
            strip = np.sort(y[start:end])
            counts = np.searchsorted(strip, strip + size[1]) - np.arange(len(strip))
            if counts.max() > most:
                most, corner = int(counts.max()), (float(x[start]), float(strip[counts.argmax()]))
    return corner


def _of_image(marks: list[Mark], image: Path | None) -> list[Mark]:
    if len(images := sorted({mark.image for mark in marks})) < 2:
        return marks
    if len(same := same_image(images, image.name) if image else []) != 1:
        raise InputError(f"it has marks on {len(images)} images; give one of them to --image")
    return [mark for mark in marks if mark.image == same[0]]


def _of_classes(marks: list[Mark], classes: Sequence[str]) -> list[Mark]:
    """Look-alikes are often marked too, so among several classes none is assumed."""
    wanted = {name.strip().casefold() for name in classes}
    marks = [mark for mark in marks if wanted or not is_ignored(mark.label)]
    held = Counter(mark.label.strip().casefold() for mark in marks)
    if (len(held) > 1 and not wanted) or (held and wanted - {*held}):
        found = ", ".join(f"{count} '{label}'" for label, count in held.most_common(8))
        raise UsageError(f"the marks are {found}; name the mitotic figures with --classes")
    return [mark for mark in marks if not wanted or mark.label.strip().casefold() in wanted]


def _drawn_field(boxes: Sequence[Box], size: Point) -> tuple[Point, Point]:
    for left, top, right, bottom in boxes if len(boxes) == 1 else ():
        drawn = right - left, bottom - top
        if any(np.allclose(drawn, way, rtol=FIELD_TOLERANCE) for way in (size, size[::-1])):
            return (left, top), drawn
    raise InputError(
        f"a drawn field must be one upright rectangle of {FIELD_MM2} mm², which is "
        f"{size[0]:.0f} x {size[1]:.0f} px here; redraw it, or give --field"
    )
