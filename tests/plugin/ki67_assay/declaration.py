from pathlib import Path

import numpy as np

from slidemeter.assays.assay import Assay, Gallery, ObjectKind, Style
from slidemeter.assays.findings import NOT_VALIDATED, Finding, Quantity
from slidemeter.assays.subject import Assessment, Details
from slidemeter.results.notes import Note
from slidemeter.results.objects import outline_schema

CLASSES = ("Ki-67⁺", "Ki-67⁻", 'not "tumour"')


class Ki67Details(Details, frozen=True):
    class_counts: dict[str, int] | None = None


def assess(objects, subject):
    nuclei = objects.columns(["class", "area_um2"])
    classes = nuclei["class"][nuclei["area_um2"] >= subject.options.get("least_area", 0)]
    counts = [int((classes == name).sum()) for name in CLASSES]
    count = sum(counts if subject.options["index_of"] == "all" else counts[:2])
    return Assessment(
        scores={"count": count, "index_percent": 100 * counts[0] / count if count else None},
        reason=None if count else subject.why_none("no nucleus was found"),
        details=Ki67Details(dict(zip(CLASSES, counts, strict=True))),
        notes=[Note("not_a_hotspot", "The index is not that of a hotspot.")],
    )


def further_findings(record):
    for name, count in Ki67Details.of(record).class_counts.items():
        yield Quantity("count", "Nuclei", 0).finding(count, of_class=name)
    grade = "high" if record.scores["index_percent"] >= 30 else "low"
    yield Finding("proliferation", "Proliferation", grade, role="call", caveat="a made-up rule")


def style_of(objects, subject):
    classes = objects.columns(["class"])["class"]
    return np.select([classes == name for name in CLASSES], range(len(CLASSES)))


ASSAY = Assay(
    name="ki67",
    title="Ki-67 index",
    folder=Path(__file__).parent,
    method="Stained nuclei over all nuclei.",
    stain="Ki-67",
    models=(Path(__file__).with_name("model"),),
    objects=ObjectKind(
        schema=outline_schema(),
        styles=(
            Style("positive", CLASSES[0], "#d00000"),
            Style("negative", CLASSES[1], "#0040d0"),
            Style("other", CLASSES[2], "#808080"),
        ),
        style_of=style_of,
        galleries=(Gallery("stained", "Stained", "positive", "class_probability", "{:.0%}"),),
        class_column="class",
        measurements=("area_um2", "class_probability"),
    ),
    assess=assess,
    count_label="Nuclei counted",
    quantities=(Quantity("index_percent", "Ki-67 index (%)", 1, NOT_VALIDATED),),
    headings={
        "all_tissue": "all nuclei",
        "regions": "the marked nuclei",
        "case": "a case's nuclei",
    },
    details=Ki67Details,
    further_findings=further_findings,
)
