"""Added and redrawn objects, paint, own values and comments, and their export as labels."""

import io
import json
import subprocess
import zipfile

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.spatial import KDTree

from slidemeter.evaluation import truth
from slidemeter.evaluation.labelled import read_labelled_folder
from slidemeter.preparation.coarse_map import ClassMap
from slidemeter.results import folders
from support import classed_nuclei
from support.review_api import Api, corners
from support.servers import SLIDEMETER, Server


def objects_of(job):
    return pd.read_parquet(job.folder / "objects.parquet").set_index("id")


def glade(objects, size):
    """The place, away from the edge, that is furthest from any object."""
    places = np.mgrid[60 : size - 60 : 8, 60 : size - 60 : 8].reshape(2, -1).T
    distances = np.linalg.norm(places[:, None] - objects[["x", "y"]].to_numpy(), axis=2)
    return places[distances.min(axis=1).argmax()].tolist()


def square(x, y, side):
    return corners(x - side / 2, y - side / 2, x + side / 2, y + side / 2)


def exported(job, kind, folder):
    answer = job.api.call("GET", f"/api/jobs/{job.id}/labels.zip?of={kind}")
    assert answer.status == 200, answer.body
    zipfile.ZipFile(io.BytesIO(answer.body)).extractall(folder)
    return folder


def evaluated(folder, *options):
    return json.loads(
        subprocess.check_output([*SLIDEMETER, "evaluate", folder, "--json", *options])
    )


