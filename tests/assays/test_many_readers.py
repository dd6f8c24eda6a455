"""One file of several readers' cells on several slides."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import tifffile

import slidemeter
from support.inputs import run, write_tiff

OFFSETS = {"=Ann": 1, "Bo": 0, "Cy": -1}


@pytest.fixture(scope="module")
def folder(cytospin, tmp_path_factory):
    """Two readers mark every second cell, 5 µm off. The third marks all, and grades lower."""
    folder, marks = tmp_path_factory.mktemp("readers"), []
    pixels = tifffile.imread(cytospin[0])
    for name, part in {"a": pixels[:600], "b": pixels[600:], "unread": pixels[:500]}.items():
        cells = slidemeter.score(
            write_tiff(folder / f"in/{name}.tif", part, 1), "hemosiderin"
        ).objects
        for reader, offset in OFFSETS.items() if name != "unread" else ():
            own = cells.query("10 < x < 1280 and 10 < y < 580")[:: 1 if reader == "Cy" else 2]
            shift = 5 * (reader != "Cy")
            marked = {"x": own.x + 0.6 * shift, "y": own.y + 0.8 * shift, "id": own.id}
            grades = {"grade": np.clip(own.grade + offset, 0, 4), "by_model": own.grade}
            image = name if reader == "Bo" else f"{name}.tif"
            marks.append(pd.DataFrame({"reader": reader, "image": image, **marked, **grades}))
    pd.concat(marks).to_csv(folder / "points.csv", index=False)
    return folder


def score(folder, *options):
    given = "--assay", "hemosiderin", "--reader", folder / "points.csv", "--out", folder / "out"
    return run("score", folder / "in", *given, *options)


def test_each_readers_scores_and_matches(folder, caplog, capsys):
    assert score(folder, "--reference-reader", "cy") == 0
    assert "does not name these slides" in caplog.text
    marks = pd.read_csv(folder / "points.csv")
    marks["by_cy"], marks["image"] = np.clip(marks.by_model - 1, 0, 4), marks.image.str[0]
    expected = 100 * marks.groupby(["image", "reader"])[["grade", "by_model", "by_cy"]].mean()
    readers = pd.read_csv(folder / "out/readers.csv")
    found = readers[["ths", "standardised_ths", "reference_standardised_ths"]]
    assert found.to_numpy() == pytest.approx(expected.to_numpy())
    assert readers.reader.tolist() == ["'=Ann", "Bo", "Cy"] * 2
    assert readers.query("reader == 'Bo'").same_grade_percent.tolist() == [100, 100]

    matches, own = pd.read_csv(folder / "out/a/matches.csv"), marks.query("image == 'a'")
    assert matches.model_id.tolist() == own.id.tolist()
    assert matches.reference_grade.tolist() == own.by_cy.tolist()
    assert matches.model_distance_um.to_numpy() == pytest.approx(5 * (own.reader != "Cy"))
    assert "The readers against the model" in (folder / "out/a/report.html").read_text()

    capsys.readouterr()
    columns = "--case", "input", "--reader", "reader", "--score", "standardised_ths"
    assert run("study", "agreement", folder / "out/readers.csv", *columns, "--json") == 0
    assert "=Ann" in json.dumps(json.loads(capsys.readouterr().out))


def test_a_reference_who_is_no_reader(folder, capsys):
    assert score(folder, "--reference-reader", "Di") == 2
    assert "Di is not in --reader, which has =Ann, Bo, Cy" in capsys.readouterr().err


def test_points_that_may_be_another_slides_are_refused(folder, tmp_path, capsys):
    copy = shutil.copytree(folder, tmp_path / "copy")
    shutil.copy(copy / "in/unread.tif", copy / "in/a.tiff")
    assert score(copy) == 2
    assert "may also be" in capsys.readouterr().err
    pd.read_csv(copy / "points.csv").drop(columns="image").to_csv(copy / "points.csv")
    assert score(copy) == 2
    assert "belongs to one slide" in capsys.readouterr().err
