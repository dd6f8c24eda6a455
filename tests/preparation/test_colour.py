import hashlib

import imagecodecs
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from skimage import color, exposure

import slidemeter
import slidemeter_kernels as kernels
from slidemeter.preparation import normalisation
from slidemeter.preparation.colour import fit_colouring
from slidemeter.slides import open_slide
from slidemeter.slides.profile import icc_profile

STAINS = color.rgb_from_hed[:2] / np.linalg.norm(color.rgb_from_hed[:2], axis=1, keepdims=True)


def stained(strengths, stains=STAINS):
    """Pixels of each stain alone, and of mixtures."""
    amounts = np.random.default_rng(0).uniform(1.5, 2.5, (9000, 2))
    amounts[:1000, 0], amounts[1000:2000, 1], amounts[2000:] = 0, 0, amounts[2000:] / 3
    amounts *= strengths
    return np.rint(240 * np.exp(-amounts @ stains) - 1).astype(np.uint8), amounts


def test_deconvolution_recovers_the_stains_and_their_amounts():
    stains = np.array([STAINS[0], [0.22, 0.8, 0.558]])
    rgb, amounts = stained((1, 1), stains)
    np.testing.assert_allclose(normalisation.estimate_stains(rgb), stains, atol=0.02)
    np.testing.assert_allclose(normalisation.deconvolve(rgb, stains), amounts, atol=0.04)


@pytest.mark.parametrize("method", normalisation.NORMALISATIONS)
def test_the_table_undoes_a_fading_as_the_formula_does(data, method):
    path = min((data / "stils/brca_m2c/images").glob("TCGA-A7-A0DA*"))
    reference = np.array(Image.open(path)).reshape(-1, 3)
    faded = np.rint(240 * ((reference + 1.0) / 240) ** 0.75 - 1).astype(np.uint8)
    change, _ = normalisation.NORMALISATIONS[method](faded, reference)
    restored = kernels.recolour(faded, kernels.colour_table(change(kernels.table_colours())))
    assert np.abs(restored - change(faded)).mean() < 1
    assert np.abs(restored - change(faded).clip(0, 255)).max() < 4
    assert (
        np.abs(restored - reference.astype(int)).mean()
        < np.abs(faded - reference.astype(int)).mean() / 3
    )


def test_histogram_matching_equals_scikit_images():
    own, wanted = stained((0.6, 1))[0], stained((1, 0.7))[0]
    expected = exposure.match_histograms(own.astype(float), wanted.astype(float), channel_axis=1)
    assert np.abs(normalisation.histogram(own, wanted)[0](own) - expected).mean() < 1


def test_a_normalised_result_says_so_and_blocks_change_nothing(slide, crop, tmp_path):
    options = {"colour": "icc,reinhard", "colour_reference": crop(index=2)}
    result = slidemeter.score(slide, out=tmp_path, **options)
    colour = result.document["slide"]["colour"]
    assert (colour["method"], colour["reference"]["name"]) == ("reinhard", "crop.tif")
    assert "no ICC profile" in " ".join(result.document["notes"])
    assert "normalised (reinhard)" in (result.folder / "report.html").read_text()
    again = slidemeter.score(slide, block_size=5000, threads=1, **options)
    pd.testing.assert_frame_equal(again.objects, result.objects, check_exact=True)


@pytest.mark.parametrize("name", ["tagged.png", "tagged.jpg", "tagged.tif"])
def test_a_profile_is_applied_as_littlecms_applies_it(drawn, tmp_path, name):
    profile, rgb = imagecodecs.cms_profile("adobergb"), drawn.rgb[:200, :200].copy()
    Image.fromarray(rgb).save(tmp_path / name, icc_profile=profile)
    table, record = fit_colouring(open_slide(tmp_path / name), None, None, ["icc"], None, None)
    expected = imagecodecs.cms_transform(
        rgb, profile, imagecodecs.cms_profile("srgb"), colorspace="rgb"
    ).astype(int)
    assert (
        np.abs(kernels.recolour(rgb, table) - expected).max() <= 3 < np.abs(rgb - expected).mean()
    )
    assert record.icc_sha256 == hashlib.sha256(profile).hexdigest()


def test_a_scanners_profile_is_found(data):
    assert icc_profile(open_slide(data / "slides/scanner/tcga-cr-7395-jp2k.svs"))[36:40] == b"acsp"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"assay": "hemosiderin", "colour": "macenko", "colour_reference": "a.png"}, "the blue"),
        ({"colour": "macenko"}, "together with --colour-reference"),
        ({"colour": "vahadane"}, "not available"),
        ({"colour": "macenko", "colour_reference": "white.png"}, "too little stained tissue"),
    ],
)
def test_refusals(crop, tmp_path, monkeypatch, options, cause):
    monkeypatch.chdir(tmp_path)
    Image.new("RGB", (200, 200), "white").save("white.png")
    with pytest.raises(slidemeter.UsageError, match=cause):
        slidemeter.score(crop(), **options)
