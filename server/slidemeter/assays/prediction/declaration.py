"""What slide prediction needs, measures and shows."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slidemeter.assays.assay import (
    Assay,
    CutoffRules,
    Gallery,
    ObjectKind,
    ReportPart,
    Style,
)
from slidemeter.assays.class_maps import region_cells
from slidemeter.assays.findings import NOT_VALIDATED, Quantity
from slidemeter.assays.prediction.scoring import PredictionDetails, assess
from slidemeter.assays.subject import Subject
from slidemeter.drawing.views import MOST_OVERLAY_PX, ColouredMap, View, Window
from slidemeter.inference.manifest import PREDICTOR
from slidemeter.learning.attention import from_levels
from slidemeter.preparation.coarse_map import ClassMap
from slidemeter.results.objects import Objects, StoredObjects, point_schema
from slidemeter.results.record import Record

TILES_SHOWN = 12
TILE_PICTURE_PX = 224
# Where the colours part, in multiples of an even share of the attention.
_ATTENTION_STEPS = (0.5, 2, 8)
_ATTENTION_LEGEND = (
    ("attention under ½ of even", (40, 90, 200, 70)),
    ("½ to 2 times", (250, 230, 90, 90)),
    ("2 to 8 times", (255, 140, 0, 130)),
    ("over 8 times", (220, 0, 0, 150)),
)
_MOST_ZOOM = 16
_MEASUREMENTS = ("attention", "attention_logit", "evidence", "side_um")


def _labels(record: Record) -> dict[str, str]:
    name = PredictionDetails.of(record).predicted_class
    return {"label_probability": f"Probability of {name}"} if name else {}


def _style_of(objects: Objects, subject: Subject) -> NDArray[Any]:
    return np.asarray(objects.columns(["evidence"])["evidence"] <= 0, int)


def _attention_map(subject: Subject, crop: int, classes: ClassMap) -> ColouredMap:
    assert classes.certainty is not None
    is_scored = (classes.cells > 0) & region_cells(subject.regions, subject.images[crop], classes)
    cells = np.zeros_like(classes.cells)
    cells[is_scored] = 1 + np.digitize(from_levels(classes.certainty[is_scored]), _ATTENTION_STEPS)
    # A browser would blur a map of so few cells across the tiles' borders.
    zoom = min(max(MOST_OVERLAY_PX // max(cells.shape), 1), _MOST_ZOOM)
    return ColouredMap(
        cells.repeat(zoom, 0).repeat(zoom, 1), classes.cell_um / zoom, _ATTENTION_LEGEND
    )


def _most_attended(record: Record, objects: StoredObjects, subject: Subject) -> ReportPart:
    tiles, views = objects.columns(("crop", "x", "y", "class", *_MEASUREMENTS)), []
    for row in np.argsort(-tiles["attention_logit"], kind="stable")[:TILES_SHOWN]:
        crop, side_um = int(tiles["crop"][row]), float(tiles["side_um"][row])
        image = subject.images[crop]
        window = Window.around(image, tiles["x"][row], tiles["y"][row], (side_um, side_um))
        caption = f"{tiles['attention'][row]:.2f} times · {tiles['class'][row]}"
        views.append(View(crop, image, window, side_um / TILE_PICTURE_PX, caption))
    return ReportPart({"attended": views}, views)


ASSAY = Assay(
    name="prediction",
    title="Slide prediction",
    folder=Path(__file__).parent,
    method="An encoder describes each tile of tissue. From that, each gets its evidence for the "
    "label and its attention, by which the evidence is averaged (Ilse et al., 2018). The model "
    "has learnt from labels of whole slides.",
    stain=None,
    models=(),
    users_task=PREDICTOR,
    objects=ObjectKind(
        schema=point_schema(*((name, "float64") for name in _MEASUREMENTS), ("class", "string")),
        noun="tile",
        styles=(
            Style("for", "a tile for the label", "#d00000"),
            Style("against", "a tile against it", "#0040d0"),
        ),
        style_of=_style_of,
        ring_um=8.0,
        picture_um=128.0,
        shown_up_to_mpp=2.0,
        galleries=(
            Gallery(
                "attended", "Most attended", "for", "attention", "{:.1f} times", True, ("against",)
            ),
            Gallery("for", "For the label", "for", "evidence", "log odds {:+.1f}"),
        ),
        class_column="class",
        measurements=_MEASUREMENTS,
    ),
    refuses_colour="the model has learnt from slides in their own colours",
    assess=assess,
    count_label="Tiles",
    quantities=(
        Quantity("label_probability", "Probability of the label", 3, NOT_VALIDATED, most=1),
        Quantity("attended_percent", "Tiles that hold the attention (%)", 1),
    ),
    own_labels=_labels,
    headings={
        "all_tissue": "all tissue",
        "regions": "the marked regions, pooled",
        "case": "the slides of one case, pooled",
    },
    details=PredictionDetails,
    cutoff_rules=CutoffRules(("label_probability",), 1, ("all_tissue", "regions", "case")),
    colour_classes=_attention_map,
    report=_most_attended,
)
