"""A stored result under a reviewer's edits, scored again by its own assay."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import structs
from numpy.typing import NDArray

from slidemeter.assays.assay import HIDDEN, UNCOUNTED, Assay
from slidemeter.assays.assembly import assemble
from slidemeter.assays.subject import Subject
from slidemeter.learning.cells import refit
from slidemeter.results.notes import OF_INPUT, Note
from slidemeter.results.objects import BATCH_ROWS, Columns, ObjectWriter, rows_of_crop
from slidemeter.results.record import NOT_EVALUABLE, Record, plain
from slidemeter.review.areas import AreaLeft
from slidemeter.review.changes import EXCLUDE, INCLUDE, PAINT, read_change
from slidemeter.review.edits import Edits
from slidemeter.review.ledger import Ledger
from slidemeter.review.objects import NO_ROW, ObjectTable
from slidemeter.review.own_values import with_own_values
from slidemeter.review.stored import StoredResult

REJECTED = "rejected"
COMMENT = "comment"


@dataclass(frozen=True)
class EditedObjects:
    """The `kept` rows of the objects, with the columns that a reviewer has changed."""

    table: ObjectTable
    changed: Columns
    kept: NDArray[Any] | slice

    @property
    def names(self) -> Sequence[str]:
        return self.table.names

    def columns(self, names: Sequence[str]) -> Columns:
        columns = self.table.columns(names) | self.changed
        return {name: columns[name][self.kept] for name in names}


class Revised:
    """A result under edits. What the edits leave unchanged is taken from the `earlier` one."""

    table: ObjectTable
    area: AreaLeft
    holds: NDArray[np.bool_]
    all_objects: EditedObjects
    _refitted: Columns

    def __init__(self, stored: StoredResult, edits: Edits, earlier: "Revised | None") -> None:
        def same_in(*names: str) -> "Revised | None":
            is_same = earlier and all(getattr(earlier.edits, n) is getattr(edits, n) for n in names)
            return earlier if is_same else None

        self.stored, self.edits = stored, edits
        same, table = same_in("objects"), earlier.table if earlier else None
        self.table = same.table if same else ObjectTable(stored, edits.objects, table)
        same = same_in("areas")
        self.area = same.area if same else AreaLeft(stored, edits)
        same = same_in("objects", "areas")
        self.holds = same.holds if same else self.area.holds(self.table)
        same = same_in("refit")
        self._refitted = same._refitted if same else self._refit()
        same = same_in("objects", "grades", "classes", "refit")
        self.all_objects = (
            same.all_objects if same else EditedObjects(self.table, self._changed(), slice(None))
        )
        same = same_in("objects", "grades", "classes", "refit", "areas")
        self._styles: NDArray[Any] | None = same._styles if same else None
        self.rejected = self._with(np.zeros(len(self.table), bool), edits.rejected)

    @property
    def subject(self) -> Subject:
        return self.area.subject

    @property
    def counted(self) -> EditedObjects:
        """The objects that the assay is given."""
        return replace(self.all_objects, kept=self.holds & ~self.rejected)

    def record(self, is_signed: bool) -> Record:
        stored, original = self.stored, self.stored.record
        record = assemble(
            stored.assay,
            self.counted,
            replace(self.subject, is_signed=is_signed),
            name=original.slide.name,
            provenance=original.provenance,
            input_notes=[note for note in original.notes if note.code.startswith(OF_INPUT)],
            oversized_count=original.quality.oversized_count,
        )
        record = structs.replace(
            record, notes=[*record.notes, *self._notes()], timing=original.timing
        )
        return with_own_values(record, stored.assay, self.edits.own_values)

    @property
    def styles(self) -> NDArray[Any]:
        """Each object's place in the assay's legend, or `HIDDEN`, whether it is rejected or not."""
        if self._styles is None:
            styles = np.full(len(self.table), HIDDEN, np.int16)
            if kind := self.stored.assay.objects:
                styles[:] = kind.style_of(self.all_objects, self.subject)
                styles[~self.holds & (styles != HIDDEN)] = UNCOUNTED
            self._styles = styles
        return self._styles

    def style_keys(self, rows: NDArray[np.intp]) -> NDArray[np.str_]:
        """The key of the style in which each of these objects is drawn."""
        kind = self.stored.assay.objects
        keys = np.array([style.key for style in kind.legend] if kind else [], str)
        return np.where(self.rejected[rows], REJECTED, keys[self.styles[rows]])

    def write_objects(self, path: Path) -> None:
        """Write the objects that count as an `objects.parquet`, numbered from 1."""
        with self.stored.opened() as objects:
            schema = objects.schema
        names = [name for name in schema.names if name not in ("id", "shape")]
        counts, crops = self.holds & ~self.rejected, self.table.columns(["crop"])
        with ObjectWriter(path, schema) as writer:
            for crop in range(len(self.stored.images)):
                own = rows_of_crop(crops, crop)
                kept = own.start + np.flatnonzero(counts[own])
                for start in range(0, len(kept), BATCH_ROWS):
                    rows = kept[start : start + BATCH_ROWS]
                    shapes = self.table.shapes(rows) if "shape" in schema.names else None
                    writer.add(replace(self.all_objects, kept=rows).columns(names), shapes, crop)

    def _with(self, column: NDArray[Any], values: Mapping[int, Any]) -> NDArray[Any]:
        """A copy of a column, with these values for the objects that exist."""
        column, rows = column.copy(), self.table.rows_of(values)
        column[rows[rows != NO_ROW]] = np.array([*values.values()], column.dtype)[rows != NO_ROW]
        return column

    def _refit(self) -> Columns:
        """The stored objects' classes, by a classifier that is fitted to the reviewers'."""
        if (given := self.edits.refit.get(0)) is None:
            return {}
        own = {id - 1: name for id, name in given.items() if id <= self.stored.count}
        return refit(self.stored, np.array([*own], np.intp), [*own.values()])

    def _changed(self) -> Columns:
        table, edits, changed = self.table, self.edits, {}
        for name, refitted in self._refitted.items():
            changed[name] = table.columns([name])[name].copy()
            changed[name][table.ids <= self.stored.count] = refitted
        added = {id: grade for id, grade in edits.grades.items() if id > self.stored.count}
        for name, values in (
            ("grade", edits.grades),
            ("grade_continuous", added),
            ("class", edits.classes),
            ("class_probability", dict.fromkeys(edits.classes, 1.0)),
        ):
            if values and name in table.names:
                changed[name] = self._with((table.columns([name]) | changed)[name], values)
        return changed

    def _differing(self, name: str, given: Mapping[int, Any]) -> int:
        """How many of the model's objects a reviewer has given another value."""
        if not (own := {id - 1: value for id, value in given.items() if id <= self.stored.count}):
            return 0
        return int(np.count_nonzero(self.stored.columns([name])[name][[*own]] != [*own.values()]))

    def _notes(self) -> Iterator[Note]:
        edits, added = self.edits, len(self.table) - self.stored.count
        kinds = [each.kind for each in edits.areas.values()]
        counts = {
            "objects rejected": int(np.count_nonzero(self.rejected)),
            "objects added": added,
            "outlines redrawn": len(edits.objects) - added,
            "grades changed": self._differing("grade", edits.grades),
            "classes changed": self._differing("class", edits.classes),
            "areas included": kinds.count(INCLUDE),
            "areas excluded": kinds.count(EXCLUDE),
            "areas painted": kinds.count(PAINT),
        }
        if done := ", ".join(f"{name}: {count:,}" for name, count in counts.items() if count):
            yield Note("changed_in_review", f"Changed in review ({done}).")
        if labels := edits.refit.get(0):
            text = f"The cell classifier was refitted to {len(labels):,} cells of this slide."
            yield Note("classifier_refitted", text)
        if INCLUDE in kinds and self.stored.subject.regions:
            text = "The included areas replace the submitted regions, and are cut to them."
            yield Note("regions_replaced", text)
        for _, comment in sorted(edits.comments.items()):
            yield Note(COMMENT, f"Comment by {comment.reviewer}: {comment.text}")


def revised_after(stored: StoredResult, changes: Iterable[object]) -> Revised:
    """The objects and areas after some stored changes. It does not know who made them."""
    ledger = Ledger(stored, ((read_change(each), "") for each in changes))
    return Revised(stored, ledger.edits(), None)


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
        own_values=[],
        notes=[note for note in record.notes if note.code == COMMENT],
    )
