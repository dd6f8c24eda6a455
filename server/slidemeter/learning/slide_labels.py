"""A sheet's slides with their labels and patients, and folds that keep each patient whole."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from slidemeter.errors import UsageError
from slidemeter.sheets import SlideRow, is_missing, key_of
from slidemeter.tables import printable
from slidemeter_client.slide_sheets import folded, misspelt

LEAST_PATIENTS = 5
MOST_LISTED = 8
_YES = {"1", "1.0", "yes", "y", "true", "positive", "pos", "present"}
_NO = {"0", "0.0", "no", "n", "false", "negative", "neg", "absent"}
_PATIENT_KEYS = [
    key_of(f"{who} {what}")
    for who in ("patient", "participant", "subject")
    for what in ("", "id", "no", "nr", "number", "code", "name")
]


@dataclass(frozen=True)
class LabelledSlides:
    """`classes` names the negative and the positive one.

    `patients` numbers each row's, by the sheet's `patient_column`.
    """

    rows: list[SlideRow]
    classes: tuple[str, str]
    is_positive: NDArray[np.bool_]
    patients: NDArray[np.intp]
    patient_column: str

    def among(self, rows: Sequence[SlideRow]) -> Self:
        lines = {row.line for row in rows}
        kept = np.array([row.line in lines for row in self.rows])
        rows = [row for row in self.rows if row.line in lines]
        return replace(
            self, rows=rows, is_positive=self.is_positive[kept], patients=self.patients[kept]
        )

    def require_enough(self, folds: int) -> None:
        least = max(LEAST_PATIENTS, folds)
        for name, has_it in zip(self.classes, (~self.is_positive, self.is_positive), strict=True):
            if (count := len({*self.patients[has_it]})) < least:
                raise UsageError(
                    f"{count} patient(s) have a usable slide of '{name}', and {folds} folds "
                    f"need {least} of each class"
                )


def labelled_slides(
    rows: Sequence[SlideRow], label: str, positive: Sequence[str], patient: str | None
) -> LabelledSlides:
    """The rows that have a label. Without `positive` values, it must be a yes or a no."""
    _require_column(rows[0], "--label", label)
    column = _patient_column(rows[0], patient)
    rows = [row for row in rows if not is_missing(row.cell(label) or "")]
    values = [folded(row.cell(label) or "") for row in rows]
    counts, wanted = Counter(values), {*map(folded, positive)}
    found = ", ".join(f"'{value}' ({n})" for value, n in counts.most_common(MOST_LISTED))
    if absent := wanted - {*counts}:
        raise UsageError(f"--positive: no slide's {label} is '{absent.pop()}'; it has {found}")
    if not wanted and not {*counts} <= _YES | _NO:
        raise UsageError(f"{label} has the values {found}; say with --positive which to predict")
    is_positive = np.array([value in (wanted or _YES) for value in values], bool)
    is_yes = wanted <= _YES and {*counts} <= _YES | _NO
    name = printable(label if is_yes else f"{label} {' or '.join(positive)}")
    patients = np.unique(_patients(rows, column), return_inverse=True)[1]
    return LabelledSlides(rows, (f"not {name}", name), is_positive, patients, column)


def folds_of(
    is_positive: NDArray[np.bool_], patients: NDArray[np.intp], count: int, seed: int
) -> NDArray[np.intp]:
    """Each slide's fold. A patient goes to the fold that most lacks slides of their classes."""
    slides = np.zeros((patients.max() + 1, 2))
    np.add.at(slides, (patients, is_positive.astype(int)), 1)
    shares, filled = slides / slides.sum(axis=0), np.zeros((count, 2))
    order, fold_of = (
        np.random.default_rng(seed).permutation(len(slides)),
        np.zeros(len(slides), np.intp),
    )
    for patient in order[np.argsort(-shares[order].sum(axis=1), kind="stable")]:
        fold_of[patient] = np.lexsort((filled.sum(axis=1), (filled @ shares[patient]).round(12)))[0]
        filled[fold_of[patient]] += shares[patient]
    return np.asarray(fold_of[patients])


def _patient_column(row: SlideRow, given: str | None) -> str:
    """The heading of a further column, or else slide or case."""
    if given is None:
        usual = (name for key in _PATIENT_KEYS for name in row.columns if key_of(name) == key)
        return next(usual, "case")
    if key_of(given) in ("slide", "case"):
        return key_of(given)
    _require_column(row, "--patient", given)
    return given


def _patients(rows: Sequence[SlideRow], column: str) -> list[str]:
    """P-1 and P1 are one. Joining two patients costs little, and splitting one flatters the AUC."""
    if column == "slide":
        return [str(row.line) for row in rows]
    cells = [(row.case if column == "case" else row.cell(column)) or "" for row in rows]
    if lines := [str(row.line) for row, cell in zip(rows, cells, strict=True) if is_missing(cell)]:
        raise UsageError(
            f"no patient is named on line {', '.join(lines[:MOST_LISTED])}: fill in a column named "
            "patient or case, or give --patient slide if each slide is of another patient"
        )
    spelt = misspelt(cells)
    return [folded(spelt.get(cell, cell)) for cell in cells]


def _require_column(row: SlideRow, flag: str, name: str) -> None:
    if row.cell(name) is None:
        others = ", ".join(row.columns) or "none"
        raise UsageError(f"{flag}: the sheet has no column '{name}'; its further ones are {others}")
