"""Scores after a reviewer's edits, against pandas and against scoring with --roi."""

import io
import json

import numpy as np
import pandas as pd
import pytest
import tifffile
from PIL import Image

import slidemeter
from support.inputs import rectangle, write_features, write_tiff
from support.review_api import Reviewed, corners
from support.servers import until

LEFT, RIGHT, HOLE = (100, 100, 1100, 2000), (1300, 300, 2300, 1900), (400, 500, 800, 1200)


def objects_of(job):
    return pd.read_parquet(job.folder / "objects.parquet").set_index("id")


def within(objects, box):
    return objects.x.between(box[0], box[2]) & objects.y.between(box[1], box[3])


def counted(result, nuclei):
    whole = nuclei[~nuclei.on_edge]
    return whole[whole["class"] == "tumour"] if result["nuclei"] == "tumour" else whole


def assert_area_scores(result, nuclei):
    area = counted(result, nuclei).area_um2
    scores = [result["scores"][key] for key in ("count", "area_mean_um2", "area_sd_um2")]
    assert scores == pytest.approx([len(area), area.mean(), area.std()])


def test_rejected_nuclei_leave_the_scores_and_come_back(api, slide):
    job = api.scored(slide)
    nuclei, original = objects_of(job), job.result
    stored = {path: path.read_bytes() for path in job.folder.rglob("*.*")}
    largest = nuclei[~nuclei.on_edge].area_um2.nlargest(40).index.tolist()
    assert [cell["id"] for cell in job.get("/gallery/largest")["cells"][:40]] == largest

    assert_area_scores(job.change("reject", ids=largest), nuclei.drop(largest))
    result = job.change("restore", ids=largest[:10])
    assert_area_scores(result, nuclei.drop(largest[10:]))
    assert "Changed in review (objects rejected: 30)." in result["notes"]
    assert job.get("/gallery/rejected")["total"] == 30

    restored = job.change("revert", revision=0)
    assert restored.pop("review")["revision"] == 3
    results = restored, original, job.get("/result?revision=0")
    for each in results:
        each.update(standing=None, files=None)
    assert results[0] == results[1] == results[2]
    assert stored == {path: path.read_bytes() for path in stored}


def test_drawn_areas_score_as_the_same_roi_does(api, slide, tmp_path):
    job = api.scored(slide, cutoffs="canine-mct")
    assert job.result["cutoffs"] is None
    job.change("include", points=corners(*LEFT))
    job.change("include", points=corners(*RIGHT))
    result = job.change("exclude", points=corners(*HOLE))
    ignored = rectangle(*HOLE, classification={"name": "Ignore*"})
    roi = write_features(tmp_path / "roi.json", rectangle(*LEFT), rectangle(*RIGHT), ignored)
    expected = slidemeter.score(slide, roi=roi, cutoffs="canine-mct").document
    assert result["scope"] == "regions"
    assert result["scores"] == pytest.approx(expected["scores"])
    assert result["quality"] == expected["quality"]
    assert result["cutoffs"] == json.loads(json.dumps(expected["cutoffs"]))
    assert result["class_counts"] == expected["class_counts"]
    assert all(each["call"] for each in job.change("sign_off")["cutoffs"]["thresholds"])


def test_an_exclusion_alone_is_still_no_tumour_score(api, slide):
    job = api.scored(slide, cutoffs="canine-mct")
    nuclei, before = objects_of(job), job.result["quality"]["analysed_area_mm2"]
    twice_round = corners(*HOLE) * 2
    result = job.change("exclude", points=twice_round)
    assert_area_scores(result, nuclei[~within(nuclei, HOLE)])
    assert (result["scope"], result["cutoffs"]) == ("all_tissue", None)
    assert before - result["quality"]["analysed_area_mm2"] == pytest.approx(0.0175, rel=0.1)
    assert_area_scores(job.change("erase", area=1), nuclei)


def test_nothing_is_included_beyond_what_was_searched(api, slide, tmp_path):
    job = api.scored(slide, regions=write_features(tmp_path / "roi.json", rectangle(*LEFT)))
    nuclei = objects_of(job)
    assert b"outside the submitted" in job.attempt("include", points=corners(*RIGHT)).body
    assert b"no part of the regions" in job.attempt("exclude", points=corners(0, 0, 3e3, 3e3)).body
    result = job.change("include", points=corners(600, 0, 2000, 1000))
    assert_area_scores(result, nuclei[within(nuclei, (600, 0, 2000, 1000))])
    assert result["regions"][0]["area_mm2"] == pytest.approx(500 * 900 / 16e6)


def test_a_case_is_edited_and_shown_crop_by_crop(api, crop, tmp_path):
    broken = tmp_path / "crop.tif"
    broken.write_bytes(b"II*\0")
    crops = [crop("a/crop.tif", 0, 900), crop("b/crop.tif", 2, 900)]
    job = api.scored(broken, *crops, case_name="dog")
    nuclei = objects_of(job).query("not on_edge")
    result = job.change("include", crop=1, points=corners(0, 0, 500, 900))
    kept = counted(result, nuclei[(nuclei.crop == 0) | (nuclei.x < 500)])
    assert (result["scope"], result["complete"]) == ("case", False)
    assert result["scores"]["area_sd_um2"] == pytest.approx(
        kept.groupby("crop").area_um2.std().mean()
    )
    emptied = job.change("exclude", crop=0, points=corners(0, 0, 900, 900))
    assert emptied["regions"][0]["reason"] == "the reviewer's areas leave no tissue"
    for index, path in enumerate(crops):
        tile = api.call("GET", f"/api/jobs/{job.id}/tiles/{index}/0/1/0.jpg").body
        pixels = np.asarray(Image.open(io.BytesIO(tile)), float)
        assert np.abs(pixels - tifffile.imread(path)[:512, 512:]).mean() < 3


