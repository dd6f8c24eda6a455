"""One picture of a part of an image, with a result drawn on it."""

import math
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray
from PIL import Image, ImageColor, ImageDraw

import slidemeter_kernels as kernels
from slidemeter.assays.assay import HIDDEN, Assay, ObjectKind
from slidemeter.assays.subject import Subject
from slidemeter.drawing.views import ColouredMap, Window
from slidemeter.results.objects import Columns, StoredObjects
from slidemeter.results.record import ImageRecord
from slidemeter.slides import Box, Grid, Scale, Slide

# From this many µm to a pixel of the picture, an object is a dot.
DOTS_FROM_MPP = 1.5
THICK_UP_TO_MPP = 0.15
_BACKDROP = "#2b303a"
_REGION = "#0b57d0"


class Overlay(NamedTuple):
    """`legend` has the colour, as #rrggbb, of each kind of thing that the picture shows."""

    picture: Image.Image
    legend: dict[str, str]


class _Canvas:
    """A picture of a window, and the way from level-0 pixels to its own."""

    def __init__(self, image: ImageRecord, window: Window, size_px: int) -> None:
        width_um, height_um = window.width * image.mpp_x, window.height * image.mpp_y
        self.image, self.window, self.mpp = image, window, max(width_um, height_um) / size_px
        self.size = max(round(width_um / self.mpp), 1), max(round(height_um / self.mpp), 1)
        self.picture = Image.new("RGB", self.size, _BACKDROP)
        self.pen = ImageDraw.Draw(self.picture)
        self.legend: dict[str, str] = {}

    def placed(self, points: NDArray[Any]) -> NDArray[np.float64]:
        zoom = np.divide(self.size, (self.window.width, self.window.height))
        return np.asarray((points - self.window[:2]) * zoom)


def draw_overlay(
    assay: Assay,
    objects: StoredObjects,
    places: Columns,
    subject: Subject,
    crop: int,
    slide: Slide | None,
    window: Window,
    size_px: int,
) -> Overlay:
    """`places` has each object's x, y, crop and style. `size_px` is the picture's longer side."""
    canvas = _Canvas(subject.images[crop], window, size_px)
    if slide:
        _draw_pixels(canvas, slide)
    if classes := assay.class_overlay(subject, crop):
        _draw_classes(canvas, classes)
    if assay.objects:
        rows = window.rows_seen(places, crop, canvas.image)
        _draw_objects(canvas, assay.objects, objects, places, rows[places["style"][rows] != HIDDEN])
    for region in subject.regions:
        seen = region.area.boundary.intersection(shapely.box(*window))
        for line in shapely.get_parts(seen) if seen.length else ():
            points = canvas.placed(shapely.get_coordinates(line))
            canvas.pen.line(points.ravel().tolist(), _REGION, 3)
            canvas.legend["marked region"] = _REGION
    return Overlay(canvas.picture, canvas.legend)


def _draw_pixels(canvas: _Canvas, slide: Slide) -> None:
    image, mpp = canvas.image, max(canvas.mpp, canvas.image.mpp)
    grid = Grid(slide, Scale(image.mpp_x, image.mpp_y, image.mpp_source), mpp)
    left, top, right, bottom = np.multiply(
        canvas.window, (image.mpp_x / mpp, image.mpp_y / mpp) * 2
    )
    box = Box(math.floor(top), math.floor(left), math.ceil(bottom), math.ceil(right))
    exact = left - box.left, top - box.top, right - box.left, bottom - box.top
    pixels = Image.fromarray(grid.read(box))
    canvas.picture.paste(pixels.resize(canvas.size, Image.Resampling.BICUBIC, exact))


def _draw_classes(canvas: _Canvas, classes: ColouredMap) -> None:
    window, cell_px = canvas.window, canvas.image.size_px(classes.cell_um)
    columns, rows = (
        np.minimum((start + (np.arange(count) + 0.5) * extent / count) // cell, cells - 1)
        for start, extent, count, cell, cells in zip(
            window[:2],
            (window.width, window.height),
            canvas.size,
            cell_px,
            classes.cells.shape[::-1],
            strict=True,
        )
    )
    cells = classes.cells[np.ix_(rows.astype(int), columns.astype(int))]
    palette = np.array([(0, 0, 0, 0), *(colour for _, colour in classes.legend)], np.uint8)
    layer = Image.fromarray(palette[cells])
    canvas.picture.paste(layer, mask=layer)
    for place, (name, colour) in enumerate(classes.legend, start=1):
        if (cells == place).any():
            canvas.legend[name] = f"#{bytes(colour[:3]).hex()}"


def _draw_objects(
    canvas: _Canvas, kind: ObjectKind, objects: StoredObjects, places: Columns, rows: NDArray[Any]
) -> None:
    styles, width = places["style"][rows], 2 if canvas.mpp <= THICK_UP_TO_MPP else 1
    colours = [each.colour for each in kind.legend]
    canvas.legend |= {kind.legend[each].label: colours[each] for each in np.unique(styles)}
    centres = canvas.placed(np.column_stack([places["x"][rows], places["y"][rows]]))
    if canvas.mpp >= DOTS_FROM_MPP:
        palette = np.array([ImageColor.getrgb(each) for each in colours], np.uint8)
        _draw_dots(canvas, centres, palette[styles], max(round(kind.ring_um / canvas.mpp), 1))
    elif not kind.is_outlined:
        radius = kind.ring_um / canvas.mpp
        for centre, style in zip(centres.tolist(), styles.tolist(), strict=True):
            canvas.pen.circle(centre, radius, outline=colours[style], width=2)
    elif len(rows):
        points, rings, polygons, parts = kernels.trace_outlines(objects.shapes(rows))
        corners = canvas.placed(points * canvas.image.shape_pixel_px)
        of_rings = np.repeat(styles, np.diff(polygons[parts])).tolist()
        for (start, stop), style in zip(pairwise(rings.tolist()), of_rings, strict=True):
            canvas.pen.line(corners[start:stop].ravel().tolist(), colours[style], width)


def _draw_dots(canvas: _Canvas, centres: NDArray[Any], rgb: NDArray[np.uint8], side: int) -> None:
    """All at once, since a whole slide has millions."""
    pixels = np.array(canvas.picture)
    for offset in np.ndindex(side, side):
        corners = np.floor(centres + offset - (side - 1) / 2).astype(np.intp)
        inside = ((corners >= 0) & (corners < canvas.size)).all(axis=1)
        pixels[corners[inside, 1], corners[inside, 0]] = rgb[inside]
    canvas.picture.paste(Image.fromarray(pixels))
