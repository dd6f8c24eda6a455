"""Readers' scores of cases, and the pairs that they form."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import NamedTuple

import numpy as np

from slidemeter.errors import InputError, UsageError
from slidemeter.study.inputs.codes import ANY, Range
from slidemeter.study.inputs.table import name_key
from slidemeter.study.values import Flags, Floats, Indices, listed

SCALES: dict[str, Callable[[Floats], Floats]] = {
    "linear": np.asarray,
    "sqrt": np.sqrt,
    "log": np.log,
    "log1p": np.log1p,
}


class Pairs(NamedTuple):
    """Every two readings of one case, once. `first` and `second` are readers."""

    case: Indices
    first: Indices
    second: Indices

    def where(self, chosen: Flags) -> "Pairs":
        return Pairs(self.case[chosen], self.first[chosen], self.second[chosen])

    def of(self, scores: Floats) -> tuple[Floats, Floats]:
        return scores[self.case, self.first], scores[self.case, self.second]


def pairs_in(present: Flags) -> Pairs:
    counts, parts = present.sum(axis=1), [np.empty((3, 0), np.intp)]
    for count in np.unique(counts[counts > 1]):
        cases = np.flatnonzero(counts == count)
        readers = np.nonzero(present[cases])[1].reshape(-1, count)
        first, second = np.array(list(combinations(range(count), 2))).T
        case = np.repeat(cases, len(first))
        parts.append(np.stack([case, readers[:, first].ravel(), readers[:, second].ravel()]))
    return Pairs(*np.concatenate(parts, axis=1))


@dataclass(frozen=True)
class Readings:
    """Several readers' scores of the same cases, as `read_readings` gives them.

    `scores` and `seen` have a row for each of `cases` and a column for each of `readers`. A case
    that is seen and not scored is not evaluable. `slide_of` indexes `slides`. With `categories`, a
    score is an index into them. `notes` go into the study's own. `score` is the score's name, and
    `range` its lowest and highest value. Unless the table `has_slides`, each case stands for one,
    and `sign_of_regions` says what speaks against that.
    """

    cases: list[str]
    readers: list[str]
    scores: Floats
    seen: Flags
    slides: list[str]
    slide_of: Indices
    categories: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    score: str | None = None
    range: Range = ANY
    has_slides: bool = True
    sign_of_regions: str | None = None

    @classmethod
    def of(cls, scores: Floats, slide_of: Indices | None = None) -> "Readings":
        """Readings from an array of `scores`, NaN where unread; `slide_of` numbers the slides."""
        scores = np.asarray(scores, float)
        slide_of = np.arange(len(scores)) if slide_of is None else slide_of
        cases, readers, slides = (
            [str(n + 1) for n in range(count)] for count in (*scores.shape, slide_of.max() + 1)
        )
        return cls(cases, readers, scores, np.isfinite(scores), slides, slide_of)

    def reader(self, name: str) -> int:
        """A reader's column, by their whole `name` or one part of a name that was joined."""
        key, keys = name_key(name), [*map(name_key, self.readers)]
        found = [i for i, each in enumerate(keys) if each == key]
        found = found or [i for i, each in enumerate(keys) if key in each.split("/")]
        if len(found) != 1:
            among = listed([self.readers[i] for i in found] or self.readers, 12)
            raise UsageError(f"{len(found) or 'no'} readers go by '{name}'; choose among {among}")
        return found[0]

    def only(self, columns: Sequence[int]) -> "Readings":
        """The readings of the readers in these `columns`."""
        kept = sorted({*columns})
        readers = [self.readers[column] for column in kept]
        return replace(self, readers=readers, scores=self.scores[:, kept], seen=self.seen[:, kept])

    def without(self, column: int) -> "Readings":
        """The readings of all but the reader in this `column`."""
        return self.only([each for each in range(len(self.readers)) if each != column])

    def laid_out_as(self, other: "Readings") -> Floats:
        """These scores, in the rows and columns of the `other` readings."""
        rows, columns = indices_of(other.cases, self.cases), indices_of(other.readers, self.readers)
        padded = np.pad(self.scores, (0, 1), constant_values=np.nan)
        return padded[np.ix_(rows, columns)]

    def slide_means(self) -> "Readings":
        """Each reader's mean over the cases that they scored on each slide."""
        totals, counts, seen = np.zeros((3, len(self.slides), len(self.readers)))
        np.add.at(totals, self.slide_of, np.nan_to_num(self.scores))
        np.add.at(counts, self.slide_of, np.isfinite(self.scores))
        np.add.at(seen, self.slide_of, self.seen)
        means = totals / np.where(counts > 0, counts, np.nan)
        slide_of = np.arange(len(self.slides))
        scored = np.bincount(self.slide_of, np.isfinite(self.scores).any(axis=1), len(self.slides))
        notes = self.notes
        if uneven := ((counts > 0) & (counts < scored[:, None])).any(axis=1).sum():
            notes += (
                f"Warning: on {uneven} of {len(self.slides)} slides, the means are not all of the "
                "same cases, so part of their difference is the tissue's.",
            )
        return replace(
            self, cases=self.slides, scores=means, seen=seen > 0, slide_of=slide_of, notes=notes
        )

    def unit_notes(self, bins: Sequence[float], cutoff: float | None) -> list[str]:
        """A warning of scores that look like fractions beside the rest, `bins` or `cutoff`."""
        scores = np.nan_to_num(self.scores)
        is_fraction = ((scores >= 0) & (scores <= 1)).all(axis=0) & (scores % 1 > 0).any(axis=0)
        cases = np.isfinite(self.scores[:, is_fraction]).any(axis=1)
        if not cases.any() or (scores[cases].max() <= 10 and max([*bins, cutoff or 0]) <= 1):
            return []
        names = listed([self.readers[column] for column in np.flatnonzero(is_fraction)])
        return [
            f"Warning: every score of {names} lies from 0 to 1. Are they in the unit of the other "
            "scores, bins and cut-off? A spreadsheet holds 15% as 0.15."
        ]

    def on_scale(self, scale: str) -> Floats:
        """The scores on a `scale`: linear, sqrt, log or log1p."""
        if scale not in SCALES:
            raise UsageError(f"--scale must be one of {', '.join(SCALES)}")
        with np.errstate(all="ignore"):
            scaled = SCALES[scale](self.scores)
        if len(undefined := np.argwhere(np.isfinite(self.scores) & ~np.isfinite(scaled))):
            case, reader = undefined[0]
            score = self.scores[case, reader]
            raise InputError(
                f"{self.readers[reader]} gave {self.cases[case]} the score {score:g}, which has no "
                f"{scale}" + ("; try --scale log1p" if score == 0 else "")
            )
        return scaled


def indices_of(names: Sequence[str], among: Sequence[str]) -> Indices:
    """Each name's index `among` others, or -1."""
    known = {name_key(name): place for place, name in enumerate(among)}
    return np.array([known.get(name_key(name), -1) for name in names], np.intp)
