"""The arithmetic on maps and cells that are known, then the models on real tissue."""

from dataclasses import replace

import numpy as np
import pytest
import shapely

import slidemeter
from slidemeter.annotations.regions import Region
from slidemeter.assays.registry import ASSAYS
from slidemeter.assays.stils import scoring
from slidemeter.assays.subject import Subject
from slidemeter.evaluation.labelled import read_labelled_folder
from slidemeter.evaluation.run import evaluate
from slidemeter.pipeline.settings import Settings
from slidemeter.preparation.coarse_map import ClassMap
from slidemeter.results.objects import ObjectWriter, StoredObjects
from slidemeter.results.record import ImageRecord
from support.inputs import rectangle, run, write_features

CLASSES = ("tumour", "stroma", "necrosis", "other")
TUMOUR, STROMA, NECROSIS = 1, 2, 3
# 1,000 x 500 µm at 1 µm/px, in cells of 10 µm.
IMAGE = ImageRecord("a", "", "", "", 1000, 500, 1.0, 1.0, 1.0, "", (1, 1), (0, 0), 0.5)


@pytest.fixture
def cells():
    """Tumour to x = 400 µm, then stroma, of which 200 µm are near it."""
    cells = np.full((50, 100), STROMA, np.uint8)
    cells[:, :40] = TUMOUR
    return cells


@pytest.fixture
def assessed(tmp_path):
    def assess(cells, lymphocyte_x, *boxes):
        x = np.array([*lymphocyte_x, 450.0])
        kinds = np.array(["lymphocyte"] * len(lymphocyte_x) + ["other"])
        columns = {"x": x, "y": 0 * x + 255, "on_edge": x < 0, "class": kinds}
        with ObjectWriter(tmp_path / "a", ASSAYS["stils"].schema) as writer:
            writer.add(columns | dict.fromkeys(("class_probability", "confidence"), x), None, 0)
        subject = Subject(
            "regions" if boxes else "all_tissue",
            [IMAGE],
            [Region("r", None, shapely.box(*box)) for box in boxes],
            class_maps=[ClassMap(cells, 10.0, CLASSES)],
            constants={"lymphocyte_um2": 100},
        )
        with StoredObjects(tmp_path / "a") as objects:
            return scoring.assess(objects, subject)

    return assess


def test_only_lymphocytes_in_stroma_near_tumour_count(assessed, cells):
    assert assessed(cells, [100] * 7 + [450] * 50 + [650] * 9).scores == pytest.approx(
        {
            "count": 50,
            "stils_percent": 5,
            "stroma_percent": 20,
            "lymphocytes_per_mm2": 500,
            "stroma_mm2": 0.1,
            "band": "10 or below",
        }
    )


def test_the_slide_is_total_over_total_and_not_a_mean_of_squares(assessed, cells):
    cells[:, 52:] = NECROSIS
    result = assessed(cells, [450] * 50 + [510] * 70)
    assert [field["stils_percent"] for field in result.fields] == pytest.approx([10, 70])
    assert result.scores["stils_percent"] == pytest.approx(20)


def test_no_such_stroma_is_not_zero(assessed, cells):
    result = assessed(cells, [450] * 5, (400, 0, 500, 500), (550, 0, 1000, 500), (700, 0, 900, 500))
    assert [r.scores["stils_percent"] for r in result.regions] == [pytest.approx(1), 0, None]
    assert [r.status for r in result.regions] == ["scored", "scored", "not_evaluable"]
    assert result.scores["stroma_mm2"] == pytest.approx(0.075)
    cells[:, :39] = cells[5:] = STROMA  # a speck of tumour is left
    assert assessed(cells, [450]).reason == scoring.NO_STROMA


@pytest.mark.parametrize(
    ("percent", "band"),
    [(10, "10 or below"), (10.1, "above 10, to 40"), (40, "above 10, to 40"), (41, "above 40")],
)
def test_bands(percent, band):
    assert scoring.band_of(percent) == band


def test_the_score_ends_at_100(assessed, cells):
    assert assessed(cells, [450] * 2000).scores["stils_percent"] == 100


def test_stroma_dice_on_held_out_patients(data):
    held_out = ("TCGA-A1-A0SP", "TCGA-A7-A6VW", "unknown08", "TCGA-E2-A1LS", "TCGA-LL-A740")
    images = [
        image for image in read_labelled_folder(data / "stils/bcss") if image.group in held_out
    ]
    images = [replace(image, mpp=min(image.mpp, 1.35)) for image in images]
    codes = "tumor", "stroma", "stroma", "necrosis", "other"
    assert evaluate(images, Settings("stils"), codes).document["figures"]["dice_stroma"] >= 0.80


@pytest.mark.parametrize("name", ["feedback05", "feedback17"])
def test_tissue_without_tumour_is_not_evaluable(data, name, tmp_path):
    result = slidemeter.score(
        data / f"stils/htt_feedback/images/{name}.jpg", "stils", 1.302, out=tmp_path
    )
    assert (result.status, result.scores["stils_percent"]) == ("not_evaluable", None)


def test_a_region_scores_as_in_the_whole_slide(data, tmp_path, capsys):
    path = data / "stils/bcss/images/view01.jpg"
    square = max(slidemeter.score(path, "stils", 1.3).document["fields"], key=lambda f: f["count"])
    x, y = square["x"] - 1e-3, square["y"] - 1e-3
    roi = write_features(
        tmp_path / "a.json", rectangle(x, y, x + square["width_px"], y + square["height_px"])
    )
    options = "--assay", "stils", "--mpp", 1.3, "--roi", roi, "--export", "geojson,csv"
    assert run("score", path, *options, "--out", tmp_path) == 0
    assert "sTILs (%)" in capsys.readouterr().out
    result = slidemeter.load_result(tmp_path / "view01")
    assert result.scores["stils_percent"] == pytest.approx(square["stils_percent"], rel=0.02)
    assert set(result.objects["class"]) == {"lymphocyte", "other"}
    page = (result.folder / "report.html").read_text()
    assert all(words in page for words in ("plasma cell", "DCIS", "stroma that was counted"))
