"""What the sTILs assay needs, measures and shows."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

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
from slidemeter.assays.findings import NOT_VALIDATED, OWN_VALUE, Finding, Quantity
from slidemeter.assays.squares import SIDE_UM
from slidemeter.assays.stils import census, interval, scoring
from slidemeter.assays.subject import Subject
from slidemeter.drawing.views import ColouredMap
from slidemeter.preparation.coarse_map import ClassMap
from slidemeter.preparation.stain import H_AND_E
from slidemeter.results.objects import Objects, point_schema, rows_of_crop
from slidemeter.results.record import Record, Scores, number_in

_LEGEND = (("tumour", (200, 20, 20, 80)), ("stroma that was counted", (0, 190, 255, 90)))


def _styles(objects: Objects, subject: Subject) -> NDArray[np.intp]:
    cells = objects.columns(("x", "y", "crop", "class"))
    is_counted = np.zeros(len(cells["x"]), bool)
    for crop, image, classes in subject.mapped_images():
        rows = rows_of_crop(cells, crop)
        under = classes.cell_at(cells["x"][rows] * image.mpp_x, cells["y"][rows] * image.mpp_y)
        is_counted[rows] = census.counted_stroma(subject, crop)[under]
    return np.select([cells["class"] != census.LYMPHOCYTE, is_counted], [HIDDEN, 0], UNCOUNTED)


def _tumour_and_stroma(subject: Subject, crop: int, classes: ClassMap) -> ColouredMap:
    stroma = census.counted_stroma(subject, crop)
    cells = np.where(stroma, np.uint8(2), classes.of("tumour").view(np.uint8))
    return ColouredMap(cells, classes.cell_um, _LEGEND)


def _interval_and_band(record: Record) -> Iterator[Finding]:
    """The interval is also given in words, as it must be seen wherever the value is."""
    lower, upper = (number_in(record.scores, f"stils_{end}_percent") for end in ("lower", "upper"))
    if lower is not None and upper is not None:
        words = f"{math.floor(lower)} to {math.ceil(upper)}"
        yield Finding("stils_interval", "sTILs interval (%)", words, role="call")
    band = record.scores["band"]
    value = band if isinstance(band, str) else None
    is_own = any(each.key == _OWN_STILS.key for each in record.own_values)
    caveat = f"from {OWN_VALUE}" if is_own else NOT_VALIDATED
    yield Finding("band", "sTILs band (%)", value, caveat=caveat, role="call")


def _follows(percent: float) -> Scores:
    """A pathologist's own value has its band, and not the model's interval."""
    band = scoring.band_of(percent)
    return {"band": band, "stils_lower_percent": None, "stils_upper_percent": None}


_OWN_STILS = Enterable(
    "stils_percent", 100, _follows, outdates=(scoring.NO_BAND.code, scoring.UNCALIBRATED.code)
)

ASSAY = Assay(
    name="stils",
    title="Stromal TILs",
    folder=Path(__file__).parent,
    method="Stromal TIL density, as the readers of the High-Throughput Truthing project estimate "
    "it (Gallas et al.). sTILs is the share that lymphocytes and plasma cells cover of the "
    f"stroma within {TUMOUR_REACH_UM:g} µm of tumour, or in an area that is marked as tumour. It "
    "is total over total, not a mean of squares.",
    stain=H_AND_E,
    models=("breast_stroma", "lymphocytes"),
    optional_constants=(interval.MARGIN, interval.WIDENING),
    objects=ObjectKind(
        schema=point_schema(("class", "string"), ("class_probability", "float64")),
        styles=(Style("counted", "counted lymphocyte", "#00d455"),),
        style_of=_styles,
        classes=(census.LYMPHOCYTE, "other"),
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
        Quantity("stils_lower_percent", "sTILs, lower end of its interval (%)", 1),
        Quantity("stils_upper_percent", "sTILs, upper end of its interval (%)", 1),
        Quantity("stroma_mm2", "Tumour-associated stroma (mm²)", 3),
    ),
    headings={
        "all_tissue": "all tumour-associated stroma",
        "regions": "the tumour-associated stroma in the marked regions, pooled",
        "case": "the tumour-associated stroma of one case, pooled",
    },
    further_findings=_interval_and_band,
    signed_only=True,
    heat_map=HeatMap(
        key="stils_percent",
        size_um=(SIDE_UM, SIDE_UM),
        caption=f"sTILs (%) in squares of {SIDE_UM:g} µm. Those with no colour are not evaluable.",
        field_caption="sTILs: {stils_percent:.1f}%, in {stroma_percent:.0f}% stroma",
        span=(0, 100),
    ),
    paints=("tumour", "stroma", "other"),
    own_values=(_OWN_STILS, Enterable("stroma_percent", 100)),
    colour_classes=_tumour_and_stroma,
)
