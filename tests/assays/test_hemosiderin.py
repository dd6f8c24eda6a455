import io
import json

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy import optimize, spatial, stats

import slidemeter
from slidemeter.assays.pairing import paired
from slidemeter.assays.registry import ASSAYS
from slidemeter.assays.subject import Subject
from slidemeter.evaluation.cells import figures_on
from slidemeter.evaluation.marked import read_graded_fields
from slidemeter.results.objects import ObjectWriter, StoredObjects
from support.inputs import rectangle, run, write_features, write_tiff


@pytest.fixture(scope="module")
def result(cytospin, tmp_path_factory):
    return slidemeter.score(
        cytospin[0], "hemosiderin", out=tmp_path_factory.mktemp("out"), export="geojson,csv"
    )


def test_drawn_cells_are_found_and_ranked(cytospin, result):
    _, points, grades = cytospin
    ours, theirs = paired(result.objects[["x", "y"]].to_numpy(), points, 5)
    assert len(ours) > 0.9 * max(len(points), len(result.objects))
    assert stats.spearmanr(result.objects.grade_continuous[ours], grades[theirs]).statistic > 0.9


def test_the_score_and_its_interval(result):
    grades, scores = result.objects.grade, result.scores
    assert (grades == np.floor(result.objects.grade_continuous + 0.5)).all()
    assert scores["ths"] == pytest.approx(100 * grades.mean())
    assert scores["grade_counts"] == np.bincount(grades, minlength=5).tolist()
    interval = stats.ttest_1samp(100 * grades, 0).confidence_interval()
    assert (scores["ths_lower_95"], scores["ths_upper_95"]) == pytest.approx(tuple(interval))
    assert sum(field["count"] for field in result.document["fields"]) == len(grades)


@pytest.mark.parametrize(
    ("counts", "call", "borderline", "readers_disagree"),
    [
        ([299], None, None, None),
        ([300], "below 75", False, False),
        ([1000, 3000], "at or above 75", True, True),
        ([1001, 3000], "below 75", True, True),
        ([1420, 2580], "below 75", False, True),
        ([0, 0, 300], "at or above 75", False, False),
    ],
)
def test_the_call(result, tmp_path, counts, call, borderline, readers_disagree):
    grade = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
    ones = np.ones(len(grade))
    columns = dict.fromkeys(("x", "y", "grade_continuous", "confidence"), ones)
    with ObjectWriter(tmp_path / "a", ASSAYS["hemosiderin"].schema) as writer:
        writer.add(columns | {"grade": grade, "on_edge": ones < 0}, None, 0)
    with StoredObjects(tmp_path / "a") as objects:
        subject = Subject("all_tissue", result.record.images, constants={"ths_error": 10})
        scores = ASSAYS["hemosiderin"].assess(objects, subject).scores
    assert (scores["call"], scores["borderline"], scores["readers_disagree"]) == (
        call,
        borderline,
        readers_disagree,
    )


def test_a_case_and_regions_pool_their_cells(cytospin, result, tmp_path):
    case = slidemeter.score(
        [cytospin[0], tmp_path / "lost.tif"], "hemosiderin", case="a", out=tmp_path
    )
    assert case.scores["ths"] == result.scores["ths"]
    assert case.scores["no_call_reason"] == "the case is incomplete"
    roi = write_features(
        tmp_path / "a.json", rectangle(0, 0, 900, 700), rectangle(800, 0, 1000, 700)
    )
    marked = slidemeter.score(cytospin[0], "hemosiderin", roi=roi, out=tmp_path)
    assert marked.scores["ths"] == pytest.approx(
        100 * result.objects.query("x < 1000 and y < 700").grade.mean()
    )
    assert marked.regions[1]["scores"]["count"] == len(
        result.objects.query("800 <= x < 1000 and y < 700")
    )


def test_the_report_and_exports(result):
    page = (result.folder / "report.html").read_text()
    assert (
        page.index("<strong>Grade 4")
        < page.index("<strong>Grade 3")
        < page.index("<strong>Grade 0")
    )
    assert all(
        words in page
        for words in ("conidiophores", "25 points", "19 points", "THS map", "40 and 110")
    )
    pd.testing.assert_frame_equal(
        pd.read_csv(result.folder / "objects.csv"), result.objects, check_dtype=False
    )
    features = json.loads((result.folder / "objects.geojson").read_text())["features"]
    assert np.allclose(
        [f["geometry"]["coordinates"] for f in features], result.objects[["x", "y"]], atol=1e-3
    )


def test_assisted_mode(cytospin, result, tmp_path, capsys):
    chosen = result.objects[:295]
    marks = pd.DataFrame(
        {"x": chosen.x + 3, "y": chosen.y, "grade": np.minimum(chosen.grade + 1, 4)}
    )
    marks = pd.concat([marks, pd.DataFrame({"x": range(10, 15), "y": 1, "grade": 0})])
    marks.to_csv(tmp_path / "a.csv", index=False)
    options = "--assay", "hemosiderin", "--reader", tmp_path / "a.csv", "--out", tmp_path
    assert run("score", cytospin[0], *options) == 0
    assert "Grade-standardised THS" in capsys.readouterr().out
    assisted = slidemeter.load_result(tmp_path / "balf").document["assisted"]
    assert assisted["reader"]["ths"] == pytest.approx(100 * marks.grade.mean())
    assert assisted["standardised"]["ths"] == pytest.approx(100 * chosen.grade.mean())
    assert assisted["standardised"]["call"] is not None
    assert assisted["unmatched_percent"] == pytest.approx(100 * 5 / 300)
    assert assisted["confusion"][1][0] == (chosen.grade == 0).sum()
    marks[1:].to_csv(tmp_path / "a.csv", index=False)
    assisted = slidemeter.score(cytospin[0], "hemosiderin", reader=tmp_path / "a.csv").document[
        "assisted"
    ]
    assert assisted["reader"]["call"] is assisted["standardised"]["call"] is None


