import numpy as np
import onnx
import pandas as pd
import pytest
import tifffile
from onnx import numpy_helper
from skimage import filters, measure

import slidemeter
import slidemeter_kernels as kernels
from slidemeter.cli import main
from slidemeter.evaluation.matching import match
from slidemeter.inference.manifest_file import load_model
from support import masks
from support.foreign_models import MEAN, SD, write_foreign
from support.inputs import write_tiff

CROPPED = 'output_px = 216\noutput_covers = "centre"'


@pytest.fixture
def image(drawn, tmp_path):
    """Its file, and scikit-image's nuclei in it."""
    rgb = drawn.rgb[:500, 20:630].copy()
    rgb[..., 1] = 160 - 108 * filters.gaussian(drawn.labels[:500, 20:630] > 0)
    labels = measure.label(rgb[..., 1] < 100, connectivity=1)
    labels[np.bincount(labels.ravel())[labels] < 7 * 16] = 0
    return write_tiff(tmp_path / "image.tif", rgb), labels


def labels_by(model, path, tmp_path):
    result = slidemeter.score(path, model=model, out=tmp_path / "out", export="labels")
    return tifffile.imread(result.folder / "labels.tif")


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"kind": "probabilities", "opset": 9},
        {"kind": "two classes", "table": "channel = 1"},
        {"kind": "two classes", "table": "channel = 1", "opset": 18},
        {"kind": "mask"},
        {"crop": 20, "table": CROPPED},
    ],
    ids=str,
)
def test_its_mask_gives_scikit_images_objects_across_seams(image, tmp_path, options):
    path, expected = image
    found = labels_by(write_foreign(tmp_path / "model", **options), path, tmp_path)
    assert len(np.unique(expected)) > 50
    assert masks.same_partition(found, expected)


def test_an_output_of_half_the_resolution_lands_in_place(image, tmp_path):
    model = write_foreign(tmp_path / "model", 'output_px = 128\noutput_covers = "whole"', step=2)
    assert np.median(match(labels_by(model, image[0], tmp_path), image[1]).ious) > 0.965


@pytest.mark.parametrize(
    ("options", "edit", "field"),
    [
        ({}, ("input_px = 256", "input_px = 512"), "network.input_px"),
        ({"crop": 20}, None, "network.output_px"),
        ({"crop": 20, "table": "output_px = 216"}, None, "network.output_covers"),
        ({}, ('"logits"', '"probabilities"'), "network.output"),
        ({"kind": "probabilities"}, ('"probabilities"', '"logits"'), "network.output"),
        ({"kind": "two classes"}, None, "network.channel"),
        ({"table": "channel = 1"}, None, "network.channel"),
        ({}, ("[0.7,", "[178,"), "network.mean"),
        ({}, ("sd =", "std ="), "network.sd"),
        ({"table": "size = 3"}, None, "network.size"),
        ({}, ("mpp = 0.25", "mpp = 0.25\ntile_px = 256"), "tile_px"),
        ({}, ("mpp = 0.25", ""), "mpp"),
    ],
)
def test_a_manifest_that_does_not_fit_names_its_field(crop, tmp_path, options, edit, field):
    manifest = write_foreign(tmp_path / "model", **options) / "model.toml"
    manifest.write_text(manifest.read_text().replace(*edit or ("", "")))
    with pytest.raises(slidemeter.UsageError, match=f"`{field}`"):
        slidemeter.score(crop(), model=manifest.parent)


def test_a_converted_model_gives_the_same_objects(image, tmp_path):
    theirs, ours = write_foreign(tmp_path / "model", CROPPED, crop=20), tmp_path / "converted"
    assert main(["convert", str(theirs), "--out", str(ours)]) == 0
    pd.testing.assert_frame_equal(
        *(slidemeter.score(image[0], model=m).objects for m in (theirs, ours))
    )
    assert main(["convert", str(theirs), "--out", str(ours)]) == 2


def test_clean_up_across_seams_equals_that_of_the_whole_mask(image, tmp_path):
    steps = [("fill_holes", 2), ("close", 0.75), ("erode", 0.5), ("remove_large", 7.5)]
    table = "".join(f'[[cleanup]]\nstep = "{name}"\num = {um}\n' for name, um in steps)
    found = labels_by(write_foreign(tmp_path / "model", table), image[0], tmp_path)
    mask = tifffile.imread(image[0])[None, ..., 1] < 100
    cleaned = kernels.clean_up(mask, [(name, 4 * um) for name, um in steps])[0]
    expected = measure.label(cleaned, connectivity=1)
    expected[np.bincount(expected.ravel())[expected] < 7 * 16] = 0
    assert 20 < len(np.unique(expected)) < len(np.unique(image[1]))
    # Beyond the image's edge, this network sees a mirror image.
    assert masks.same_partition(found[48:-48, 48:-48], expected[48:-48, 48:-48])


def test_a_boundary_class_parts_touching_nuclei(tmp_path):
    rgb = np.full((300, 400, 3), (226, 160, 200), np.uint8)
    rgb[180:220, 150:230], rgb[180:220, 188:192] = (92, 52, 140), (20, 52, 140)
    model = write_foreign(tmp_path / "model", "channel = 1", kind="two classes")
    network = onnx.load(model / "theirs.onnx")
    weights, bias = map(numpy_helper.to_array, network.graph.initializer)
    is_dark_red = np.array([-200.0 * SD[0], 0, 0]).reshape(1, 3, 1, 1)
    arrays = np.vstack([weights, is_dark_red]), np.append(bias, 200 * (60 / 255 - MEAN[0]))
    for stored, array in zip(network.graph.initializer, arrays, strict=True):
        stored.CopyFrom(numpy_helper.from_array(array.astype("f4"), stored.name))
    onnx.save(network, model / "theirs.onnx")
    path, text = write_tiff(tmp_path / "pair.tif", rgb), (model / "model.toml").read_text()
    for more, width_px in (("", 40), ('[[cleanup]]\nstep = "separate"', 38)):
        (model / "model.toml").write_text(f"{text}boundary_channel = 2\n{more}")
        assert (
            slidemeter.score(path, model=model, quality=False).objects.area_um2.tolist()
            == [40 * width_px / 16] * 2
        )


def test_weights_in_a_file_of_their_own_are_read_and_hashed(image, tmp_path):
    model = write_foreign(tmp_path / "model")
    graph = onnx.load(model / "theirs.onnx")
    onnx.save(
        graph, model / "theirs.onnx", save_as_external_data=True, location="w", size_threshold=0
    )
    assert masks.same_partition(labels_by(model, image[0], tmp_path), image[1])
    before = load_model(model).sha256
    (model / "w").write_bytes((model / "w").read_bytes()[::-1])
    assert load_model(model).sha256 != before
