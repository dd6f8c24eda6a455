import json
import shutil

import numpy as np
import pytest
from PIL import Image

import slidemeter
from slidemeter.cli import main
from slidemeter.evaluation.judging import Outcome, share_interval
from slidemeter.evaluation.labelled import LabelledImage, read_labelled_folder
from slidemeter.evaluation.matching import Tally, match
from slidemeter.evaluation.truth import nuclei_of
from slidemeter.slides.drawn import draw_cytospin, draw_tissue
from support.inputs import rectangle, write_features
from support.labelled_folders import outlines_of, write_geojson, write_macrophages, write_nuclei


@pytest.fixture
def evaluated(capsys):
    def run(*arguments):
        assert main(["evaluate", *map(str, arguments), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    return run


def test_matching_needs_more_than_half():
    labelled = np.array([[1, 1, 1, 0, 2, 2, 0, 7]])
    assert match(np.array([[4, 4, 0, 0, 5, 0, 0, 0]]), labelled).tally == Tally(1, 2, 3)


def test_scores_are_those_of_score_and_of_measure(evaluated, tmp_path):
    folder = write_nuclei(tmp_path / "set", range(4))
    document = evaluated(folder, "--out", tmp_path / "out")
    ours, true = (
        np.array(
            [run(folder / kind / f"{i}.png", mpp=0.25).scores["area_sd_um2"] for i in range(4)]
        )
        for run, kind in ((slidemeter.score, "images"), (slidemeter.measure, "labels"))
    )
    errors = document["scores"]["area_sd_um2"]
    assert errors["rmse"] == pytest.approx(np.linalg.norm(ours - true) / 2)
    assert errors["median_error_percent"] == pytest.approx(100 * np.median(abs(ours / true - 1)))
    assert errors["correlation"] == pytest.approx(np.corrcoef(ours, true)[0, 1])
    assert document["figures"]["f1"] > 0.9
    assert document["group_count"] == 2
    assert (tmp_path / "out/evaluation.html").read_text().count("<img") == 4


@pytest.mark.parametrize("format", ["geojson", "sliderunner"])
def test_every_format_gives_the_same_nuclei(tmp_path, format):
    image, _ = read_labelled_folder(write_nuclei(tmp_path, range(2), format))
    labels = draw_tissue(384, 384, 0).labels
    matching = match(nuclei_of(image).labels, labels)
    assert (matching.tally.f1, matching.ious.min()) == (1, 1)
    large = np.count_nonzero(np.bincount(labels.ravel())[1:] > 530)
    assert match(nuclei_of(image, ["tumour"]).labels, labels).tally[:2] == (large, large)


def test_only_the_part_within_a_drawn_region_is_judged(evaluated, tmp_path):
    folder = write_nuclei(tmp_path, [0], "geojson")
    rings = [each for each in outlines_of(draw_tissue(384, 384, 0).labels) if each[0][0][0] < 224]
    region = [[0, 0], [224, 0], [224, 384], [0, 384], [0, 0]], "Region"
    write_geojson(folder / "labels/0.geojson", rings)
    assert evaluated(folder)["figures"]["precision"] < 0.7
    write_geojson(folder / "labels/0.geojson", [*rings, region])
    figures = evaluated(folder)["figures"]
    assert figures["labelled_count"] == len(rings)
    assert figures["precision"] > 0.95


def test_graded_cells_in_a_folder_for_each_patient(evaluated, tmp_path):
    options = "--assay", "hemosiderin", "--mpp", 1
    document = evaluated(write_macrophages(tmp_path / "a", 2), *options, "--out", tmp_path / "out")
    assert document["figures"]["f1"] > 0.9
    assert document["figures"]["within_one_grade"] > 0.9
    flipped = evaluated(write_macrophages(tmp_path / "b", 2, lambda grade: 4 - grade), *options)
    assert flipped["figures"]["labelled_ths"] == pytest.approx(
        400 - document["figures"]["labelled_ths"]
    )
    assert flipped["figures"]["exact_grade"] < 0.4


def test_an_index_as_a_spreadsheet_saves_it(tmp_path):
    clean = read_labelled_folder(write_nuclei(tmp_path, range(2)))
    rows = "\ufeffOur set;;\r\n\r\nMPP;Patient;Image\r\n0,25;patient 0;images\\0.png\r\n;;\r\n"
    (tmp_path / "index.csv").write_text(rows + "0,25; Patient 0 ;1.png\r\n")
    assert read_labelled_folder(tmp_path) == clean


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda f: (f / "labels/1.png").unlink(), "1.png: it has no labels"),
        (lambda f: (f / "images/1.png").unlink(), "line 3: there is no image '1.png'"),
        (lambda f: (f / "index.csv").unlink(), "--mpp"),
        (lambda f: Image.new("L", (9, 9)).save(f / "labels/0.png"), "rows and columns are (9, 9)"),
        (lambda f: shutil.copy(f / "labels/0.png", f / "labels/0.tif"), "both 0.png and 0.tif"),
        (
            lambda f: (f / "index.csv").write_text("image,group,mpp\n0.png,,0.25"),
            "patient is missing",
        ),
        (lambda f: (f / "index.csv").write_text("image,mpp\n0.png,1\n0.png,1"), "0.png twice"),
    ],
)
def test_a_faulty_folder_is_refused_with_the_cause(tmp_path, capsys, damage, cause):
    damage(write_nuclei(tmp_path, range(2)))
    assert main(["evaluate", str(tmp_path)]) == 1
    assert cause in capsys.readouterr().err


