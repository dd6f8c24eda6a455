"""What an assay is given to score, and what it gives back."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from msgspec import Struct, convert

import slidemeter_kernels as kernels
from slidemeter.annotations.regions import Region
from slidemeter.preparation.coarse_map import ClassMap
from slidemeter.results.cutoffs import AppliedCutoffs, Cutoffs
from slidemeter.results.notes import Note
from slidemeter.results.objects import Objects
from slidemeter.results.record import (
    FAILED,
    NOT_EVALUABLE,
    SCORED,
    ImageRecord,
    Part,
    Record,
    Scope,
    Score,
)

# `slidemeter_kernels.tally`, on whichever device.
Tally = Callable[[Any, Any, int, int], Any]


class Details(Struct, frozen=True):
    """The keys that an assay adds to `result.json`. An assay that adds some subclasses this."""

    @classmethod
    def of(cls, record: Record) -> Self:
        return convert(record.details, cls)


@dataclass(frozen=True, kw_only=True)
class Assessment:
    """An assay's part of a record. `scores` has `count`, and `reason` is why there is no score."""

    scores: Mapping[str, Score]
    reason: str | None = None
    complete: bool = True
    regions: Sequence[Part] = ()
    fields: Sequence[Mapping[str, Score]] = ()
    cutoffs: AppliedCutoffs | None = None
    details: Details | None = None
    notes: Sequence[Note] = ()


@dataclass(frozen=True)
class Subject:
    """What is scored, apart from the objects themselves."""

    scope: Scope
    images: Sequence[ImageRecord]
    regions: Sequence[Region] = ()
    # The name of each crop that could not be read, and the cause.
    failed: Sequence[tuple[str, str]] = ()
    cutoffs: Cutoffs | None = None
    class_maps: Sequence[ClassMap | None] = ()
    # The models' constants, and the assay's options. One that has no value is absent.
    constants: Mapping[str, float] = field(default_factory=dict)
    options: Mapping[str, Any] = field(default_factory=dict)
    # For each crop on which a reviewer has drawn, the area that is left to score.
    areas_left: Mapping[int, Any] = field(default_factory=dict)
    # For each crop on which a reviewer has drawn an Include, all that they included.
    included: Mapping[int, Any] = field(default_factory=dict)
    # Whether this is the revision that a pathologist signs off.
    is_signed: bool = False
    # In review, all the objects as they are stored, for what no edit should change.
    unedited: Objects | None = None
    tally: Tally = kernels.tally

    @property
    def is_case(self) -> bool:
        return self.scope == "case"

    def mapped_images(self) -> list[tuple[int, ImageRecord, ClassMap]]:
        """Each image that has a class map, with its index and that map."""
        pairs = enumerate(zip(self.images, self.class_maps, strict=True))
        return [(crop, image, classes) for crop, (image, classes) in pairs if classes]

    def parts(self, scores: Sequence[Mapping[str, Score]], needed: str, lack: str) -> list[Part]:
        """Each crop of a case, or each marked region, with its scores; then the failed crops.

        A part whose score `needed` is empty is not evaluable, because of `lack`.
        """
        parts = []
        for index, own in enumerate(scores):
            if self.is_case:
                image = self.images[index]
                name, kind, area_mm2, fault = image.name, None, image.analysed_area_mm2, None
            else:
                image, region = self.images[0], self.regions[index]
                name, kind, fault = region.name, region.classification, region.fault
                area_mm2 = region.area.area * image.mpp**2 / 1e6
            reason = None if own[needed] else fault or _why_none([image], lack)
            parts.append(
                Part(name, kind, area_mm2, NOT_EVALUABLE if reason else SCORED, reason, dict(own))
            )
        return parts + [Part(name, None, None, FAILED, cause, {}) for name, cause in self.failed]

    def unsearched(self, parts: Sequence[Part]) -> list[Part]:
        """The parts that a pooled score lacks. One that was searched and is empty is no loss."""
        faults = {image.fault for image in self.images} - {None}
        return [part for part in parts if part.status == FAILED or part.reason in faults]

    def why_none(self, lack: str) -> str:
        """Why there is no score: a fault of the images, or else `lack`."""
        return _why_none(self.images, lack)

    def notes_on(self, lost: Sequence[Part]) -> list[Note]:
        """Notes on the parts that are left out, and on crops that were given twice."""
        ending = ", so the case is incomplete" if self.is_case else ""
        notes = [
            Note("part_left_out", f"'{part.name}' is left out{ending}: {part.reason}.")
            for part in lost
        ]
        if len({image.sha256 for image in self.images}) < len(self.images):
            text = "Some crops are copies of each other, and each copy counts."
            notes.append(Note("repeated_crops", text))
        return notes


def _why_none(images: Sequence[ImageRecord], lack: str) -> str:
    if all(image.fault for image in images):
        return str(images[0].fault)
    if not any(image.analysed_area_mm2 for image in images):
        return "no tissue was found"
    has_artefacts = any(image.has_artefacts for image in images)
    return f"{lack} outside the artefacts" if has_artefacts else lack
