"""Putting a record together. The pipeline and review both come here, so they cannot differ."""

from collections.abc import Sequence

from slidemeter.assays.assay import Assay
from slidemeter.assays.subject import Subject
from slidemeter.preparation.artefacts import lost_percent
from slidemeter.results.notes import Note
from slidemeter.results.objects import Objects
from slidemeter.results.record import (
    NOT_EVALUABLE,
    SCORED,
    CaseRecord,
    ImageRecord,
    Provenance,
    Quality,
    Record,
    plain,
)

NOTED_ARTEFACT_PERCENT = 2


def assemble(
    assay: Assay,
    objects: Objects,
    subject: Subject,
    *,
    name: str,
    provenance: Provenance,
    input_notes: Sequence[Note],
    oversized_count: int,
) -> Record:
    """Score the objects, and give the whole record. `name` is the slide's or the case's."""
    assessed = assay.assess(objects, subject)
    quality = _quality(subject.images, objects, oversized_count)
    notes = [*assessed.notes, *dict.fromkeys(input_notes)]
    if (lost := quality.artefact_percent or 0) >= NOTED_ARTEFACT_PERCENT and not assessed.reason:
        text = f"Artefacts cover {lost:.0f}% of the tissue, and are left out."
        notes.append(Note("artefacts_left_out", text))
    return Record(
        assay=assay.name,
        slide=_case(name, subject.images) if subject.is_case else subject.images[0],
        status=NOT_EVALUABLE if assessed.reason else SCORED,
        reason=assessed.reason,
        complete=assessed.complete,
        scope=subject.scope,
        scores=dict(assessed.scores),
        regions=list(assessed.regions),
        fields=list(map(dict, assessed.fields)),
        cutoffs=assessed.cutoffs,
        details=plain(assessed.details or assay.details()),
        notes=notes,
        quality=quality,
        provenance=provenance,
    )


def _quality(images: Sequence[ImageRecord], objects: Objects, oversized_count: int) -> Quality:
    clean_mm2 = sum(image.analysed_area_mm2 for image in images)
    inspected = [image.artefact_mm2 for image in images if image.artefact_mm2]
    flaws = {k: sum(each[k] for each in inspected) for k in inspected[0]} if inspected else None
    return Quality(
        analysed_area_mm2=clean_mm2,
        artefact_mm2=flaws,
        artefact_percent=lost_percent(flaws, clean_mm2) if flaws else None,
        on_edge_count=int(objects.columns(["on_edge"])["on_edge"].sum()),
        oversized_count=oversized_count,
    )


def _case(name: str, crops: Sequence[ImageRecord]) -> CaseRecord:
    scales, sources = {crop.mpp for crop in crops}, {crop.mpp_source for crop in crops}
    mpp = scales.pop() if len(scales) == 1 else None
    return CaseRecord(name, mpp, sources.pop() if len(sources) == 1 else None, list(crops))
