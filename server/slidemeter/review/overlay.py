"""What lies over one view of a slide: objects, class maps and artefacts."""

import numpy as np

from slidemeter.assays.assay import HIDDEN, ObjectKind
from slidemeter.drawing.paths import shapes_path
from slidemeter.drawing.views import ColouredMap, Window
from slidemeter.exports.pictures import ARTEFACT_COLOURS
from slidemeter.review.rescoring import Revised

MOST_OBJECTS = 15_000
_ARTEFACT_OPACITY = 110


def overlay(revised: Revised, crop: int, window: Window, with_objects: bool) -> dict[str, object]:
    """A view's layers. `objects` is None if they were not asked for, or are too many to draw."""
    stored, image = revised.stored, revised.stored.images[crop]
    classes, artefacts = revised.area.class_overlay(crop), None
    if image.has_artefacts and (flaws := stored.artefacts(crop)):
        legend = [(name, (*ARTEFACT_COLOURS[name], _ARTEFACT_OPACITY)) for name in flaws.classes]
        artefacts = ColouredMap(flaws.cells, flaws.cell_um, legend)
    kind = stored.assay.objects
    return {
        "classes": classes.layer(image, window)._asdict() if classes else None,
        "artefacts": artefacts.layer(image, window)._asdict() if artefacts else None,
        "objects": _objects(revised, kind, crop, window) if kind and with_objects else None,
    }


def _objects(
    revised: Revised, kind: ObjectKind, crop: int, window: Window
) -> dict[str, object] | None:
    """Outlines come as SVG paths by style, in the pixels of their shapes. Points are rings."""
    table, image = revised.table, revised.stored.images[crop]
    places = table.columns(("x", "y", "crop"))
    rows = window.rows_seen(places, crop, image)
    rows = rows[revised.styles[rows] != HIDDEN]
    if len(rows) > MOST_OBJECTS:
        return None
    styles, paths, radius_um = revised.style_keys(rows), None, np.full(len(rows), kind.ring_um)
    if kind.is_outlined:
        radius_um = np.sqrt(table.columns(["area_um2"])["area_um2"][rows] / np.pi)
        shapes = table.shapes(rows)
        paths = {
            key: shapes_path(shapes.where(styles == key)) for key in np.unique(styles).tolist()
        }
    return {
        "id": table.ids[rows].tolist(),
        **{axis: places[axis][rows].round(1).tolist() for axis in "xy"},
        "radius_px": (radius_um / image.mpp).round(1).tolist(),
        "style": styles.tolist(),
        "paths": paths,
    }
