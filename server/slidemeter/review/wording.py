"""A revision's line in the history: what changed, and from what."""

from collections.abc import Sequence

import numpy as np

from slidemeter.review import changes
from slidemeter.review.edits import enclosed
from slidemeter.review.rescoring import Revised


def in_words(change: changes.Change, revision: int, before: Revised, after: Revised) -> str:
    def counted(count: int) -> str:
        return f"{count:,} {before.stored.noun}{'' if count == 1 else 's'}"

    match change:
        case changes.Grade(ids, grade):
            return f"Gave {counted(len(ids))} grade {grade}, from {_was(before, 'grade', ids)}"
        case changes.Reclass(ids, name):
            return f"Classed {counted(len(ids))} as {name}, from {_was(before, 'class', ids)}"
        case changes.Refit():
            old, new = (each.all_objects.columns(["class"])["class"] for each in (before, after))
            changed = int(np.count_nonzero(old != new))
            return f"Refitted the cell classifier, which gave {counted(changed)} another class"
        case changes.Reject(ids):
            return f"Rejected {counted(len(ids))}"
        case changes.Restore(ids):
            return f"Restored {counted(len(ids))}"
        case changes.Add(points, _, grade, name):
            kind = before.stored.assay.objects
            added = f"Added {counted(1 if kind and kind.is_outlined else len(points))}"
            return added + (
                f" as {name}" if name else "" if grade is None else f" of grade {grade}"
            )
        case changes.Paint():
            return f"Painted area {revision} as {change.class_name}"
        case changes.Drawing():
            return f"Drew area {revision}, to {change.action}"
        case changes.Redraw(points, int(id), _, crop):
            image = before.stored.images[crop]
            was = before.table.columns(["area_um2"])["area_um2"][before.table.rows_of([id])].item()
            now = enclosed(points, image).area * image.mpp**2
            return f"Redrew {counted(1)}, from {was:.0f} to {now:.0f} µm²"
        case changes.Redraw(_, _, area):
            return f"Redrew area {area}"
        case changes.Erase(area):
            return f"Erased area {area}"
        case changes.Override(key, value, reason):
            finding = before.stored.assay.quantity(key).finding(value)
            if value is None:
                return f"Withdrew the own value of {finding.label}: {reason}"
            return f"Gave {finding.label} the own value {finding.text}: {reason}"
        case changes.Comment(text):
            return f"Commented: {text}"
        case changes.Revert(earlier):
            return f"Went back to revision {earlier}"
        case changes.Undo(earlier):
            return f"Undid revision {earlier + 1}"
        case changes.Reopen(reason):
            return f"Reopened: {reason}"
        case changes.NoScore(reason):
            return f"Signed off with no score: {reason}"
    return "Signed off"


def _was(before: Revised, column: str, ids: Sequence[int]) -> str:
    values = before.all_objects.columns([column])[column][before.table.rows_of(ids)]
    kinds, counts = np.unique(values, return_counts=True)
    if len(kinds) == 1:
        return str(kinds[0])
    return ", ".join(f"{kind} ({count:,})" for kind, count in zip(kinds, counts, strict=True))
