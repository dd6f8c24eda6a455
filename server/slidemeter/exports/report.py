"""`report.html`: one self-contained page for a pathologist."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from slidemeter.assays.assay import HIDDEN, HeatMap, ObjectKind, ReportPart
from slidemeter.assays.statement import statement_of
from slidemeter.assays.subject import Subject
from slidemeter.drawing.charts import Heat, heat_of
from slidemeter.drawing.paths import areas_path, rings_path, shapes_path
from slidemeter.drawing.views import View, Window
from slidemeter.exports.pictures import ARTEFACT_COLOURS, Pictures
from slidemeter.pages import render
from slidemeter.results.folders import REPORT_FILE
from slidemeter.results.objects import Columns, StoredObjects
from slidemeter.results.record import ImageRecord, Record

CROPS_SHOWN = 24
REGIONS_NAMED = 50
FIELDS_SHOWN = 3
FIELD_MPP = 0.5
FIELD_WITHOUT_MAP_UM = (500.0, 500.0)


def write_report(
    record: Record,
    objects: StoredObjects,
    subject: Subject,
    pictures: Sequence[Pictures],
    folder: Path,
    threads: int,
) -> None:
    statement, images, regions = statement_of(record), subject.images, subject.regions
    assay, heat_map = statement.assay, statement.assay.heat_map
    heat = heat_of(record.fields, heat_map.key, heat_map.span) if heat_map else None
    overlays = [assay.class_overlay(subject, crop) for crop in range(len(images))]
    own, fields = ReportPart({}), []
    # An assay's own part explains the model's values, which a pathologist may have overruled.
    is_the_models = record.is_scored and not record.own_values
    if is_the_models and assay.report:
        own = assay.report(record, objects, subject)
    if record.is_scored and assay.objects:
        fields = _fields(assay.objects, heat_map, heat, objects, subject)
    for view in fields:
        if overlay := overlays[view.crop]:
            view.layers.append(overlay.layer(view.image, view.window))

    views, thumbnails = [*fields, *own.views], []
    for crop in sorted({*range(min(len(images), CROPS_SHOWN)), *(view.crop for view in views)}):
        with pictures[crop].opened():
            _add_pixels([view for view in views if view.crop == crop], pictures[crop], threads)
            if crop < CROPS_SHOWN:
                thumbnails.append(pictures[crop].thumbnail())

    template, tolerance_px = assay.folder / REPORT_FILE, max(Window.whole(images[0])) / 2000
    page = render(
        template if is_the_models and template.exists() else REPORT_FILE,
        result=record,
        statement=statement,
        assay=assay,
        artefact_colours=ARTEFACT_COLOURS,
        thumbnails=thumbnails,
        overlays=[
            [overlay.layer(image, Window.whole(image))] if overlay else []
            for image, overlay in zip(images[:CROPS_SHOWN], overlays, strict=False)
        ],
        class_legend=overlays[0].legend if overlays[0] else (),
        heat=heat,
        fields=fields,
        drawn_styles={style for view in fields for style in view.paths},
        regions_path=areas_path([region.area for region in regions], tolerance_px),
        left_paths={
            crop: areas_path([area], tolerance_px) for crop, area in subject.areas_left.items()
        },
        region_marks=[r.area.point_on_surface().coords[0] for r in regions[:REGIONS_NAMED]],
        **own.values,
    )
    (folder / REPORT_FILE).write_text(page, "utf-8")


def _fields(
    kind: ObjectKind,
    heat_map: HeatMap | None,
    heat: Heat | None,
    objects: StoredObjects,
    subject: Subject,
) -> list[View]:
    """A few fields of the images, with their objects drawn."""
    places, styles = objects.columns(("x", "y", "crop")), kind.style_of(objects, subject)
    views = list(_ranked_fields(heat_map, heat, subject.images)) if heat_map and heat else []
    size_um = heat_map.size_um if heat_map else FIELD_WITHOUT_MAP_UM
    views = views or list(_central_fields(places, subject.images, size_um))
    for view in views:
        rows = view.window.rows_seen(places, view.crop, view.image)
        rows = rows[styles[rows] != HIDDEN]
        shapes = objects.shapes(rows) if kind.is_outlined else None
        x_px, y_px = view.image.shape_pixel_px
        radius = round(kind.ring_um / (view.image.mpp * x_px))
        for style in np.unique(styles[rows]).tolist():
            has_it = styles[rows] == style
            if shapes is not None:
                path = shapes_path(shapes.where(has_it))
            else:
                own = rows[has_it]
                path = rings_path(places["x"][own] / x_px, places["y"][own] / y_px, radius)
            view.paths[kind.legend[style].key] = path
    return views


def _ranked_fields(heat_map: HeatMap, heat: Heat, images: Sequence[ImageRecord]) -> Iterator[View]:
    """The highest, the median and the lowest, if three are more than slivers at an edge."""
    whole_px = max(each.window.width * each.window.height for each in heat.squares)
    large = [each for each in heat.squares if each.window.width * each.window.height > whole_px / 3]
    ranked = sorted(large, key=lambda each: each.value)
    if len(ranked) >= FIELDS_SHOWN:
        for rank, name in ((-1, "Highest"), (len(ranked) // 2, "Median"), (0, "Lowest")):
            square = ranked[rank]
            caption = f"{name} {heat_map.field_caption.format_map(square.scores)}"
            yield View(square.crop, images[square.crop], square.window, FIELD_MPP, caption)


def _central_fields(
    places: Columns, images: Sequence[ImageRecord], size_um: tuple[float, float]
) -> Iterator[View]:
    """In each of the first images, the field around the middle of its objects."""
    for crop in np.unique(places["crop"])[:FIELDS_SHOWN].tolist():
        x, y = (places[axis][places["crop"] == crop] for axis in "xy")
        central = np.argmin(np.hypot(x - x.mean(), y - y.mean()))
        window = Window.around(images[crop], x[central], y[central], size_um)
        yield View(crop, images[crop], window, FIELD_MPP, images[crop].name)


def _add_pixels(views: Sequence[View], pictures: Pictures, threads: int) -> None:
    def add(view: View) -> None:
        view.layers[:0] = pictures.view(view.window, max(view.mpp, view.image.mpp))

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(add, views))