def test_the_interval_covers_the_truth_though_patients_differ():
    random, hits = np.random.default_rng(0), 0
    for _ in range(150):
        found = random.binomial(20, random.beta(8, 2, 30))
        images = (LabelledImage("", None, None, str(i), 0.25, (1, 1)) for i in range(30))
        outcomes = [
            Outcome(i, {"a": a, "of": 20}, None) for i, a in zip(images, found, strict=True)
        ]
        low, high = share_interval(outcomes, "a", "of")
        hits += low <= 0.8 <= high
    assert 0.89 <= hits / 150 < 1
    alone = [Outcome(outcomes[0].image, {"a": 81, "of": 263}, None)]
    assert share_interval(alone, "a", "of") == pytest.approx([0.2553, 0.3662], abs=1e-4)  # Wilson's


def test_real_marked_cells_read_as_their_own_reader_gives_them(data, evaluated):
    from slidemeter.evaluation.cells import figures_on
    from slidemeter.evaluation.marked import read_graded_fields

    folder = data / "hemosiderin/fields_clean"
    expected = figures_on(read_graded_fields(folder), "hemosiderin")
    assert evaluated(folder, "--assay", "hemosiderin")["figures"] == expected


def test_patients_come_from_their_column_or_else_their_folders(tmp_path):
    write_macrophages(tmp_path, 2)
    for index, expected in [
        ("image,mpp\n0/field.png,1\n1/field.png,1", ["0", "1"]),
        ("image,mpp,group,Patient ID\n0/field.png,1,centre,a\n1/field.png,1,margin,a", ["a", "a"]),
    ]:
        (tmp_path / "index.csv").write_text(index)
        assert [image.group for image in read_labelled_folder(tmp_path)] == expected


@pytest.mark.parametrize(("name", "left"), [("Region", 0), ("Ignore*", 170)])
def test_points_count_only_where_cells_were_marked(evaluated, tmp_path, name, left):
    rgb, points, grades = draw_cytospin(340, 330)
    Image.fromarray(rgb).save(tmp_path / "a.png")
    marks = [
        {"geometry": {"type": "Point", "coordinates": [x, y]}, "properties": {"grade": int(grade)}}
        for (x, y), grade in zip(points, grades, strict=True)
        if x < 170
    ]
    area = rectangle(left, 0, left + 170, 330, classification={"name": name})
    write_features(tmp_path / "a.geojson", *marks, area)
    figures = evaluated(tmp_path, "--assay", "hemosiderin", "--mpp", 1)["figures"]
    assert figures["labelled_count"] == len(marks)
    assert figures["precision"] > 0.9


def test_labels_that_would_silently_become_background_are_refused(tmp_path, capsys):
    folder, labels = write_nuclei(tmp_path, [0], "geojson"), draw_tissue(384, 384, 0).labels
    assert main(["evaluate", str(folder), "--classes", "Tumor,Otter"]) == 2
    assert "'Otter'; they have Other, Tumor" in capsys.readouterr().err
    assert main(["evaluate", str(folder), "--classes", "Tumor+"]) == 2
    necrosis = [[0, 0], [200, 0], [200, 200], [0, 200], [0, 0]], "Necrosis"
    write_geojson(folder / "labels/0.geojson", [*outlines_of(labels), necrosis])
    assert main(["evaluate", str(folder)]) == 1
    assert "lie outside the large" in capsys.readouterr().err
    (folder / "labels/0.geojson").unlink()
    Image.fromarray(labels == 0).save(folder / "labels/0.png")
    assert main(["evaluate", str(folder)]) == 1
    assert "background must be 0" in capsys.readouterr().err