def test_nuclei_are_added_and_redrawn_in_their_own_crop(api, crop):
    job = api.scored(crop("a.tif", 0), crop("b.tif", 1), case_name="dog")
    nuclei = objects_of(job)
    whole = nuclei[~nuclei.on_edge]
    if "class" in whole:
        whole = whole[whole["class"] == "tumour"]
    areas = [list(whole.area_um2[whole.crop == each]) for each in (0, 1)]
    missed = square(*glade(nuclei[nuclei.crop == 0], 448), 20)
    job.change("add", points=missed)
    areas[0].append(25)
    wrong = whole[whole.crop == 1].query("60 < x < 380 and 60 < y < 380").iloc[0]
    result = job.change("redraw", id=int(wrong.name), points=square(wrong.x // 1, wrong.y // 1, 80))
    areas[1][areas[1].index(wrong.area_um2)] = 400

    for part, own in zip(result["regions"], areas, strict=True):
        found = part["scores"]["count"], part["scores"]["area_sd_um2"]
        assert found == pytest.approx((len(own), np.std(own, ddof=1)))
    assert "Changed in review (objects added: 1, outlines redrawn: 1)." in result["notes"]
    assert job.get("/gallery/largest")["cells"][0]["id"] == wrong.name
    shown = job.get("/overlay?left=0&top=0&right=448&bottom=448")["objects"]
    assert shown["id"][-1] == (added := len(nuclei) + 1)
    assert "M{:.0f} {:.0f}".format(*missed[0]) in "".join(shown["paths"].values())
    assert api.call("GET", f"/api/jobs/{job.id}/cells/{added}.jpg").status == 200
    assert b"marked there already" in job.attempt("add", points=missed).body
    assert b"must hold from" in job.attempt("add", points=square(9, 9, 3)).body
    assert job.change("reject", ids=[added])["scores"]["count"] == len(whole)


def test_added_macrophages_count_and_export_as_labels(api, cytospin, tmp_path):
    job = api.scored(cytospin[0], assay="hemosiderin")
    cells = objects_of(job)
    missed = glade(cells, 1200)
    assert b"`grade` must be one of" in job.attempt("add", points=[missed]).body
    job.change("add", points=[missed], grade=4)
    job.change("reject", ids=[1])
    was = int(cells.grade[2])
    result = job.change("grade", ids=[2], grade=(was + 1) % 5)
    grades = [(was + 1) % 5, *cells.grade[2:], 4]
    assert result["scores"]["ths"] == pytest.approx(100 * np.mean(grades))
    last = job.get("/review")["history"][0]
    assert last["summary"] == f"Gave 1 cell grade {grades[0]}, from {was}"
    assert last["score"]["number"] == result["scores"]["ths"] != last["was"]["number"]

    folder = exported(job, "cells", tmp_path)
    (labels,) = (json.loads(path.read_text()) for path in folder.glob("labels/*"))
    names = [each["properties"]["classification"]["name"] for each in labels["features"]]
    assert names == [f"Grade {grade}" for grade in grades]
    report = json.dumps(evaluated(folder, "--assay", "hemosiderin"))
    assert f'"recall": {(len(grades) - 1) / len(grades)}' in report


@pytest.mark.long
def test_one_jobs_corrections_can_be_trained_on(api, slide, tmp_path):
    job = api.scored(slide)
    job.change("reject", ids=objects_of(job).index[::50].tolist())
    options = exported(job, "cells", tmp_path / "labels"), "--steps", "1", "--out", tmp_path / "new"
    subprocess.run([*SLIDEMETER, "train", *options], check=True)
    assert "held-out figures are too good" in (tmp_path / "new/CARD.md").read_text()


def test_corrected_nuclei_export_with_what_was_not_scored_ignored(api, slide, drawn, tmp_path):
    job = api.scored(slide)
    nuclei = objects_of(job)
    inner = nuclei.query("1300 < x < 1700 and 100 < y < 900")
    job.change("exclude", points=corners(1900, 0, 2400, 2200))
    job.change("reject", ids=[int(inner.index[0])])
    (image,) = read_labelled_folder(exported(job, "cells", tmp_path))
    assert image.mpp == 0.25
    assert np.array_equal(image.read_rgb(), drawn.rgb[:1100, 1200:])
    labels, known = truth.nuclei_of(image)
    assert (known[:, :700].mean() > 0.9, known[:, 700:].any()) == (True, False)
    found = labels[inner.y.astype(int), inner.x.astype(int) - 1200]
    assert found[0] == 0
    assert np.bincount(labels.ravel())[found[1:]] / 16 == pytest.approx(inner.area_um2[1:], rel=0.1)


def test_paint_and_added_cells_change_stils(api, data, tmp_path):
    job = api.scored(data / "stils/bcss/images/view01.jpg", assay="stils", mpp=1.3)
    width, height = (job.result["slide"][f"{side}_px"] for side in ("width", "height"))
    job.change("paint", points=corners(0, 0, width, height), **{"class": "tumour"})
    result = job.change("paint", points=corners(100, 100, 300, 400), **{"class": "stroma"})
    classes = ClassMap.load(folders.map_path(job.folder, folders.CLASS_MAP, 0, False))
    rows, columns = (np.nonzero(classes.cells) + np.array(0.5)) * classes.cell_um / 1.3
    cell_count = ((abs(columns - 200) < 100) & (abs(rows - 250) < 150)).sum()
    assert result["scores"]["stroma_mm2"] == pytest.approx(cell_count * classes.cell_um**2 / 1e6)

    again = job.attempt("paint", points=corners(150, 150, 200, 200), **{"class": "stroma"})
    assert again.json["is_changed"] is False
    assert b"`class` must be" in job.attempt("paint", points=square(9, 9, 9), **{"class": "x"}).body
    cells = objects_of(job)
    x, y = glade(cells.assign(x=cells.x - 100, y=cells.y - 100), 200)
    added = job.change("add", points=[[x + 100, y + 100]])
    assert added["scores"]["stils_percent"] > result["scores"]["stils_percent"]

    folder = exported(job, "tissue", tmp_path)
    labels = np.asarray(Image.open(min(folder.glob("labels/*"))))
    painted = [classes.classes[labels[row, 200] - 1] for row in (50, 250)]
    assert painted == ["tumour", "stroma"]
    assert "dice" in json.dumps(evaluated(folder, "--assay", "stils"))


def test_an_own_value_is_marked_beside_the_models(api, cytospin):
    job = api.scored(cytospin[0], assay="hemosiderin")
    model = job.result["scores"]["ths"]
    for wrong, cause in [
        ({"key": "ths", "value": 401, "reason": "r"}, b"from 0 to 400"),
        ({"key": "count", "value": 1, "reason": "r"}, b"`key` must be"),
        ({"key": "ths", "value": 1, "reason": " "}, b"`reason`"),
    ]:
        assert cause in job.attempt("override", **wrong).body
    job.change("comment", text="Pale stain,\nsee control")
    job.change("override", key="ths", value=12, reason="overstained")
    result = job.change("sign_off")
    assert (result["scores"]["ths"], result["scores"]["call"]) == (12, "below 75")
    assert result["own_values"] == [
        {
            "key": "ths",
            "value": 12,
            "model_value": model,
            "reason": "overstained",
            "reviewer": "first",
        }
    ]
    assert "Comment by first: Pale stain, see control" in result["notes"]
    own, models = job.get("/review")["panel"]["main"][:2]
    assert (own[:2], models[1]) == (["THS, the pathologist's own value", "12.0"], f"{model:.1f}")
    report = api.call("GET", f"/api/jobs/{job.id}/report").body.decode()
    assert all(words in report for words in ("own value", "overstained", f"{model:.1f}"))

    job.change("reopen", reason="restained")
    result = job.change("override", key="ths", value=None, reason="restained")
    assert (result["scores"]["ths"], "own_values" in result) == (model, False)


@pytest.mark.parametrize(
    ("assay", "key"),
    [("morphometry", "area_sd_um2"), ("stils", "stils_percent"), ("hemosiderin", "ths")],
)
def test_an_own_value_stands_where_the_model_gave_none(api, tmp_path, assay, key):
    Image.new("RGB", (600, 600), "white").save(tmp_path / "glass.png")
    job = api.scored(tmp_path / "glass.png", assay=assay, mpp=0.25)
    assert job.result["status"] == "not_evaluable"
    job.change("override", key=key, value=30, reason="read under the microscope")
    result = job.change("sign_off")
    assert (result["status"], result["scores"][key]) == ("scored", 30)
    assert result["own_values"][0]["model_value"] is None
    assert "own value" in job.get("")["score"]["label"]
    for name in ("report", "report.pdf"):
        assert api.call("GET", f"/api/jobs/{job.id}/{name}").status == 200


def test_an_own_stils_value_has_its_band_and_no_note_that_denies_it(api, data):
    job = api.scored(data / "stils/htt_feedback/images/feedback01.jpg", assay="stils", mpp=1.302)
    assert "no band is given" in str(job.result["notes"])
    result = job.change("override", key="stils_percent", value=50, reason="by eye")
    assert result["scores"]["band"] == "above 40"
    assert "no band is given" not in str(result["notes"])
    assert "above 40 (from the pathologist" in json.dumps(job.get("/review")["panel"])


def test_includes_that_overlap_are_one_region(api, slide):
    job = api.scored(slide)
    job.change("include", points=corners(100, 100, 1500, 1500))
    merged = job.change("include", points=corners(1400, 100, 1700, 300))
    assert [part["name"] for part in merged["regions"]] == ["Area 1 + 2"]
    job.change("erase", area=2)
    outline = [[100, 100], [1700, 100], [1700, 300], [1500, 300], [1500, 1500], [100, 1500]]
    redrawn = job.change("redraw", area=1, points=outline)
    assert redrawn["scores"] == pytest.approx(merged["scores"])


def test_a_refit_carries_some_classes_over_to_the_whole_slide(tmp_path):
    model, image = classed_nuclei.write_model(tmp_path / "model"), tmp_path / "classed.tif"
    drawn = classed_nuclei.write_slide(image, tumour=60, lymphocyte=60, mast=60)
    with Server(tmp_path, assays={"morphometry": {"models": [str(model)]}}) as server:
        job = Api(server).scored(image)
        nuclei = objects_of(job)
        places = [each[["x", "y"]].to_numpy() for each in (nuclei, drawn)]
        nuclei["kind"] = drawn.kind.to_numpy()[KDTree(places[1]).query(places[0])[1]]
        mast = nuclei.index[nuclei.kind == "mast"].tolist()
        assert b"a refit takes" in job.attempt("refit").body
        result = job.change("reclass", ids=mast[:20], **{"class": "tumour"})
        assert result["class_counts"]["tumour"] == 80
        result = job.change("refit")
        assert [result["class_counts"][name] for name in ("tumour", "lymphocyte")] == [120, 60]
        assert "gave 40 cells another class" in job.get("/review")["history"][0]["summary"]
        assert job.get("/gallery/largest")["cells"][0]["class"] == "tumour"
        assert "refitted to 20 cells" in " ".join(result["notes"])
        assert job.attempt("refit").json["is_changed"] is False
        server.kill()
        server.start()
        assert job.change("comment", text="restarted")["class_counts"] == result["class_counts"]
        folder, out = exported(job, "cells", tmp_path / "labels"), tmp_path / "cells.json"
    subprocess.run([*SLIDEMETER, "learn", "cells", folder, "--out", out], check=True)
    assert json.loads(out.read_text())["accuracy"]["labelled"] == {"tumour": 20}
