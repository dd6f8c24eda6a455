import json

import numpy as np
import pytest

from slidemeter.mitoses import count_in, fullest_field
from support.inputs import rectangle, run, write_features

# At 0.5 µm/px a field is 3555.3 x 2666.5 px.
MARKS = "x,y\n100,100\n3550,2660\n3560,100\n100,2670\n900,900\n900,900\n2000,50\n2000,2000\n"


@pytest.fixture
def counted(capsys):
    def count(path, *options):
        assert run("measure", "--mitoses", path, "--mpp", 0.5, "--json", *options) == 0
        return json.loads(capsys.readouterr().out)

    return count


@pytest.mark.parametrize("seed", range(10))
def test_the_fullest_field_matches_a_search_of_every_place(seed):
    points = np.random.default_rng(seed).integers(30, size=(40, 2)).astype(float)
    most = max(
        sum(left <= x < left + 8 and top <= y < top + 6 for x, y in points.tolist())
        for left in range(30)
        for top in range(30)
    )
    assert count_in(points, fullest_field(points, (8, 6)), (8, 6)) == most


def test_a_given_field_and_a_computed_one(tmp_path, counted):
    (path := tmp_path / "marks.csv").write_text(MARKS)
    given, computed = counted(path, "--field", "0,0"), counted(path)
    assert (given["mitotic_count"], given["group"], given["field"]["source"]) == (
        5,
        "0 to 5",
        "given",
    )
    assert (computed["mitotic_count"], computed["group"]) == (7, "6 and more")
    assert counted(path, "--field", "10,0")["group"] == "6 and more"
    assert computed["field"]["source"] == "computed"
    assert computed["field"]["area_mm2"] == pytest.approx(2.37)


def test_a_field_drawn_among_the_marks_is_no_figure(tmp_path, counted, capsys):
    figures = rectangle(10, 10, 30, 30), rectangle(4000, 10, 4020, 30)
    found = counted(write_features(tmp_path / "a.geojson", rectangle(0, 0, 3555, 2666), *figures))
    assert (found["mitotic_count"], found["marked_count"], found["field"]["source"]) == (
        1,
        2,
        "given",
    )
    square = write_features(tmp_path / "b.geojson", rectangle(0, 0, 3079, 3079), *figures)
    assert run("measure", "--mitoses", square, "--mpp", 0.5) == 1
    assert "3555 x 2666 px" in capsys.readouterr().err


def test_classes_and_scale_are_never_guessed(tmp_path, counted, capsys):
    (path := tmp_path / "marks.csv").write_text("x,y,class\n1,1,Mitosis\n5,5,look-alike\n")
    assert run("measure", "--mitoses", path, "--mpp", 0.5) == 2
    assert run("measure", "--mitoses", path, "--classes", "mitosis") == 1
    of_classes, of_scale = capsys.readouterr().err.splitlines()
    assert "--classes" in of_classes
    assert "--mpp" in of_scale
    assert counted(path, "--classes", "mitosis")["mitotic_count"] == 1


def test_no_figure_is_a_count_of_zero(tmp_path, counted):
    (path := tmp_path / "marks.csv").write_text("x,y\n")
    assert counted(path)["mitotic_count"] == 0
