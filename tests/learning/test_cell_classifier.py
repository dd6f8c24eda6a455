"""Teaching a classifier that mast cells, which the model takes for lymphocytes, are the tumour."""

import json
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from scipy.stats import binomtest, multivariate_normal

import slidemeter
from slidemeter.learning import cells
from slidemeter.results.objects import StoredObjects
from slidemeter.review.rescoring import revised_after
from slidemeter.review.stored import StoredResult
from support.classed_nuclei import write_model, write_points, write_slide
from support.comparing import without
from support.inputs import rectangle, run, write_features

NAMES = {"mast": "Mast cell", "lymphocyte": "Immune cells", "stromal": "Stroma"}
MAST = "--tumour", "mast cell"


class Lab:
    """Three scored slides. The first two have some labels, which have taught `classifier`."""

    def __init__(self, folder):
        self.folder, self.model, self.nuclei = folder, write_model(folder / "model"), {}
        (folder / "labels").mkdir()
        self.roi = write_features(folder / "roi.json", rectangle(0, 0, 5000, 5000))
        for seed, name in enumerate("abc"):
            path = folder / f"{name}.tif"
            self.nuclei[name] = write_slide(path, seed, mast=110, lymphocyte=40, stromal=19)
            self.score(name, out=folder / "results")
        for name in "ab":
            some = self.nuclei[name].groupby("kind").head(10)
            write_points(folder / f"labels/{name}.geojson", some, NAMES)
        self.classifier = folder / "cells.json"
        assert self.learn("", folder / "labels", self.classifier, *MAST) == 0

    def score(self, name, **options):
        usual = {"model": self.model, "quality": False, "roi": self.roi, "cutoffs": "canine-mct"}
        return slidemeter.score(self.folder / f"{name}.tif", **usual | options)

    def learn(self, name, labels, out, *options):
        result = self.folder / "results" / name
        return run("learn", "cells", result, "--labels", labels, "--out", out, *options)


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    return Lab(tmp_path_factory.mktemp("lab"))


def classes_of(result):
    return list(result.objects.sort_values(["y", "x"])["class"])


def test_what_is_taught_holds_on_another_slide(lab):
    assert lab.score("c").status == "not_evaluable"
    result, true = lab.score("c", cell_classifier=lab.classifier), lab.nuclei["c"]
    spelt = {"mast": "tumour", "lymphocyte": "immune cells", "stromal": "stromal"}
    assert classes_of(result) == list(true.kind.map(spelt))
    assert result.document["class_counts"] == {"tumour": 110, "immune cells": 40, "stromal": 19}
    assert result.scores["area_sd_um2"] == pytest.approx(true.area_um2[true.kind == "mast"].std())
    assert result.document["cutoffs"]["thresholds"][0]["call"] == "below"
    accuracy = json.loads(lab.classifier.read_text())["accuracy"]
    assert (accuracy["held_out"], accuracy["right"]["tumour"]) == ("images", 20)


def test_a_poor_classifier_gives_no_call(lab, tmp_path, capsys):
    """Half of the mast cells are labelled as stromal, so no rule can tell the two apart."""
    some = lab.nuclei["a"].query("kind == 'mast'").head(60).assign(kind=["mast", "stromal"] * 30)
    labels, poor = tmp_path / "a.geojson", tmp_path / "cells.json"
    write_points(labels, some, NAMES)
    assert lab.learn("a", labels, poor, *MAST) == 0
    assert "will give no call" in capsys.readouterr().out
    written = json.loads(lab.classifier.read_text())
    poor.write_text(json.dumps(written | {"accuracy": json.loads(poor.read_text())["accuracy"]}))
    cutoffs = lab.score("c", cell_classifier=poor).document["cutoffs"]
    assert "of 30 tumour nuclei" in cutoffs["no_call_reason"]
    assert cutoffs["thresholds"][0]["call"] is None


@pytest.mark.parametrize("is_case", [False, True])
def test_a_stored_result_is_classed_as_a_new_run_would(lab, tmp_path, is_case):
    def scored(out, **options):
        if not is_case:
            return lab.score("c", out=out, **options)
        crops = [lab.folder / "a.tif", tmp_path / "absent.tif", lab.folder / "c.tif"]
        return slidemeter.score(crops, case="dog", model=lab.model, out=out, **options)

    first, anew = scored(tmp_path / "1"), scored(tmp_path / "2", cell_classifier=lab.classifier)
    before = (first.folder / "objects.parquet").read_bytes()
    options = "--cell-classifier", lab.classifier, "--image", lab.folder / "c.tif"
    assert run("learn", "apply", first.folder, *options, "--out", tmp_path / "1") == is_case
    assert (first.folder / "objects.parquet").read_bytes() == before
    (folder,) = {path.parent for path in tmp_path.glob("1/*/result.json")} - {first.folder}
    applied = slidemeter.load_result(folder)
    assert without(applied.document, "timing", "provenance") == without(
        anew.document, "timing", "provenance"
    )
    pd.testing.assert_frame_equal(applied.objects, anew.objects, check_exact=True)
    assert "data:image/jpeg" in (folder / "report.html").read_text()
    assert revised_after(StoredResult(folder, {}), []).record(False).scores == anew.scores


