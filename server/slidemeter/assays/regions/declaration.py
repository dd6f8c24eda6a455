"""What the assay of tissue regions needs, measures and shows."""

from collections.abc import Iterator
from itertools import cycle
from pathlib import Path

import msgspec

from slidemeter.assays.assay import Assay, Enterable
from slidemeter.assays.class_maps import TUMOUR_REACH_UM, region_cells
from slidemeter.assays.findings import NOT_VALIDATED, Finding, Quantity, measured
from slidemeter.assays.regions import scoring
from slidemeter.assays.regions.outlines import write_class_outlines
from slidemeter.assays.subject import Subject
from slidemeter.drawing.views import ColouredMap
from slidemeter.preparation.coarse_map import ClassMap
from slidemeter.results.record import Record, plain

_OF_EACH_CLASS = (
    Quantity("area_mm2", "Area (mm²)", 3),
    Quantity("percent", "Share (%)", 1),
    Quantity("region_count", "Regions", 0),
    Quantity("largest_mm2", "Largest (mm²)", 3),
    Quantity("largest_diameter_mm", "Its diameter (mm)", 2),
    Quantity("probability_mean", "Tile mean", 3),
    Quantity("probability_max", "Tile maximum", 3),
    Quantity("probability_top_k", f"Top {scoring.TOP_K} tiles", 3),
)
_COLOURS = (
    (200, 20, 20),
    (0, 170, 255),
    (40, 40, 40),
    (240, 200, 0),
    (0, 170, 90),
    (255, 120, 0),
    (130, 60, 220),
    (0, 60, 160),
)
_OPACITY = 120


def _findings_by_class(record: Record) -> Iterator[Finding]:
    for name, scores in msgspec.convert(record.scores, scoring.TissueScores).classes.items():
        yield from measured(_OF_EACH_CLASS, plain(scores), of_class=name)


def _coloured(subject: Subject, crop: int, classes: ClassMap) -> ColouredMap:
    legend = [(name, (*rgb, _OPACITY)) for name, rgb in zip(classes.classes, cycle(_COLOURS))]
    cells = classes.cells * region_cells(subject.regions, subject.images[crop], classes)
    return ColouredMap(cells, classes.cell_um, legend)


ASSAY = Assay(
    name="regions",
    title="Tissue regions",
    folder=Path(__file__).parent,
    method="Each cell of the map takes its likeliest class. Tile probabilities are pooled as "
    "Smith et al. describe. The tumour-stroma ratio is the stroma within "
    f"{TUMOUR_REACH_UM:g} µm of tumour, as a share of that stroma and the tumour together. It "
    "covers all that was scored, so it is not the single field that is judged by eye, and no "
    "cut-off is applied.",
    stain=None,
    models=("breast_tissue",),
    reach_um=TUMOUR_REACH_UM,
    keeps_probabilities=True,
    assess=scoring.assess,
    count_label="Connected regions",
    quantities=(
        Quantity("tsr_stroma_percent", "Tumour-stroma ratio (% stroma)", 1, NOT_VALIDATED),
        Quantity("tumour_largest_diameter_mm", "Largest tumour region, diameter (mm)", 2),
        Quantity("classed_mm2", "Classed tissue (mm²)", 3),
        Quantity("tumour_mm2", "Tumour (mm²)", 3),
    ),
    headings={
        "all_tissue": "all tissue",
        "regions": "the marked regions, pooled",
        "case": "the slides of one case, pooled",
    },
    further_findings=_findings_by_class,
    paints=("tumour", "stroma", "necrosis", "other"),
    own_values=(Enterable("tsr_stroma_percent", 100),),
    colour_classes=_coloured,
    write_files=write_class_outlines,
)
