"""A photo gives the result of the clean image, and a scanner's pixels are left alone."""

from concurrent.futures import ThreadPoolExecutor

import imagecodecs
import numpy as np
import pytest
from PIL import Image

import slidemeter
from slidemeter.evaluation.labelled import read_labelled_folder
from slidemeter.preparation.tissue import find_tissue
from slidemeter.slides import Box, Grid, Scale, open_slide
from support.inputs import write_tiff
from support.photos import GLASS, LIGHTS, framed, through_eyepiece, tinted


@pytest.fixture(scope="module")
def section(data):
    """Real tissue with no bare glass, at 0.5 µm/px."""
    image = read_labelled_folder(data / "nuclei/monuseg")[1]
    return np.asarray(Image.fromarray(image.read_rgb()).reduce(2))


def as_seen(path, mpp):
    """The tissue, and the grid from which the networks read."""
    slide, scale = open_slide(path), Scale(mpp, mpp, "")
    with ThreadPoolExecutor(1) as pool:
        tissue = find_tissue(slide, scale, pool)
    return tissue, Grid(tissue.seen(slide, scale), scale, mpp)


def whole(grid):
    return grid.read(Box(0, 0, grid.height, grid.width))


def assert_alike(result, expected, count=0.05, size=0.05):
    assert (result.status, expected.status) == ("scored", "scored")
    assert result.scores["count"] == pytest.approx(expected.scores["count"], rel=count)
    key = "area_mean_um2"
    assert result.scores[key] == pytest.approx(expected.scores[key], rel=size)


@pytest.mark.parametrize("light", LIGHTS)
@pytest.mark.parametrize(("margin", "most_error"), [(200, 1.5), (0, 6)], ids=["glass", "no glass"])
def test_the_light_is_made_white(section, tmp_path, light, margin, most_error):
    clean = framed(section, GLASS, margin)
    expected = as_seen(write_tiff(tmp_path / "a.tif", clean), 0.5)[0].map.cells.sum()
    tissue, grid = as_seen(write_tiff(tmp_path / "b.tif", tinted(clean, LIGHTS[light])), 0.5)
    assert np.abs(whole(grid) - clean.astype(int)).mean() < most_error
    assert tissue.map.cells.sum() == pytest.approx(expected, rel=0.03)


@pytest.mark.parametrize("surround", [0, 30, 60, (60, 40, 25), (15, 22, 40)])
def test_a_dark_surround_is_glass(section, tmp_path, surround):
    results = [
        slidemeter.score(write_tiff(tmp_path / "a.tif", through_eyepiece(section, level), 0.5))
        for level in (surround, GLASS)
    ]
    assert_alike(*results, count=0.08)
    assert "input.dark_surround" in results[0].document["note_codes"]
    assert results[0].document["quality"]["artefact_percent"] < 2


def test_a_blurred_stop_leaves_no_dark_ring(section, tmp_path):
    blank = np.full_like(section, GLASS)
    tissue, grid = as_seen(write_tiff(tmp_path / "a.tif", through_eyepiece(blank, 12, 50)), 0.5)
    assert whole(grid).min() > 200
    assert not tissue.map.cells.any()


def test_the_correction_does_not_depend_on_the_box(section, tmp_path):
    photo = tinted(through_eyepiece(section, 25), LIGHTS["filament"])
    _, grid = as_seen(write_tiff(tmp_path / "a.tif", photo), 0.5)
    everything = Box(-8, -8, grid.height + 8, grid.width + 8)
    pixels = grid.read(everything)
    for top in range(-8, 200, 13):
        part = Box(top, 100, top + 13, 290)
        assert np.array_equal(grid.read(part), pixels[part.within(everything)])


