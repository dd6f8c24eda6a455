"""What the hemosiderin assay needs, measures and shows."""

from pathlib import Path

from slidemeter.assays.assay import Assay, Enterable, Gallery, HeatMap, ObjectKind, Style
from slidemeter.assays.findings import Quantity
from slidemeter.assays.hemosiderin import matching, report, scoring
from slidemeter.assays.hemosiderin.findings import THS_UNIT, further_findings, reader_rows
from slidemeter.assays.squares import SIDE_UM
from slidemeter.preparation.stain import IRON
from slidemeter.results.objects import point_schema
from slidemeter.results.record import Score

_GRADE_COLOURS = ("#7a8494", "#12a150", "#d9a300", "#f06400", "#c0118c")


def _after_own_ths(ths: float) -> dict[str, Score]:
    """An own value has a call, but neither an interval nor the model's error."""
    low, high = scoring.READERS_DISAGREE
    gone = "ths_lower_95", "ths_upper_95", "ths_model_error", "borderline", "no_call_reason"
    call = f"{'at or above' if ths >= scoring.CUTOFF else 'below'} {scoring.CUTOFF}"
    return dict.fromkeys(gone) | {"call": call, "readers_disagree": low <= ths <= high}


ASSAY = Assay(
    name="hemosiderin",
    title="Total hemosiderin score",
    folder=Path(__file__).parent,
    method="Grades 0 to 4 after Doucet and Viel; scoring as in Bertram et al., Veterinary "
    "Pathology, 2023.",
    stain=IRON,
    models=("macrophages",),
    objects=ObjectKind(
        schema=point_schema(("grade", "int32"), ("grade_continuous", "float64")),
        styles=tuple(
            Style(f"grade-{grade}", f"grade {grade}", colour, str(grade))
            for grade, colour in enumerate(_GRADE_COLOURS)
        ),
        style_of=lambda objects, subject: objects.columns(["grade"])["grade"],
        ring_um=15.0,
        picture_um=report.CELL_VIEW_UM,
        shown_up_to_mpp=4.0,
        galleries=tuple(
            Gallery(f"grade-{g}", f"Grade {g}", f"grade-{g}", "grade_continuous", "model: {:.2f}")
            for g in reversed(range(scoring.GRADES))
        ),
        grades=range(scoring.GRADES),
        class_name="Grade {}",
        class_column="grade",
        measurements=("grade_continuous", "confidence"),
    ),
    refuses_colour="it would change the blue that the hemosiderin score measures",
    assess=scoring.assess,
    count_label="Macrophages",
    quantities=(
        Quantity("ths", "THS", 1, unit=THS_UNIT, most=400),
        Quantity("ths_lower_95", "Sampling, 95% from", 0, unit=THS_UNIT),
        Quantity("ths_upper_95", "Sampling, 95% to", 0, unit=THS_UNIT),
        Quantity("ths_model_error", "The model's held-out error (±)", 0, unit=THS_UNIT),
    ),
    headings={
        "all_tissue": "all macrophages",
        "regions": "the macrophages in the marked regions, pooled",
        "case": "the macrophages of one case, pooled",
    },
    details=scoring.HemosiderinDetails,
    further_findings=further_findings,
    own_values=(Enterable("ths", 400, _after_own_ths),),
    heat_map=HeatMap(
        key="ths",
        size_um=(SIDE_UM, SIDE_UM),
        caption=f"THS map: squares of {SIDE_UM:g} µm with {scoring.LEAST_CELLS_MAPPED} "
        "macrophages or more.",
        field_caption="THS: {ths:.0f}, {count:,} macrophages",
        span=(0, 400),
    ),
    report=report.report_part,
    write_files=matching.write_matches,
    tables={"readers.csv": reader_rows},
)
