"""What the morphometry assay needs, measures and shows."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from slidemeter.assays.assay import (
    UNCOUNTED,
    Assay,
    CutoffRules,
    Gallery,
    HeatMap,
    ObjectKind,
    Style,
)
from slidemeter.assays.findings import Finding, Quantity
from slidemeter.assays.morphometry import fields, report, scoring
from slidemeter.assays.nuclear_statistics import LARGEST_NUCLEUS_UM2, SHAPE, SIZE
from slidemeter.assays.subject import Subject
from slidemeter.preparation.stain import H_AND_E
from slidemeter.results.objects import Objects, outline_schema
from slidemeter.results.record import Record

SMALLEST_NUCLEUS_UM2 = 7.0


def _styles(objects: Objects, subject: Subject) -> NDArray[np.intp]:
    return np.where(objects.columns(["on_edge"])["on_edge"], UNCOUNTED, 0)


def _spread_of_main_score(record: Record) -> Iterator[Finding]:
    if spread := scoring.MorphometryDetails.of(record).heterogeneity:
        between = f"between {spread.count:,} {spread.between}"
        sd = Quantity("heterogeneity.sd_um2", f"Area SD {between}, SD (µm²)", 2)
        cv = Quantity("heterogeneity.cv", f"Area SD {between}, CV", 2)
        yield sd.finding(spread.sd["area_sd_um2"])
        yield cv.finding(spread.cv["area_sd_um2"])


ASSAY = Assay(
    name="morphometry",
    title="Nuclear morphometry",
    folder=Path(__file__).parent,
    method="Haghofer et al., Nuclear Pleomorphism in Canine Cutaneous Mast Cell Tumors.",
    stain=H_AND_E,
    models=("nuclei",),
    objects=ObjectKind(
        schema=outline_schema(),
        size_range_um2=(SMALLEST_NUCLEUS_UM2, LARGEST_NUCLEUS_UM2),
        styles=(Style("counted", "measured", "#00d455"),),
        style_of=_styles,
        uncounted_label="not measured",
        galleries=(Gallery("largest", "Largest nuclei", "counted", "area_um2", "{:.1f} µm²"),),
        class_name="Nucleus",
        measurements=("area_um2", "eccentricity", "solidity"),
    ),
    # In an unweighted mean, the remnant of a spoilt region would weigh as much as any other.
    judges_each_region=True,
    assess=scoring.assess,
    count_label="Nuclei",
    quantities=(*SIZE, *SHAPE),
    headings={
        "all_tissue": "all nuclei in all tissue, not a tumour score",
        "regions": "unweighted mean over the marked regions",
        "case": "unweighted mean over the crops of one case",
        "outlines": "the given outlines",
        "stratified": "a stratified sample of outlines",
    },
    details=scoring.MorphometryDetails,
    further_findings=_spread_of_main_score,
    cutoff_rules=CutoffRules(tuple(each.key for each in SIZE), scoring.LEAST_NUCLEI_FOR_CALL),
    heat_map=HeatMap(
        key="area_sd_um2",
        size_um=(fields.FIELD_WIDTH_UM, fields.FIELD_HEIGHT_UM),
        caption=f"Heterogeneity map: area SD (µm²) in {fields.FIELD_MM2} mm² fields of "
        f"{fields.LEAST_NUCLEI}+ nuclei.",
        field_caption="area SD: {area_sd_um2:.2f} µm², {count:,} nuclei",
    ),
    report=report.report_part,
)