def test_sliderunner_labels_name_their_images(lab, tmp_path, capsys):
    with closing(sqlite3.connect(tmp_path / "labels.sqlite")) as database, database:
        database.executescript(
            "CREATE TABLE Slides (uid, filename); CREATE TABLE Classes (uid, name);"
            "CREATE TABLE Annotations (uid, slide, type, agreedClass);"
            "CREATE TABLE Annotations_coordinates (annoId, coordinateX, coordinateY, orderIdx);"
            "INSERT INTO Slides VALUES (1, 'b.tif'), (2, 'other.svs');"
            "INSERT INTO Classes VALUES ('mast', 'tumor cell'), ('lymphocyte', 'lymphocyte');"
        )
        some = lab.nuclei["b"].query("kind != 'stromal'").groupby("kind").head(12)
        for uid, each in enumerate(some.itertuples()):
            slide = 1 if uid > 1 else 2
            database.execute("INSERT INTO Annotations VALUES (?, ?, 1, ?)", (uid, slide, each.kind))
            place = uid, each.x, each.y
            database.execute("INSERT INTO Annotations_coordinates VALUES (?, ?, ?, 1)", place)
    assert lab.learn("", tmp_path / "labels.sqlite", tmp_path / "cells.json") == 0
    printed = capsys.readouterr().out
    assert "with nuclei held out" in printed
    assert "2 on an image with no result" in printed
    assert lab.score("c", cell_classifier=tmp_path / "cells.json").scores["count"] >= 110


def test_outlines_teach_and_a_region_among_them_does_not(lab, tmp_path, capsys):
    outlines = [
        rectangle(e.x - 9, e.y - 9, e.x + 9, e.y + 9, classification={"name": NAMES[e.kind]})
        for e in lab.nuclei["a"].groupby("kind").head(6).itertuples()
    ]
    region = rectangle(0, 0, 672, 672, classification={"name": "Tumor"})
    labels = write_features(tmp_path / "any name.json", *outlines, region)
    assert lab.learn("a", labels, tmp_path / "cells.json", *MAST) == 0
    assert "1 larger than a cell" in capsys.readouterr().out
    assert lab.score("c", cell_classifier=tmp_path / "cells.json").scores["count"] == 110


def test_a_reviews_corrections_teach(lab, tmp_path, capsys):
    original = slidemeter.load_result(lab.folder / "results/a")
    nuclei = original.objects.sort_values(["y", "x"]).assign(kind=lab.nuclei["a"].kind.values)
    ids = nuclei.id[nuclei.kind == "mast"].head(20).tolist()
    change = {"action": "reclass", "ids": ids, "class": "tumour"}
    reviewed = shutil.copytree(original.folder, tmp_path / "reviewed")
    revised = revised_after(StoredResult(original.folder, {}), [change])
    revised.write_objects(reviewed / "objects.parquet")
    assert run("learn", "cells", reviewed, "--out", tmp_path / "cells.json") == 2
    review = {"revision": 1, "reviewer": "a", "time": "", "state": "in_review"}
    (reviewed / "result.json").write_text(json.dumps(original.document | {"review": review}))
    assert run("learn", "cells", reviewed, "--out", tmp_path / "cells.json") == 0
    assert "taken as corrections" in capsys.readouterr().out
    counts = lab.score("c", cell_classifier=tmp_path / "cells.json").document["class_counts"]
    assert counts["tumour"] > 90
    assert (counts["lymphocyte"] >= 40, counts["stromal"]) == (True, 19)

    with StoredObjects(original.folder / "objects.parquet") as objects:
        refitted = cells.refit(objects, np.array(ids) - 1, ["tumour"] * 20)["class"]
        with pytest.raises(slidemeter.UsageError, match="5 corrected nuclei; there are 2"):
            cells.refit(objects, np.arange(2), ["tumour"] * 2)
    table = pd.crosstab(nuclei.kind.values, refitted[nuclei.id - 1])
    assert table.tumour["mast"] > 90
    assert (table.lymphocyte["lymphocyte"], table.stromal["stromal"]) == (40, 19)