def test_its_own_export_is_a_reader_who_agrees(cytospin, result):
    again = slidemeter.score(cytospin[0], "hemosiderin", reader=result.folder / "objects.geojson")
    assert np.array_equal(
        again.document["assisted"]["confusion"], np.diag(result.scores["grade_counts"])
    )


@pytest.mark.parametrize("seed", range(5))
def test_pairing_is_the_best_assignment(seed):
    first, second = np.random.default_rng(seed).uniform(0, 100, (2, 60, 2))
    distances = spatial.distance.cdist(first, second)
    best = distances[optimize.linear_sum_assignment(np.where(distances <= 12.5, distances, 1e6))]
    assert np.sort(distances[paired(first, second, 12.5)]) == pytest.approx(
        np.sort(best[best <= 12.5])
    )


def test_unseen_real_fields(data):
    fields = read_graded_fields(data / "hemosiderin/fields_clean")
    assert figures_on(fields, "hemosiderin")["f1"] >= 0.85
    assert abs(figures_on(fields[:1], "hemosiderin")["ths"] - 135) <= 10


def test_flips_rescaling_and_jpeg_barely_move_the_score(data, tmp_path):
    image = Image.open(data / "hemosiderin/fields_clean/images/slide22_x26525_y21036.png").convert(
        "RGB"
    )
    image.save(compressed := io.BytesIO(), "JPEG", quality=75)
    changed = [image.transpose(way) for way in Image.Transpose] + [Image.open(compressed)]
    changed += [image.resize((side, side), Image.Resampling.LANCZOS) for side in (512, 1024, 2048)]
    first, *others = (
        slidemeter.score(
            write_tiff(tmp_path / "a.tif", np.asarray(each), 0.806 * 635 / each.width),
            "hemosiderin",
        ).scores["ths"]
        for each in (image, *changed)
    )
    assert np.abs(np.array(others) - first).max() < 5


def test_skipping_glass_loses_no_pale_cell(data, tmp_path, monkeypatch):
    """Every labelled grade-0 cell, far from any other, on a wide slide of glass."""
    cells = []
    for field in read_graded_fields(data / "hemosiderin/fields_recovered"):
        rgb = np.pad(field.read_rgb(), ((20, 20), (20, 20), (0, 0)), "edge").astype(float)
        rgb *= 243 / np.percentile(rgb, 90, axis=(0, 1))
        cells += [
            rgb[y : y + 40, x : x + 40] for x, y in field.points[field.values == 0].astype(int)
        ]
    slide = np.full((4000, 4000, 3), 243, np.uint8)
    for n, cell in enumerate(cells):
        slide[50 + 200 * (n // 19) :, 50 + 200 * (n % 19) :][:40, :40] = np.minimum(cell, 255)
    path = write_tiff(tmp_path / "a.tif", slide, 0.818)
    skipping = slidemeter.score(path, "hemosiderin")
    monkeypatch.setattr(
        "slidemeter.preparation.tissue.tissue_cells", lambda rgb, *_: rgb[..., 0] >= 0
    )
    assert skipping.scores["count"] > 200
    assert skipping.document["quality"]["analysed_area_mm2"] < 1
    assert skipping.scores == slidemeter.score(path, "hemosiderin").scores


@pytest.mark.parametrize(
    "lamp",
    [(1, 0.98, 0.93), (1, 0.96, 0.88), (0.9, 0.92, 0.97), (0.85, 0.85, 0.85), (1.04, 1.04, 1.04)],
)
@pytest.mark.parametrize("padding", [0, 40])
def test_the_lamp_and_white_padding_barely_move_the_score(data, tmp_path, lamp, padding):
    path = data / "hemosiderin/fields_clean/images/slide22_x26525_y21036.png"
    rgb = np.minimum(np.asarray(Image.open(path).convert("RGB")) * lamp + 0.5, 255).astype(np.uint8)
    rgb = np.pad(rgb, ((0, padding), (0, padding), (0, 0)), constant_values=255)
    changed = slidemeter.score(write_tiff(tmp_path / "a.tif", rgb, 0.806), "hemosiderin")
    assert changed.scores["ths"] == pytest.approx(
        slidemeter.score(path, "hemosiderin", 0.806).scores["ths"], abs=5
    )


def test_an_empty_field_leaves_a_case_complete(cytospin, result, tmp_path):
    blank = write_tiff(tmp_path / "a.tif", np.full((99, 99, 3), 243, np.uint8), 1.0)
    assert slidemeter.score([cytospin[0], blank], "hemosiderin", case="a").scores == result.scores
