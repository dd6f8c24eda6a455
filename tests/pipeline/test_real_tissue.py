from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import slidemeter
from slidemeter.evaluation.labelled import read_labelled_folder
from slidemeter.evaluation.robustness import median_changes
from slidemeter.evaluation.run import evaluate
from slidemeter.pipeline.settings import Settings
from slidemeter.preparation.tissue import find_tissue
from slidemeter.slides import Scale, open_slide
from slidemeter_kernels import measure_labels


@pytest.fixture(scope="module")
def monuseg(data):
    images = read_labelled_folder(data / "nuclei/monuseg")
    return images, evaluate(images, Settings()).document


def test_accuracy_on_unseen_labs_does_not_fall(monuseg):
    """The card has the figures, and the targets that they miss."""
    images, document = monuseg
    assert document["figures"]["f1"] >= 0.72
    assert document["scores"]["area_sd_um2"]["median_scatter_percent"] <= 8
    assert max(median_changes(images, Settings()).values()) <= 5


@pytest.mark.xfail(strict=True, reason="the shipped model misses this; its card has the figure")
def test_area_sd_is_within_a_tenth_on_unseen_labs(monuseg):
    assert monuseg[1]["scores"]["area_sd_um2"]["median_error_percent"] <= 10


@pytest.mark.parametrize("name", ["consep", "tnbc", "nuinsseg"])
def test_labelled_nuclei_lie_in_tissue(data, name):
    inside, images = [], read_labelled_folder(data / "nuclei" / name)
    with ThreadPoolExecutor(1) as pool:
        for image in images[:: len(images) // 40 + 1]:
            scale, nuclei = Scale(image.mpp, image.mpp, ""), measure_labels(image.read_values())
            tissue = find_tissue(open_slide(image.image_path), scale, pool).map
            x, y = (nuclei[f"centroid_{axis}"] * image.mpp for axis in ("column", "row"))
            inside += tissue.at(x, y).tolist()
    assert np.mean(inside) >= 0.999


def test_a_real_slide_and_its_dicom_copy_agree(data):
    svs, dicom = (
        slidemeter.score(data / "slides" / name)
        for name in ("scanner/CMU-1-Small-Region.svs", "derived/dicom-sparse")
    )
    assert svs.document["slide"]["mpp"] == 0.499
    assert 0.4 < svs.document["quality"]["analysed_area_mm2"] < 0.8  # of 1.64 mm²
    for key in ("count", "area_mean_um2", "area_median_um2"):
        assert dicom.scores[key] == pytest.approx(svs.scores[key], rel=0.05)


def test_pigment_is_not_outlined(data):
    plain, pigment = (
        slidemeter.score(data / f"faults/pigment/{name}.jpg", mpp=0.25).scores
        for name in ("plain", "pigment")
    )
    for key in ("count", "area_sd_um2"):
        assert pigment[key] == pytest.approx(plain[key], rel=0.05)
