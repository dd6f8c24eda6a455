from pathlib import Path

import numpy as np
import pytest

from slidemeter.errors import UsageError
from slidemeter.learning.slide_labels import folds_of, labelled_slides
from slidemeter.sheets import SlideRow


def rows_of(*cells, cases=None):
    return [
        SlideRow(Path(f"{i}.tif"), (cases or "abcdefgh")[i], columns={"Grade": cell}, line=i + 2)
        for i, cell in enumerate(cells)
    ]


def test_labels_and_patients_are_read_forgivingly():
    rows = rows_of("Yes", "NA", "0", "TRUE", "", cases=["P 1", "x", "p  1", "P 2", None])
    slides = labelled_slides(rows, "grade", [], None)
    assert [row.line for row in slides.rows] == [2, 4, 5]
    assert (slides.is_positive.tolist(), slides.patients.tolist()) == ([1, 0, 1], [0, 0, 1])
    assert slides.classes == ("not grade", "grade")
    slides = labelled_slides(
        rows_of("I", "II", "iii", cases="aaa"), "grade", ["II", "III"], "slide"
    )
    assert (slides.is_positive.tolist(), slides.patients.tolist()) == ([0, 1, 1], [0, 1, 2])
    assert slides.classes[1] == "grade II or III"


@pytest.mark.parametrize(
    ("rows", "call", "cause"),
    [
        (rows_of("1", "2"), ("grade", [], None), "say with --positive"),
        (rows_of("1", "2"), ("grade", ["3"], None), "no slide's grade is '3'"),
        (rows_of("1", "0"), ("stage", [], None), "no column 'stage'; its further ones are Grade"),
        (rows_of("1", "0"), ("grade", [], "dog"), "--patient: the sheet has no column 'dog'"),
        (
            rows_of("1", "0", cases=["a", None]),
            ("grade", [], None),
            "no patient is named on line 3",
        ),
        (rows_of(*"11111000"), ("grade", [], None), r"3 patient\(s\) .* of 'not grade'"),
        (rows_of("", ""), ("grade", [], None), r"0 patient\(s\)"),
    ],
)
def test_an_unusable_sheet_is_named(rows, call, cause):
    with pytest.raises(UsageError, match=cause):
        labelled_slides(rows, *call).require_enough(5)


@pytest.mark.parametrize("seed", range(20))
def test_a_patient_lies_in_one_fold_and_each_fold_has_both_classes(seed):
    random = np.random.default_rng(seed)
    patients = np.repeat(np.arange(30), random.integers(1, 9, 30))
    is_positive = patients < random.integers(5, 26)
    folds = folds_of(is_positive, patients, 5, seed)
    assert len({*zip(patients, folds, strict=True)}) == 30
    assert len({*zip(is_positive, folds, strict=True)}) == 10


@pytest.mark.parametrize("heading", ["Patient No.", "patient_id", "Subject"])
def test_a_patient_is_not_split_by_a_heading_or_a_spelling(heading):
    rows = [
        SlideRow(Path(f"{i}.tif"), f"case {i}", columns={"grade": "1", heading: name}, line=i + 2)
        for i, name in enumerate(["P-1", "P1", "p 1", "P1-11", "P11-1"])
    ]
    slides = labelled_slides(rows, "grade", [], None)
    assert (slides.patient_column, slides.patients.tolist()) == (heading, [0, 0, 0, 1, 2])
    assert len({*labelled_slides(rows, "grade", [], "Case").patients}) == 5
