"""What the morphometry report adds: the largest nuclei, histograms and heterogeneity."""

from collections.abc import Iterator, Sequence

import numpy as np

from slidemeter.assays.assay import ReportPart
from slidemeter.assays.morphometry.classes import LEFT_OUT, measured_nuclei
from slidemeter.assays.morphometry.scoring import LARGEST, MorphometryDetails
from slidemeter.assays.nuclear_statistics import SHAPE, SIZE
from slidemeter.assays.subject import Subject
from slidemeter.drawing import charts
from slidemeter.drawing.paths import shapes_path
from slidemeter.drawing.views import View, Window
from slidemeter.results.objects import Columns, StoredObjects
from slidemeter.results.record import ImageRecord, Record

LARGEST_SHOWN = 12
NUCLEUS_VIEW_UM = 56.0
_COLUMNS = ("id", "crop", "x", "y", "area_um2", "eccentricity", "solidity")


def report_part(record: Record, objects: StoredObjects, subject: Subject) -> ReportPart:
    nuclei = measured_nuclei(objects, subject, _COLUMNS)
    largest = list(_largest(subject.images, nuclei, objects))
    # With a pathologist's own value, there is a score even without a nucleus.
    area_um2 = nuclei["area_um2"] if len(nuclei["id"]) else [1.0]
    largest_um2 = charts.round_above(float(np.quantile(area_um2, 0.995)))
    values = {
        "size_keys": [each.key for each in (*SIZE, LARGEST)],
        "shape_keys": [each.key for each in SHAPE],
        "spread": MorphometryDetails.of(record).heterogeneity,
        "left_out_styles": LEFT_OUT,
        "largest": largest,
        "area_chart": charts.histogram("Nuclear area (µm²)", nuclei["area_um2"], 0, largest_um2),
        "shape_charts": [
            charts.histogram("Eccentricity", nuclei["eccentricity"], 0, 1),
            charts.histogram("Solidity", nuclei["solidity"], 0.8, 1),
        ],
    }
    return ReportPart(values, largest)


def _largest(
    images: Sequence[ImageRecord], nuclei: Columns, objects: StoredObjects
) -> Iterator[View]:
    rows = np.argsort(-nuclei["area_um2"], kind="stable")[:LARGEST_SHOWN]
    ids = np.sort(nuclei["id"][rows])
    shapes = objects.shapes(ids - 1)
    for row in rows:
        id, crop, x, y, area = (nuclei[name][row].item() for name in _COLUMNS[:5])
        side_um = max(NUCLEUS_VIEW_UM, 3 * area**0.5)
        window = Window.around(images[crop], x, y, (side_um, side_um))
        paths = {"counted": shapes_path(shapes.where(ids == id))}
        yield View(crop, images[crop], window, 0.25, f"{area:.1f} µm² · id {id}", paths)
