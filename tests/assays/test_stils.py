"""The arithmetic on maps and cells that are known, then the models on real tissue."""

from dataclasses import replace

import msgspec
import numpy as np
import pytest
import shapely

import slidemeter
from slidemeter.annotations.regions import Region
from slidemeter.assays.registry import ASSAYS
from slidemeter.assays.stils import scoring
from slidemeter.assays.subject import Subject
from slidemeter.preparation.coarse_map import ClassMap
from slidemeter.results.objects import ObjectWriter, StoredObjects
from slidemeter.results.record import ImageRecord
from support.inputs import rectangle, run, write_features

CLASSES = ("tumour", "stroma", "necrosis", "other")
TUMOUR, STROMA, NECROSIS = 1, 2, 3
# 1,000 x 500 µm at 1 µm/px, in cells of 10 µm. Its `mpp` says that it has full detail.
IMAGE = ImageRecord("a", "", "", "", 1000, 500, 0.5, 1.0, 1.0, "", (1, 1), (0, 0), 0.5)


@pytest.fixture
def cells():
    """Tumour to x = 400 µm, then stroma, of which 200 µm are near it."""
    cells = np.full((50, 100), STROMA, np.uint8)
    cells[:, :40] = TUMOUR
    return cells


@pytest.fixture
def assessed(tmp_path):
    def assess(
        cells, lymphocyte_x, *boxes, others=("other",), sureness=1.0, marked=None, **changed
    ):
        x = np.array([*lymphocyte_x, *[450.0] * len(others)])
        kinds = np.array(["lymphocyte"] * len(lymphocyte_x) + list(others))
        columns = {"x": x, "y": 0 * x + 255, "on_edge": x < 0, "class": kinds}
        with ObjectWriter(tmp_path / "a", ASSAYS["stils"].schema) as writer:
            writer.add(
                columns | dict.fromkeys(("class_probability", "confidence"), 0 * x + sureness),
                None,
                0,
            )
        subject = Subject(
            "regions" if boxes else "all_tissue",
            [IMAGE],
            [Region("r", marked, shapely.box(*box)) for box in boxes],
            class_maps=[ClassMap(cells, 10.0, CLASSES)],
            constants={"lymphocyte_um2": 100, "interval_margin": 4, "interval_widening": 1},
        )
        with StoredObjects(tmp_path / "a") as objects:
            return scoring.assess(objects, replace(subject, **changed))

    return assess


def test_only_lymphocytes_in_stroma_near_tumour_count(assessed, cells):
    assert assessed(cells, [100] * 7 + [450] * 50 + [650] * 9).scores == pytest.approx(
        {
            "count": 50,
            "stils_percent": 5,
            "stroma_percent": 20,
            "lymphocytes_per_mm2": 500,
            "stroma_mm2": 0.1,
            # The margin applies to the root of the density, and the cell's area is doubted by 1.25.
            "stils_lower_percent": (500**0.5 - 4) ** 2 / 100 / 1.25,
            "stils_upper_percent": (500**0.5 + 4) ** 2 / 100 * 1.25,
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


def width(result):
    return result.scores["stils_upper_percent"] - result.scores["stils_lower_percent"]


def test_each_kind_of_doubt_widens_the_interval_and_leaves_the_value(assessed, cells):
    lymphocytes, certainty = [450] * 200, np.full(cells.shape, 255, np.uint8)
    sure = assessed(cells, lymphocytes)
    certainty[:, 30:40] = 130  # this tumour may be stroma
    doubts = [
        assessed(cells, lymphocytes, sureness=0.55),
        assessed(cells, lymphocytes, others=["tumour"] * 200),
        assessed(cells, lymphocytes, class_maps=[ClassMap(cells, 10.0, CLASSES, None, certainty)]),
        assessed(cells, lymphocytes, images=[msgspec.structs.replace(IMAGE, mpp=1.3)]),
    ]
    for doubt in doubts:
        assert doubt.scores["stils_percent"] == sure.scores["stils_percent"]
        assert width(doubt) > width(sure) + 1


def test_an_interval_across_bands_gives_none_until_a_pathologist_signs(assessed, cells):
    unsigned = assessed(cells, [450] * 90)
    assert (unsigned.scores["stils_percent"], unsigned.scores["band"]) == (pytest.approx(9), None)
    assert unsigned.reason is None
    assert "band_undecided" in [note.code for note in unsigned.notes]
    assert assessed(cells, [450] * 90, is_signed=True).scores["band"] == "10 or below"


def test_a_dense_infiltrate_with_no_tumour_found_near_it_forbids_a_low_band(assessed, cells):
    assert assessed(cells, [450] * 30).scores["band"] == "10 or below"
    scores = assessed(cells, [450] * 30 + [800] * 1470).scores
    assert (scores["stils_percent"], scores["band"]) == (pytest.approx(3), None)
    assert scores["stils_upper_percent"] > 50  # all the stroma together is half covered


def test_models_of_unknown_error_rule_nothing_out(assessed, cells):
    result = assessed(cells, [450], constants={"lymphocyte_um2": 100})
    assert (width(result), result.scores["band"]) == (100, None)


def test_an_area_marked_as_tumour_needs_none_found_in_it(assessed, cells):
    cells[:], box = STROMA, (400, 0, 600, 500)
    unmarked = assessed(cells, [450] * 50, box, marked="Stroma")
    assert unmarked.reason == scoring.NO_STROMA
    assert "stroma_without_tumour" in [note.code for note in unmarked.notes]
    for result in (
        assessed(cells, [450] * 50, box, marked="Tumor"),
        assessed(cells, [450] * 50, box, included={0: shapely.box(*box)}),
    ):
        assert result.scores["stils_percent"] == pytest.approx(5)


def test_tumour_cells_scattered_in_lymphocytes_are_scored_once_marked(data, tmp_path):
    """Six experts gave this region 92% on average."""
    outline = rectangle(0, 0, 384, 384, classification={"name": "Tumor"})
    roi = write_features(tmp_path / "a.geojson", outline)
    path = data / "stils/htt_feedback/images/feedback23.jpg"
    scores = slidemeter.score(path, "stils", 1.302, roi=roi).scores
    assert 60 < scores["stils_percent"] <= scores["stils_upper_percent"]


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
    assert (
        {"lymphocyte", "tumour"}
        <= set(result.objects["class"])
        <= {"lymphocyte", "tumour", "stromal", "other"}
    )
    page = (result.folder / "report.html").read_text()
    assert all(
        words in page
        for words in ("plasma cell", "DCIS", "stroma that was counted", "sTILs interval")
    )
