"""What each revision changed, so that edits can be merged, undone and gone back on."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import fields, replace
from typing import Any, NamedTuple

import shapely

from slidemeter.review import changes
from slidemeter.review.changes import Change
from slidemeter.review.edits import DrawnArea, DrawnObject, Edits, Remark, enclosed
from slidemeter.review.stored import StoredResult

# A field of `Edits`, and a key in it.
Place = tuple[str, Any]


class Entry(NamedTuple):
    """What stands in a place, and the revision that put it there. None is no edit."""

    value: Any = None
    revision: int = 0


# What a change puts where.
Step = dict[Place, Entry]
_UNEDITED = Entry()


class Ledger:
    """A job's edits, revision by revision. No change but a revert reads more than its own places.

    `history` has each change so far, with its reviewer. Not for several threads at once.
    """

    def __init__(self, stored: StoredResult, history: Iterable[tuple[Change, str]]) -> None:
        self._stored, self._last_id = stored, stored.count
        self._entries: dict[str, dict[Any, Entry]] = {each.name: {} for each in fields(Edits)}
        # For each revision: its reviewer, its step, and the step that would take it back.
        self._revisions: list[tuple[str, Step, Step]] = []
        # By reviewer, the edits that are not undone, as an ordered set.
        self._to_undo: dict[str, dict[int, None]] = defaultdict(dict)
        for change, reviewer in history:
            self.add(change, reviewer, self.step(change, reviewer))

    @property
    def latest(self) -> int:
        return len(self._revisions)

    def edits(self) -> Edits:
        return Edits(**{name: self._values(name, {}) for name in self._entries})

    def edits_after(self, step: Step, now: Edits) -> Edits:
        """What would stand after a step. Whatever it does not touch is shared with `now`."""
        return replace(now, **{name: self._values(name, step) for name in {n for n, _ in step}})

    def step(self, change: Change, reviewer: str) -> Step:
        """What a change would do as the next revision."""
        match change:
            case changes.Undo(revision):
                return self._undoing(revision + 1)
            case changes.Revert(revision):
                later = reversed(self._revisions[revision:])
                return {place: entry for _, _, back in later for place, entry in back.items()}
        number = self.latest + 1
        return {place: Entry(value, number) for place, value in self._puts(change, reviewer)}

    def add(self, change: Change, reviewer: str, step: Step) -> None:
        self._revisions.append((reviewer, step, {place: self._at(place) for place in step}))
        for (name, key), entry in step.items():
            self._entries[name][key] = entry
            if name == "objects":
                self._last_id = max(self._last_id, key)
        if isinstance(change, changes.Undo):
            self._to_undo[self._revisions[change.revision][0]].pop(change.revision + 1, None)
        elif step:
            self._to_undo[reviewer][self.latest] = None

    def undoable(self, reviewer: str) -> int:
        """The reviewer's last edit of which something still stands, or 0."""
        return next(filter(self._undoing, reversed(self._to_undo[reviewer])), 0)

    def clash(self, step: Step, base: int) -> int:
        """The last revision after `base` that changed one of the step's places, or 0."""
        since = range(self.latest, base, -1)
        return next((n for n in since if not self._revisions[n - 1][1].keys().isdisjoint(step)), 0)

    def _at(self, place: Place) -> Entry:
        return self._entries[place[0]].get(place[1], _UNEDITED)

    def _values(self, name: str, step: Step) -> dict[Any, Any]:
        entries = self._entries[name] | {key: e for (own, key), e in step.items() if own == name}
        return {key: value for key, (value, _) in entries.items() if value is not None}

    def _undoing(self, revision: int) -> Step:
        """Takes a revision back, except where a later one has replaced it."""
        _, step, back = self._revisions[revision - 1]
        return {p: back[p] for p, entry in step.items() if self._at(p).revision == entry.revision}

    def _puts(self, change: Change, reviewer: str) -> Iterator[tuple[Place, object]]:
        number, images = self.latest + 1, self._stored.images
        match change:
            case changes.Reject(ids):
                yield from ((("rejected", each), True) for each in ids)
            case changes.Restore(ids):
                yield from ((("rejected", each), None) for each in ids)
            case changes.Grade(ids, grade):
                yield from ((("grades", each), grade) for each in ids)
            case changes.Reclass(ids, name):
                yield from ((("classes", each), name) for each in ids)
            case changes.Refit():
                rejected = self._values("rejected", {})
                given = self._values("classes", {}).items()
                yield ("refit", 0), {each: name for each, name in given if each not in rejected}
            case changes.Add():
                yield from self._added(change)
            case changes.Drawing(points, crop):
                area, paint = enclosed(points, images[crop]), getattr(change, "class_name", None)
                yield ("areas", number), DrawnArea(number, change.action, crop, area, paint)
            case changes.Redraw(points, id, None, crop):
                yield ("objects", id), DrawnObject(crop, enclosed(points, images[crop]))
            case changes.Redraw(points, _, area, crop):
                drawn = self._at(("areas", area)).value
                yield ("areas", area), replace(drawn, area=enclosed(points, images[crop]))
            case changes.Erase(area):
                yield ("areas", area), None
            case changes.Override(key, value, why):
                yield ("own_values", key), None if value is None else Remark(reviewer, why, value)
            case changes.Comment(text):
                yield ("comments", number), Remark(reviewer, text)

    def _added(self, change: changes.Add) -> Iterator[tuple[Place, object]]:
        """Added objects take ids after the model's, and none is used twice."""
        kind, image = self._stored.assay.objects, self._stored.images[change.crop]
        is_outlined = kind and kind.is_outlined
        shapes = [enclosed(change.points, image)] if is_outlined else shapely.points(change.points)
        for new_id, geometry in enumerate(shapes, self._last_id + 1):
            yield ("objects", new_id), DrawnObject(change.crop, geometry)
            if change.grade is not None:
                yield ("grades", new_id), change.grade
            if change.class_name is not None:
                yield ("classes", new_id), change.class_name