@pytest.mark.parametrize(
    ("change", "options", "cause"),
    [
        (lambda some: some, (), "name the tumour's with --tumour"),
        (lambda some: some.groupby("kind").head(4), MAST, "5 nuclei of each"),
        (lambda some: some.assign(x=some.x + 24, y=some.y + 24), MAST, "made on another image"),
    ],
)
def test_labels_that_cannot_teach(lab, tmp_path, capsys, change, options, cause):
    labels = write_points(tmp_path / "a.json", change(lab.nuclei["a"]), NAMES)
    assert lab.learn("a", labels, tmp_path / "cells.json", *options) > 0
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "cells.json").exists()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"format": 2}, "upgrade Slidemeter"),
        ({"offsets": [0]}, "each class needs an offset"),
        ({"weights": [[1]] * 3}, "another model"),
        ({"model_sha256": "0" * 64}, "another model"),
        ({"offsets": [float("nan")] * 3}, "not a file that"),
    ],
)
def test_a_file_that_does_not_fit_is_refused(lab, tmp_path, changes, cause):
    (file := tmp_path / "a.json").write_text(
        json.dumps(json.loads(lab.classifier.read_text()) | changes)
    )
    with pytest.raises(slidemeter.UsageError, match=cause):
        lab.score("c", cell_classifier=file)


def test_probabilities_are_those_of_gaussians_with_one_covariance():
    random, classes = np.random.default_rng(0), np.repeat(["a", "b", "c"], [30, 40, 50])
    means = {name: random.normal(128, 5, 12) for name in "abc"}
    levels = np.array([random.normal(means[name], 15) for name in classes]).astype(np.uint8)
    table = pd.DataFrame(levels.astype(float)).groupby(classes)
    pooled = np.cov((levels - table.transform("mean")).T, bias=True)
    shrunk = 0.9 * pooled + 0.1 * np.eye(12) * pooled.trace() / 12
    logs = [multivariate_normal(mean, shrunk).logpdf(levels) for mean in table.mean().values]
    found = cells.fit(cells.Examples(levels, classes, np.zeros(120))).classed({"embedding": levels})
    assert found["class_probability"] == pytest.approx(softmax(logs, axis=0).max(axis=0), abs=2e-4)
    assert list(found["class"]) == ["abc"[i] for i in np.argmax(logs, axis=0)]


def test_cross_validation_finds_nothing_in_noise():
    random = np.random.default_rng(0)
    levels = random.integers(1, 256, (200, 60), np.uint8)
    accuracy = cells.cross_validate(cells.Examples(levels, np.repeat(["a", "b"], 100), np.r_[:200]))
    assert sum(accuracy.right.values()) < 120
    interval = binomtest(27, 30).proportion_ci(method="wilson")
    assert cells.wilson_percent(27, 30) == pytest.approx(np.multiply(interval, 100), abs=0.01)


def test_exported_nuclei_teach_once_some_are_reclassed_in_qupath(lab, tmp_path):
    folder = lab.score("a", out=tmp_path, export="geojson").folder
    features = json.loads((folder / "objects.geojson").read_text())["features"]
    ids = slidemeter.load_result(folder).objects.sort_values(["y", "x"]).id
    for id, kind in zip(ids, lab.nuclei["a"].kind, strict=True):
        feature = features[id - 1]
        named = feature["properties"]["classification"]
        assert named["name"] == f"Nucleus: {kind.replace('mast', 'lymphocyte')}"
        named["name"] = "Tumor" if kind == "mast" else named["name"]
    labels = write_features(tmp_path / "a.geojson", *features)
    assert lab.learn("a", labels, tmp_path / "cells.json") == 0
    counts = lab.score("c", cell_classifier=tmp_path / "cells.json").document["class_counts"]
    assert counts == {"tumour": 110, "lymphocyte": 40, "stromal": 19}


def test_a_labs_cutoffs_hold_only_for_the_nuclei_that_gave_them(lab, tmp_path):
    taught = {"cell_classifier": shutil.copy(lab.classifier, tmp_path / "renamed.json")}
    models = lab.score("a", cell_classifier=lab.classifier).record.provenance.model_hashes
    (cutoffs := tmp_path / "ours.toml").write_text(
        'source = "us"\nspecies = "dog"\ntumour = "any"\nscore = "area_sd_um2"\n'
        'model = { method = "ours", thresholds = [{ value = 3 }] }\n[derived]\ncases = 9\n'
        f'events = 3\nassay = "morphometry"\nscope = "regions"\nmodels = {json.dumps(models)}\n'
    )
    reasons = [
        lab.score("c", cutoffs=cutoffs, **options).document["cutoffs"]["no_call_reason"]
        for options in (taught, taught | {"nuclei": "all"}, {"nuclei": "all"})
    ]
    assert reasons[0] is None
    assert all("another choice of the cells" in reason for reason in reasons[1:])


def test_a_damaged_result_is_named(lab, tmp_path, capsys):
    folder = shutil.copytree(lab.folder / "results/a", tmp_path / "a")
    (folder / "objects.parquet").write_bytes(b"PAR1")
    assert lab.learn(folder, lab.folder / "labels", tmp_path / "cells.json") == 1
    assert "objects.parquet is damaged" in capsys.readouterr().err
