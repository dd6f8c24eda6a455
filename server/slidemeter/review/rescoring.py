"""A stored result under a reviewer's edits, scored again by its own assay."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from msgspec import structs
from numpy.typing import NDArray

from slidemeter.assays.assay import HIDDEN, UNCOUNTED, Assay
from slidemeter.assays.assembly import assemble
from slidemeter.results.notes import OF_INPUT, Note
from slidemeter.results.objects import Columns
from slidemeter.results.record import NOT_EVALUABLE, Record, plain
from slidemeter.review.areas import AreaLeft
from slidemeter.review.changes import EXCLUDE, INCLUDE, Edits
from slidemeter.review.stored import StoredResult

REJECTED = "rejected"


@dataclass(frozen=True)
class EditedObjects:
    """The `kept` rows of the stored objects, with the columns that a reviewer has changed."""

    stored: StoredResult
    changed: Columns
    kept: NDArray[np.bool_] | slice

    @property
    def names(self) -> Sequence[str]:
        return self.stored.names

    def columns(self, names: Sequence[str]) -> Columns:
        columns = self.stored.columns(names) | self.changed
        return {name: columns[name][self.kept] for name in names}


class Revised:
    """A result under edits. What the edits leave unchanged is taken from the `earlier` one."""

    def __init__(self, stored: StoredResult, edits: Edits, earlier: "Revised | None") -> None:
        self.stored, self.edits = stored, edits
        self.rejected = np.zeros(stored.count, bool)
        self.rejected[np.fromiter(edits.rejected, np.int64) - 1] = True
        changed = {}
        if edits.grades:
            grades = changed["grade"] = stored.columns(["grade"])["grade"].copy()
            grades[np.fromiter(edits.grades, np.int64) - 1] = list(edits.grades.values())
        self.all_objects = EditedObjects(stored, changed, slice(None))
        self._styles: NDArray[Any] | None = None
        if earlier and earlier.edits.areas == edits.areas:
            self.area: AreaLeft = earlier.area
            self._styles = earlier._styles if earlier.edits.grades == edits.grades else None
        else:
            self.area = AreaLeft(stored, edits)

    def record(self, is_signed: bool) -> Record:
        stored, original = self.stored, self.stored.record
        record = assemble(
            stored.assay,
            EditedObjects(stored, self.all_objects.changed, self.area.holds & ~self.rejected),
            replace(self.area.subject, is_signed=is_signed),
            name=original.slide.name,
            provenance=original.provenance,
            input_notes=[note for note in original.notes if note.code.startswith(OF_INPUT)],
            oversized_count=original.quality.oversized_count,
        )
        return structs.replace(
            record, notes=[*record.notes, *self._notes()], timing=original.timing
        )

    @property
    def styles(self) -> NDArray[Any]:
        """Each object's place in the assay's legend, or `HIDDEN`, whether it is rejected or not."""
        if self._styles is None:
            styles = np.full(self.stored.count, HIDDEN, np.int16)
            if kind := self.stored.assay.objects:
                styles[:] = kind.style_of(self.all_objects, self.area.subject)
                styles[~self.area.holds & (styles != HIDDEN)] = UNCOUNTED
            self._styles = styles
        return self._styles

    def style_keys(self, rows: NDArray[np.intp]) -> NDArray[np.str_]:
        """The key of the style in which each of these objects is drawn."""
        kind = self.stored.assay.objects
        keys = np.array([style.key for style in kind.legend] if kind else [], str)
        return np.where(self.rejected[rows], REJECTED, keys[self.styles[rows]])

    def _notes(self) -> Iterator[Note]:
        kinds = [each.kind for each in self.edits.areas.values()]
        changed = self.all_objects.changed
        regraded = [now != self.stored.columns([name])[name] for name, now in changed.items()]
        counts = {
            "objects rejected": len(self.edits.rejected),
            "grades changed": int(np.count_nonzero(regraded)),
            "areas included": kinds.count(INCLUDE),
            "areas excluded": kinds.count(EXCLUDE),
        }
        if done := ", ".join(f"{name}: {count:,}" for name, count in counts.items() if count):
            yield Note("changed_in_review", f"Changed in review ({done}).")
        if INCLUDE in kinds and self.stored.subject.regions:
            text = "The included areas replace the submitted regions, and are cut to them."
            yield Note("regions_replaced", text)


def without_score(record: Record, assay: Assay, reason: str) -> Record:
    """The record of a verdict of no score. No value is left that could be taken for one."""
    return structs.replace(
        record,
        status=NOT_EVALUABLE,
        reason=f"the reviewer gave no score: {reason}",
        scores=dict.fromkeys(record.scores) | {"count": 0},
        regions=[],
        fields=[],
        cutoffs=None,
        details=plain(assay.details()),
        notes=[],
    )
