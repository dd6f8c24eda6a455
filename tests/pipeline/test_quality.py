"""Artefacts. The flaws here are drawn otherwise than those that the model learnt from."""

import numpy as np
import pytest
from PIL import Image, ImageFilter

import slidemeter
from slidemeter.evaluation.labelled import read_labelled_folder
from slidemeter.slides import Box, open_slide
from support.foreign_models import write_classifier
from support.inputs import rectangle, write_features, write_tiff

FLAWS = {
    "green ink": lambda rgb: rgb * np.array([0.25, 0.7, 0.5]),
    "blue ink": lambda rgb: rgb * np.array([0.2, 0.35, 0.85]),
    "red ink": lambda rgb: 0.35 * rgb + 0.65 * np.array([200, 20, 30]),
    "black ink": lambda rgb: rgb * 0.25,
    "fold": lambda rgb: rgb * (rgb[::-1] / 255) * (rgb[:, ::-1] / 255),
    "blur": lambda rgb: np.asarray(Image.fromarray(rgb).filter(ImageFilter.GaussianBlur(7))),
}


@pytest.fixture(scope="module")
def section(data):
    """Real tissue that no model learnt from, 750 µm square, at 0.25 µm/px."""
    images = [image.read_rgb() for image in read_labelled_folder(data / "nuclei/monuseg")[:9]]
    return np.vstack([np.hstack(images[row : row + 3]) for row in (0, 3, 6)])


def flawed(rgb, flaw, rows):
    rgb = rgb.copy()
    rgb[rows] = FLAWS[flaw](rgb[rows])
    return rgb


def assert_only_the_untouched_part_counts(rgb, mpp, flaw, rows, rest, tmp_path):
    roi = write_features(tmp_path / "rest.geojson", rectangle(0, rest[0], rgb.shape[1], rest[1]))
    clean = write_tiff(tmp_path / "a.tif", rgb, mpp)
    expected = slidemeter.score(clean, roi=roi, nuclei="all").scores
    result = slidemeter.score(write_tiff(tmp_path / "b.tif", flawed(rgb, flaw, rows), mpp))
    assert 20 < result.document["quality"]["artefact_percent"] < 50
    for key in ("area_mean_um2", "area_sd_um2"):
        assert result.scores[key] == pytest.approx(expected[key], rel=0.03)


@pytest.mark.parametrize("flaw", FLAWS)
def test_a_flaw_over_a_third_leaves_the_scores_of_the_rest(section, flaw, tmp_path):
    assert_only_the_untouched_part_counts(section, 0.25, flaw, np.s_[:1000], (1000, 3000), tmp_path)


@pytest.mark.parametrize("flaw", ["green ink", "fold", "blur"])
def test_the_same_on_a_scanners_slide(data, flaw, tmp_path):
    slide = open_slide(data / "slides/scanner/CMU-1-Small-Region.svs")
    rgb = slide.levels[0].read(Box(0, 0, slide.height, slide.width))
    assert_only_the_untouched_part_counts(rgb, 0.499, flaw, np.s_[2200:], (0, 2200), tmp_path)


def test_past_half_the_advice_is_to_rescan(section, tmp_path):
    path = write_tiff(tmp_path / "a.tif", flawed(section[:1500, :1500], "blur", np.s_[:1100]))
    result = slidemeter.score(path, out=tmp_path)
    assert (result.status, result.scores["count"]) == ("not_evaluable", 0)
    assert "mostly blur" in result.reason
    assert "rescan" in result.reason
    assert "Left out:" in (result.folder / "report.html").read_text()
    cells = np.asarray(Image.open(result.folder / "maps/quality.png"))
    assert cells[:30].all()
    assert not cells[-6:].any()
    unchecked = slidemeter.score(path, quality=False)
    assert unchecked.status == "scored"
    assert "not looked for" in " ".join(unchecked.document["notes"])


@pytest.mark.parametrize(
    ("name", "mpp", "least", "most"),
    [
        ("focus-blurred", 0.25, 90, 100),
        ("focus-sharp", 0.25, 0, 2),
        ("fat", 0.5, 0, 2),
        ("fold-and-red-pen", 1, 12, 35),
        ("fold-dark-high-power", 0.25, 30, 100),
        ("green-pen-on-tissue", 1.3, 12, 30),
        ("red-pen-on-fat", 1.3, 15, 45),
    ],
)
def test_real_examples(data, name, mpp, least, most):
    """Their scales are estimates."""
    result = slidemeter.score(data / f"slides/artefacts/{name}.png", "regions", mpp)
    assert least <= result.document["quality"]["artefact_percent"] <= most


