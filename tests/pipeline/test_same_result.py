"""What must not matter does not. docs/slides.md states these tolerances."""

import os

import numpy as np
import pytest
from PIL import Image

from slidemeter.evaluation.labelled import read_labelled_folder
from slidemeter.pipeline.scorer import Scorer
from slidemeter.pipeline.settings import Settings
from slidemeter.slides.vips import write_pyramid
from support.inputs import write_tiff
from support.photos import GLASS, framed, tinted

# Set it higher to try more fields, as after a change of model.
SEEDS = range(int(os.environ.get("SLIDEMETER_SEEDS", 1)))
# For each assay: the folder and scale of its images, and how far each score may move.
ASSAYS = {
    "morphometry": (
        "nuclei/monuseg",
        {"count": {"rel": 0.1}, "area_mean_um2": {"rel": 0.05}, "area_sd_um2": {"rel": 0.1}},
    ),
    "stils": ("stils/bcss", {"stils_percent": {"abs": 5}}),
    "hemosiderin": ("hemosiderin/fields_clean", {"count": {"rel": 0.1}, "ths": {"abs": 10}}),
}


def flipped(rgb, random):
    return np.flip(rgb, random.integers(2))


def turned(rgb, random):
    return np.rot90(rgb, random.choice([1, 3]))


def on_more_glass(rgb, random):
    return framed(rgb, rgb[0, 0, 0], random.integers(0, 200, (2, 2)))


def on_black(rgb, random):
    return framed(rgb, 0, random.integers(0, 200, (2, 2)))


def mildly_tinted(rgb, random):
    warmth = random.uniform(-0.08, 0.08) * np.array([1, 0.3, -1])
    return tinted(rgb, (1 + warmth - warmth.max()) * random.uniform(0.92, 1))


@pytest.fixture(scope="module", params=ASSAYS)
def scorer(request):
    with Scorer(Settings(request.param)) as scorer:
        yield scorer


@pytest.fixture(scope="module", params=SEEDS)
def field(request, scorer, data, tmp_path_factory):
    """A seeded choice of real image, in a margin of glass, with its scale and its scores."""
    random, assay = np.random.default_rng(request.param), scorer.settings.assay
    images = read_labelled_folder(data / ASSAYS[assay][0])
    image = images[0 if assay == "hemosiderin" else random.integers(len(images))]
    rgb = framed(image.read_rgb(), GLASS, random.integers(40, 80, (2, 2)))
    result = scorer.score([write_tiff(tmp_path_factory.mktemp("field") / "a.tif", rgb, image.mpp)])
    assert result.status == "scored"
    return rgb, image.mpp, result.scores, request.param


def assert_within_tolerance(scorer, path, expected):
    scores = scorer.score([path]).scores
    for key, tolerance in ASSAYS[scorer.settings.assay][1].items():
        assert scores[key] == pytest.approx(expected[key], **tolerance), key


@pytest.mark.parametrize("change", [flipped, turned, on_more_glass, on_black, mildly_tinted])
def test_a_change_of_the_picture(scorer, field, change, tmp_path):
    rgb, mpp, expected, seed = field
    path = write_tiff(tmp_path / "a.tif", change(rgb, np.random.default_rng(seed)), mpp)
    assert_within_tolerance(scorer, path, expected)


def test_a_lossy_pyramid(scorer, field, tmp_path, request):
    if scorer.settings.assay == "morphometry":
        request.applymarker(pytest.mark.xfail(reason="the shipped model misses this; see its card"))
    rgb, mpp, expected, _ = field
    write_pyramid(rgb, tmp_path / "a.tif", mpp)
    assert_within_tolerance(scorer, tmp_path / "a.tif", expected)


def test_another_tile_size_changes_nothing(scorer, field, tmp_path):
    rgb, mpp, expected, seed = field
    tile = tuple(16 * np.random.default_rng(seed).integers(2, 40, 2))
    path = write_tiff(tmp_path / "a.tif", rgb, mpp, tile=tile, compression="zstd")
    assert scorer.score([path]).scores == expected


def test_another_lossless_container_changes_nothing(crop, drawn, tmp_path):
    with Scorer(Settings(mpp=0.25)) as scorer:
        expected = scorer.score([crop()]).scores
        for suffix in ("png", "bmp", "webp", "jp2"):
            Image.fromarray(drawn.rgb[:448, :448]).save(tmp_path / f"a.{suffix}", lossless=True)
            assert scorer.score([tmp_path / f"a.{suffix}"]).scores == expected
    assert expected["count"] > 20