def test_a_cytospin_under_a_filament_and_through_an_eyepiece(data, tmp_path):
    rgb = read_labelled_folder(data / "hemosiderin/fields_clean")[0].read_rgb()
    photo, clean = (
        slidemeter.score(write_tiff(tmp_path / "a.tif", each, 0.806), "hemosiderin")
        for each in (
            through_eyepiece(tinted(rgb, LIGHTS["filament"]), 15),
            through_eyepiece(rgb, np.median(rgb, axis=(0, 1))),
        )
    )
    assert photo.scores["count"] == pytest.approx(clean.scores["count"], rel=0.1)
    assert photo.scores["ths"] == pytest.approx(clean.scores["ths"], abs=10)


@pytest.mark.parametrize(
    ("photo", "clean", "mpp"),
    [
        ("dark-surround/eyepiece-black", "dark-surround/white", 0.5),
        ("dark-surround/eyepiece-grey", "dark-surround/white", 0.5),
        ("yellow-lamp/warm", "yellow-lamp/plain", 0.25),
    ],
)
def test_reported_photos(data, photo, clean, mpp):
    assert_alike(*(slidemeter.score(data / f"faults/{n}.jpg", mpp=mpp) for n in (photo, clean)))


def test_reported_cream_glass(data):
    result = slidemeter.score(data / "faults/tinted-glass/cream.jpg", "regions", 1.3)
    assert result.document["quality"]["analysed_area_mm2"] == pytest.approx(0.45, abs=0.01)
    assert "input.light_corrected" in result.document["note_codes"]


def test_a_profile_takes_the_place_of_the_correction(section, tmp_path):
    photo = Image.fromarray(tinted(section, LIGHTS["filament"]))
    photo.save(path := tmp_path / "a.png", icc_profile=imagecodecs.cms_profile("srgb"))
    for colour, is_corrected in (((), True), ("icc", False)):
        codes = slidemeter.score(path, mpp=0.5, colour=colour).document["note_codes"]
        assert ("input.light_corrected" in codes) == is_corrected


def test_glass_that_a_scanner_left_black(data, tmp_path):
    path = data / "slides/scanner/CMU-1-Small-Region.svs"
    rgb = whole(as_seen(path, 0.499)[1])
    expected = as_seen(write_tiff(tmp_path / "a.tif", rgb), 0.499)[0].map.cells.sum()
    for top, left in np.ndindex(12, 9):
        tile = rgb[256 * top :, 256 * left :][:256, :256]
        tile *= tile.mean() < 235
    tissue, _ = as_seen(write_tiff(tmp_path / "b.tif", rgb, tile=(256, 256)), 0.499)
    assert tissue.light.surround.dark.cells.mean() > 0.3
    assert tissue.map.cells.sum() == pytest.approx(expected, rel=0.05)


def test_a_scanners_pixels_reach_the_networks_unchanged(data):
    names = "nuclei/monuseg", "nuclei/cryonuseg", "stils/bcss", "hemosiderin/fields_clean"
    images = [(i.image_path, i.mpp) for name in names for i in read_labelled_folder(data / name)]
    images += [(data / "slides/scanner/CMU-1-Small-Region.svs", 0.499)]
    images += [(data / "faults/dense-lymphocytes/turned.jpg", 0.22)]
    for path, mpp in images:
        tissue, grid = as_seen(path, mpp)
        assert (tissue.light.lamp, tissue.light.surround, tissue.fault()) == (None,) * 3, path
    assert np.array_equal(whole(grid), whole(Grid(open_slide(path), Scale(mpp, mpp, ""), mpp)))


@pytest.mark.parametrize("background", [0, 10, 35])
@pytest.mark.parametrize("colour", [(0.1, 0.2, 1), (1, 0.3, 1)])
def test_fluorescence_is_no_field_in_a_surround(drawn, tmp_path, background, colour):
    glow = tinted((drawn.labels[:1200, :1200, None] > 0) * 200, colour) + np.uint8(background)
    assert "fluorescence" in slidemeter.score(write_tiff(tmp_path / "a.tif", glow)).reason