@pytest.mark.parametrize("name", ["green-pen-on-glass", "bubble-edge-on-glass"])
def test_marks_on_glass_give_no_score(data, name):
    result = slidemeter.score(data / f"slides/artefacts/{name}.png", mpp=0.5)
    assert result.status == "not_evaluable"
    assert result.document["quality"]["artefact_mm2"]["on_glass"] > 0


@pytest.mark.parametrize(
    ("name", "assay"),
    [
        ("nuclei/monuseg", "regions"),
        ("nuclei/cryonuseg", "regions"),
        ("hemosiderin/fields_clean", "hemosiderin"),
    ],
)
def test_clean_images_lose_under_two_percent(data, name, assay):
    """CryoNuSeg has lymph node and thymus, and the cytospins have blue pigment."""
    images = read_labelled_folder(data / name)
    qualities = [slidemeter.score(i.image_path, assay, i.mpp).document["quality"] for i in images]
    lost_mm2 = sum(sum(quality["artefact_mm2"].values()) for quality in qualities)
    assert lost_mm2 < 0.02 * sum(quality["analysed_area_mm2"] for quality in qualities)


def test_a_ring_of_ink_encloses_no_tissue_and_changes_no_stain(section, tmp_path):
    rgb = np.full((900, 900, 3), 243, np.uint8)
    rgb[325:575, 325:575] = Image.fromarray(section[:1000, :1000]).reduce(4)
    bare = slidemeter.score(write_tiff(tmp_path / "a.tif", rgb, 1.0), "regions")
    is_ring = np.abs(np.hypot(*np.mgrid[-450:450, -450:450]) - 330) < 50
    rgb[is_ring] = FLAWS["blue ink"](rgb[is_ring])
    ringed = slidemeter.score(write_tiff(tmp_path / "b.tif", rgb, 1.0), "regions")
    assert ringed.scores["classed_mm2"] == pytest.approx(bare.scores["classed_mm2"], rel=0.02)


def test_a_classifiers_tiles_keep_clear_of_ink(section, tmp_path):
    path = write_tiff(tmp_path / "a.tif", flawed(section[:2048, :1024], "green ink", np.s_[:600]))
    result = slidemeter.score(path, "regions", model=write_classifier(tmp_path / "model"))
    assert result.scores["classed_mm2"] == pytest.approx(5 * 4 * 0.064**2)


def test_a_refused_slide_has_no_area_of_tumour(cytospin):
    assert slidemeter.score(cytospin[0], "regions").scores["tumour_mm2"] is None


@pytest.mark.parametrize("colour", [(0.55, 0.55, 0.55), (0.25, 0.7, 0.5), (0.2, 0.35, 0.85)])
def test_ink_on_a_cytospin_is_not_pigment(data, tmp_path, colour):
    rgb = read_labelled_folder(data / "hemosiderin/fields_clean")[0].read_rgb()
    clean = slidemeter.score(write_tiff(tmp_path / "a.tif", rgb, 0.806), "hemosiderin").objects
    rgb[:200] = rgb[:200] * colour
    inked = slidemeter.score(write_tiff(tmp_path / "b.tif", rgb, 0.806), "hemosiderin")
    top = inked.objects.y.min()
    assert top >= 200
    assert inked.scores["count"] > 50
    assert inked.scores["ths"] == pytest.approx(100 * clean.grade[clean.y >= top].mean(), abs=5)


@pytest.mark.parametrize("turn", range(8))
def test_dense_lymphocytes_are_no_fold_in_any_orientation(data, tmp_path, turn):
    rgb = np.asarray(Image.open(data / "faults/dense-lymphocytes/turned.jpg"))
    turned = np.ascontiguousarray(np.rot90(rgb[:: 1 if turn < 4 else -1], turn))
    result = slidemeter.score(write_tiff(tmp_path / "a.tif", turned, 0.22))
    assert result.document["quality"]["artefact_percent"] == 0
    assert result.scores["count"] == pytest.approx(630, rel=0.15)
