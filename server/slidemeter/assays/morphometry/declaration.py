"""What the morphometry assay needs, measures and shows."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from slidemeter.assays.assay import (
    Assay,
    CutoffRules,
    Enterable,
    Gallery,
    HeatMap,
    ObjectKind,
    Style,
)
from slidemeter.assays.findings import Finding, Quantity
from slidemeter.assays.morphometry import classes, fields, report, scoring
from slidemeter.assays.nuclear_statistics import LARGEST_NUCLEUS_UM2, SHAPE, SIZE
from slidemeter.preparation.stain import H_AND_E
from slidemeter.results.objects import TUMOUR, outline_schema
from slidemeter.results.record import Record

SMALLEST_NUCLEUS_UM2 = 7.0
_OF_CLASS = Quantity("count", "Nuclei", 0)
_LEFT_OUT = Quantity("left_out_count", "Left out", 0)


def _largest(key: str, title: str, styles: Sequence[Style]) -> Gallery:
    first, *further = (style.key for style in styles)
    return Gallery(key, title, first, "area_um2", "{:.1f} µm²", further_styles=tuple(further))


def _own_labels(record: Record) -> dict[str, str]:
    labels = {}
    if scoring.MorphometryDetails.of(record).nuclei == TUMOUR:
        labels["count"] = "Tumour nuclei"
    if sum(not part.reason for part in record.regions) > 1:
        parts = "crops" if record.is_case else "regions"
        labels["area_max_um2"] = f"Area, mean of the {parts}' maxima (µm²)"
    return labels


def _further_findings(record: Record) -> Iterator[Finding]:
    details = scoring.MorphometryDetails.of(record)
    for name, count in details.class_counts.items():
        yield _OF_CLASS.finding(count, of_class=name)
        if details.nuclei == TUMOUR:
            yield _LEFT_OUT.finding(0 if name == TUMOUR else count, of_class=name)
    if spread := details.heterogeneity:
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
        styles=(*classes.MEASURED, *classes.LEFT_OUT, classes.UNCLASSED),
        style_of=classes.style_of,
        uncounted_label="not measured",
        galleries=(
            _largest("largest", "Largest nuclei", (*classes.MEASURED, classes.UNCLASSED)),
            _largest("left_out", "Largest left out", classes.LEFT_OUT),
            Gallery(
                key="doubtful",
                title="Doubtful class",
                style=classes.MEASURED[0].key,
                further_styles=tuple(s.key for s in (*classes.MEASURED[1:], *classes.LEFT_OUT)),
                column="class_probability",
                caption="{:.0%} likely",
                highest_first=False,
            ),
        ),
        classes=classes.CLASSES,
        class_name="Nucleus: {}",
        class_column="class",
        unclassed_name="Nucleus",
        measurements=("area_um2", "eccentricity", "solidity", "class_probability"),
    ),
    # In an unweighted mean, the remnant of a spoilt region would weigh as much as any other.
    judges_each_region=True,
    assess=scoring.assess,
    count_label="Nuclei",
    quantities=(*SIZE, scoring.LARGEST, *SHAPE),
    own_labels=_own_labels,
    own_values=tuple(Enterable(q.key, LARGEST_NUCLEUS_UM2) for q in SIZE if q.key.endswith("_um2")),
    headings={
        "all_tissue": "all nuclei in all tissue, not a tumour score",
        "regions": "unweighted mean over the marked regions",
        "case": "unweighted mean over the crops of one case",
        "outlines": "the given outlines",
        "stratified": "a stratified sample of outlines",
    },
    details=scoring.MorphometryDetails,
    further_findings=_further_findings,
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
