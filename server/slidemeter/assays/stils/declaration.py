"""What the sTILs assay needs, measures and shows."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from slidemeter.annotations.regions import Region
from slidemeter.assays.assay import (
    HIDDEN,
    UNCOUNTED,
    Assay,
    Enterable,
    Gallery,
    HeatMap,
    ObjectKind,
    Style,
)
from slidemeter.assays.class_maps import TUMOUR_REACH_UM
from slidemeter.assays.findings import NOT_VALIDATED, Finding, Quantity
from slidemeter.assays.squares import SIDE_UM
from slidemeter.assays.stils import scoring
from slidemeter.assays.subject import Subject
from slidemeter.drawing.views import ColouredMap
from slidemeter.preparation.coarse_map import ClassMap
from slidemeter.preparation.stain import H_AND_E
from slidemeter.results.objects import Objects, point_schema, rows_of_crop
from slidemeter.results.record import ImageRecord, Record

_LEGEND = (("tumour", (200, 20, 20, 80)), ("stroma that was counted", (0, 190, 255, 90)))


def _styles(objects: Objects, subject: Subject) -> NDArray[np.intp]:
    cells = objects.columns(("x", "y", "crop", "class"))
    is_counted = np.zeros(len(cells["x"]), bool)
    for crop, image, classes in subject.mapped_images():
        rows = rows_of_crop(cells, crop)
        under = classes.cell_at(cells["x"][rows] * image.mpp_x, cells["y"][rows] * image.mpp_y)
        is_counted[rows] = scoring.counted_stroma(subject.regions, image, classes)[under]
    return np.select([cells["class"] != scoring.LYMPHOCYTE, is_counted], [HIDDEN, 0], UNCOUNTED)


def _tumour_and_stroma(
    regions: Sequence[Region], image: ImageRecord, classes: ClassMap
) -> ColouredMap:
    stroma = scoring.counted_stroma(regions, image, classes)
    cells = np.where(stroma, np.uint8(2), classes.of("tumour").view(np.uint8))
    return ColouredMap(cells, classes.cell_um, _LEGEND)


def _band(record: Record) -> Iterator[Finding]:
    band = record.scores["band"]
    value = band if isinstance(band, str) else None
    yield Finding("band", "sTILs band (%)", value, caveat=NOT_VALIDATED, role="call")


ASSAY = Assay(
    name="stils",
    title="Stromal TILs",
    folder=Path(__file__).parent,
    method="Stromal TIL density, as the readers of the High-Throughput Truthing project estimate "
    "it (Gallas et al.). sTILs is the share that lymphocytes cover of the stroma within "
    f"{TUMOUR_REACH_UM:g} µm of tumour. It is total over total, not a mean of squares.",
    stain=H_AND_E,
    models=("breast_tissue", "lymphocytes"),
    objects=ObjectKind(
        schema=point_schema(("class", "string"), ("class_probability", "float64")),
        styles=(Style("counted", "counted lymphocyte", "#00d455"),),
        style_of=_styles,
        uncounted_label="other lymphocyte",
        shown_up_to_mpp=2.5,
        galleries=(
            Gallery(
                key="doubtful",
                title="Least certain lymphocytes",
                style="counted",
                column="class_probability",
                caption="{:.0%} likely",
                highest_first=False,
            ),
        ),
        classes=("lymphocyte", "other"),
        class_column="class",
        measurements=("class_probability", "confidence"),
    ),
    # Tumour beyond a region's border still makes its stroma tumour-associated.
    reach_um=TUMOUR_REACH_UM,
    assess=scoring.assess,
    count_label="Stromal lymphocytes",
    quantities=(
        Quantity("stils_percent", "sTILs (%)", 1, NOT_VALIDATED),
        Quantity("stroma_percent", "Tumour-associated stroma (% of tissue)", 1),
        Quantity("lymphocytes_per_mm2", "Lymphocytes per mm² of it", 0),
        Quantity("stroma_mm2", "Tumour-associated stroma (mm²)", 3),
    ),
    headings={
        "all_tissue": "all tumour-associated stroma",
        "regions": "the tumour-associated stroma in the marked regions, pooled",
        "case": "the tumour-associated stroma of one case, pooled",
    },
    further_findings=_band,
    signed_only=True,
    heat_map=HeatMap(
        key="stils_percent",
        size_um=(SIDE_UM, SIDE_UM),
        caption=f"sTILs (%) in squares of {SIDE_UM:g} µm. Those with no colour are not evaluable.",
        field_caption="sTILs: {stils_percent:.1f}%, in {stroma_percent:.0f}% stroma",
        span=(0, 100),
    ),
    paints=("tumour", "stroma", "other"),
    own_values=(
        Enterable(
            "stils_percent",
            100,
            lambda percent: {
                "band": scoring.band_of(percent),
                "stils_lower_percent": None,
                "stils_upper_percent": None,
            },
        ),
        Enterable("stroma_percent", 100),
    ),
    colour_classes=_tumour_and_stroma,
)