def test_changed_grades_move_the_hemosiderin_score(api, cytospin):
    job = api.scored(cytospin[0], assay="hemosiderin")
    grades = objects_of(job).grade
    highest = job.get(f"/gallery/grade-{grades.max()}")
    assert highest["total"] == (grades == grades.max()).sum()
    regraded = [cell["id"] for cell in highest["cells"]]
    job.change("grade", ids=regraded, grade=0)
    result = job.change("reject", ids=[1, 2, 3])
    grades[regraded] = 0
    grades = grades.drop([1, 2, 3])
    assert result["scores"]["ths"] == pytest.approx(100 * grades.mean())
    assert result["scores"]["grade_counts"] == np.bincount(grades, minlength=5).tolist()
    box = 0, 0, 700, 700
    inside = grades[within(objects_of(job), box)]
    assert job.change("include", points=corners(*box))["scores"]["ths"] == pytest.approx(
        100 * inside.mean()
    )


@pytest.mark.parametrize("assay", ["stils", "regions"])
def test_class_maps_follow_drawn_areas(api, data, tmp_path, assay):
    slide = data / "stils/bcss/images/view01.jpg"
    job = api.scored(slide, assay=assay, mpp=1.3)
    original = job.result
    width, height = (original["slide"][f"{side}_px"] for side in ("width", "height"))
    half = 0, 0, width // 2, height
    roi = write_features(tmp_path / "r", rectangle(*half, classification={"name": "Tumor"}))
    expected = slidemeter.score(slide, assay, 1.3, roi=roi)
    numbers = {k: v for k, v in expected.scores.items() if type(v) in (int, float)}
    result = job.change("include", points=corners(*half))
    assert numbers["count"] > 0
    assert {key: result["scores"][key] for key in numbers} == pytest.approx(numbers)
    assert (
        job.get(f"/overlay?left=0&top=0&right={width}&bottom={height}")["classes"]["width"]
        >= width - 64
    )
    job.change("erase", area=1)
    nothing = job.change("exclude", points=corners(0, 0, width, height))
    assert nothing["status"] == "not_evaluable"


def test_an_area_that_is_mostly_ink_gets_no_score(api, data, tmp_path):
    rgb = np.array(Image.open(min((data / "nuclei/monuseg").rglob("images/*"))).convert("RGB"))
    rgb = np.tile(rgb, (2, 2, 1))
    rgb[:500] = rgb[:500] * (0.2, 0.7, 0.3)
    job = api.scored(write_tiff(tmp_path / "inked.tif", rgb))
    assert job.result["status"] == "scored"
    assert job.get("/overlay?left=0&top=0&right=900&bottom=900")["artefacts"]
    result = job.change("include", points=corners(0, 0, 2000, 800))
    assert (result["status"], result["scores"]["count"]) == ("not_evaluable", 0)
    assert "artefacts" in result["reason"]

    job.change("erase", area=1)
    inked, clean = (0, 0, 2000, 700), (0, 900, 2000, 2000)
    job.change("include", points=corners(*inked))
    result = job.change("include", points=corners(*clean))
    roi = write_features(tmp_path / "roi.json", rectangle(*inked), rectangle(*clean))
    nuclei = objects_of(job)
    for each in (result, slidemeter.score(tmp_path / "inked.tif", roi=roi).document):
        assert_area_scores(each, nuclei[within(nuclei, clean)])
        assert "mostly ink" in each["regions"][0]["reason"]


def test_a_readers_cells_keep_the_models_grades(api, cytospin, tmp_path):
    path, points, grades = cytospin
    marks = pd.DataFrame({"x": points[:, 0], "y": points[:, 1], "grade": grades})
    marks.to_csv(tmp_path / "reader.csv", index=False)
    files = {path.name: path, "reader.csv": tmp_path / "reader.csv"}
    submitted = api.upload(files, reader_points="reader.csv", options={"assay": "hemosiderin"})
    job = Reviewed(api, submitted.json["id"])
    until(lambda: job.get("")["state"] == "done")
    before, after = job.result, job.change("grade", ids=list(range(1, 100)), grade=4)
    assert after["scores"]["ths"] > before["scores"]["ths"] + 10
    assert after["assisted"] == before["assisted"]


def test_the_overlay_has_the_objects_of_its_view(api, slide):
    job = api.scored(slide)
    nuclei = objects_of(job)
    seen = nuclei[within(nuclei, HOLE)].index
    job.change("reject", ids=[int(seen[0])])
    objects = job.get("/overlay?left={}&top={}&right={}&bottom={}".format(*HOLE))["objects"]
    assert {*seen} <= {*objects["id"]} < {*nuclei.index}
    assert objects["style"][objects["id"].index(seen[0])] == "rejected"
    x, y = map(int, objects["paths"]["rejected"][1:].split("h")[0].split("v")[0].split())
    rejected = nuclei.loc[seen[0]]
    assert rejected.x_min <= x <= rejected.x_max
    assert rejected.y_min <= y <= rejected.y_max
    cell = api.call("GET", f"/api/jobs/{job.id}/cells/{seen[1]}.jpg").body
    centre = np.asarray(Image.open(io.BytesIO(cell)))[90:102, 90:102]
    x, y = nuclei.loc[seen[1], ["x", "y"]].astype(int)
    wanted = tifffile.imread(slide)[y - 4 : y + 4, x - 4 : x + 4].mean(axis=(0, 1))
    assert centre.mean(axis=(0, 1)) == pytest.approx(wanted, abs=20)
