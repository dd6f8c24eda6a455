"""`report.html`: one self-contained page for a pathologist."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from slidemeter.annotations.regions import Region
from slidemeter.assays import morphometry
from slidemeter.assays.fields import FIELD_HEIGHT_UM, FIELD_MM2, FIELD_WIDTH_UM, LEAST_NUCLEI
from slidemeter.assays.nuclear_statistics import SHAPE, SIZE
from slidemeter.exports import charts
from slidemeter.exports.pictures import Layer, Pictures, Window, areas_path, shapes_path
from slidemeter.objects import Columns, StoredObjects
from slidemeter.pages import render
from slidemeter.result import REPORT_FILE, Document, ImageRecord, images_of

LARGEST_SHOWN, CROPS_SHOWN, REGIONS_NAMED = 12, 24, 50
FIELD_MPP, NUCLEUS_VIEW_UM = 0.5, 56.0


class Place(NamedTuple):
    """A part of an image to show. With `nucleus`, only the object of that id is outlined."""

    crop: int
    window: Window
    caption: str
    nucleus: int | None = None


class View(NamedTuple):
    place: Place
    image: ImageRecord
    layers: list[Layer]
    counted_path: str
    cut_path: str


def write_report(
    document: Document,
    objects: StoredObjects,
    regions: Sequence[Region],
    pictures: Sequence[Pictures],
    folder: Path,
) -> None:
    images = images_of(document)
    nuclei = objects.columns(("id", *morphometry.COLUMNS))
    whole = ~nuclei.pop("on_edge")
    nuclei = {name: nuclei.pop(name)[whole] for name in list(nuclei)}
    fields, largest = list(_field_places(document, images, nuclei)), _largest(images, nuclei)
    views: dict[Place, View] = {}
    thumbnails = []
    for crop, image in enumerate(images):
        places = [place for place in (*fields, *largest) if place.crop == crop]
        if places or crop < CROPS_SHOWN:
            with pictures[crop].opened():
                views |= {p: _view(p, image, pictures[crop], objects) for p in places}
                thumbnails += [pictures[crop].thumbnail()] if crop < CROPS_SHOWN else []
    tolerance_px = max(images[0].width_px, images[0].height_px) / 2000
    page = render(
        "report.html",
        result=document,
        heading=morphometry.HEADINGS[document["scope"]],
        size=SIZE,
        shape=SHAPE,
        images=images,
        thumbnails=thumbnails,
        regions_path=areas_path([region.area for region in regions], tolerance_px),
        region_marks=[r.area.point_on_surface().coords[0] for r in regions[:REGIONS_NAMED]],
        field_map=_field_map(document["fields"]),
        histograms=_histograms(nuclei),
        fields=[views[place] for place in fields],
        largest=[views[place] for place in largest],
    )
    (folder / REPORT_FILE).write_text(page, "utf-8")


def _field_places(
    document: Document, images: Sequence[ImageRecord], nuclei: Columns
) -> Iterator[Place]:
    """The least, typically and most varied fields; without a grid, one field in each image."""
    ranked = sorted(document["fields"], key=lambda field: field["area_sd_um2"])
    if len(ranked) >= 3:
        for rank, name in ((-1, "Highest"), (len(ranked) // 2, "Median"), (0, "Lowest")):
            field = ranked[rank]
            x, y = field["x"], field["y"]
            caption = f"{name} area SD: {field['area_sd_um2']:.2f} µm², {field['count']:,} nuclei"
            window = Window(x, y, x + field["width_px"], y + field["height_px"])
            yield Place(field["crop"], window, caption)
        return
    for crop in np.unique(nuclei["crop"])[:3].tolist():
        x, y = (nuclei[axis][nuclei["crop"] == crop] for axis in "xy")
        central = np.argmin(np.hypot(x - x.mean(), y - y.mean()))
        size_um = FIELD_WIDTH_UM, FIELD_HEIGHT_UM
        window = _around(images[crop], x[central], y[central], *size_um)
        yield Place(crop, window, images[crop].name)


def _largest(images: Sequence[ImageRecord], nuclei: Columns) -> list[Place]:
    places = []
    for row in np.argsort(-nuclei["area_um2"], kind="stable")[:LARGEST_SHOWN]:
        crop, x, y, area, id = (nuclei[n][row].item() for n in ("crop", "x", "y", "area_um2", "id"))
        side_um = max(NUCLEUS_VIEW_UM, 3 * area**0.5)
        window = _around(images[crop], x, y, side_um, side_um)
        places.append(Place(crop, window, f"{area:.1f} µm² · id {id}", id))
    return places


def _around(image: ImageRecord, x: float, y: float, width_um: float, height_um: float) -> Window:
    """Moved, and if need be cut, to lie inside the image."""
    width = min(width_um / image.mpp_x, image.width_px)
    height = min(height_um / image.mpp_y, image.height_px)
    left = min(max(float(x) - width / 2, 0), image.width_px - width)
    top = min(max(float(y) - height / 2, 0), image.height_px - height)
    return Window(left, top, left + width, top + height)


def _view(place: Place, image: ImageRecord, pictures: Pictures, objects: StoredObjects) -> View:
    if place.nucleus is None:
        shown, mpp = objects.in_window(place.crop, place.window), FIELD_MPP
    else:
        shown, mpp = next(objects.outlined(id=(place.nucleus, place.nucleus))), 0.25
    is_cut = shown.columns["on_edge"]
    paths = (shapes_path(shown.shapes.where(chosen)) for chosen in (~is_cut, is_cut))
    return View(place, image, pictures.view(place.window, max(mpp, image.mpp)), *paths)


def _field_map(fields: Sequence[Document]) -> Document | None:
    if not fields:
        return None
    values = [field["area_sd_um2"] for field in fields]
    low, high = min(values), max(values)
    return {
        "fields": list(zip(fields, charts.colours(values, low, high), strict=True)),
        "ramp": charts.colours(np.linspace(0, 1, 24).tolist(), 0, 1),
        "low": low,
        "high": high,
        "field_mm2": FIELD_MM2,
        "least_nuclei": LEAST_NUCLEI,
    }


def _histograms(nuclei: Columns) -> list[charts.Histogram]:
    area = nuclei["area_um2"]
    if not len(area):
        return []
    largest_um2 = charts.round_above(float(np.quantile(area, 0.995)))
    return [
        charts.histogram("Nuclear area (µm²)", area, 0, largest_um2),
        charts.histogram("Eccentricity", nuclei["eccentricity"], 0, 1),
        charts.histogram("Solidity", nuclei["solidity"], 0.8, 1),
    ]
