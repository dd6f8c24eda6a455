"""Installs `ki67_assay` as pip would, with a network that goes by colour."""

import os
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
import tomli_w
from onnx import TensorProto, helper, numpy_helper
from skimage.draw import disk

from slidemeter.assays import registry
from support.inputs import write_tiff

CLASSES = ["Ki-67⁺", "Ki-67⁻", 'not "tumour"']
COLOURS = [(190, 60, 30), (40, 60, 190), (50, 60, 50)]


def write_model(folder, **changes):
    """A nucleus is where green is low. Its cell values are red, blue and a constant 110."""
    weights = [[0, 0, 1, 0, 0], [-10, -10, 0, 0, 0], [0, 0, 0, 1, 0]]
    constants = {"w": weights, "b": [1500, 1500, 0, 0, 110], "low": 0, "high": 255}
    constants = {name: np.array(value, "f4") for name, value in constants.items()}
    constants |= {"two_and_three": np.array([2, 3]), "planes_first": np.array([0, 3, 1, 2])}
    nodes = [
        helper.make_node("Cast", ["image"], ["rgb"], to=TensorProto.FLOAT),
        helper.make_node("MatMul", ["rgb", "w"], ["weighted"]),
        helper.make_node("Add", ["weighted", "b"], ["levels"]),
        helper.make_node("Clip", ["levels", "low", "high"], ["clipped"]),
        helper.make_node("Cast", ["clipped"], ["bytes"], to=TensorProto.UINT8),
        helper.make_node("Split", ["bytes", "two_and_three"], ["finding", "cells"], axis=3),
        helper.make_node("Transpose", ["finding"], ["planes"], perm=[0, 3, 1, 2]),
        helper.make_node("Shape", ["image"], ["image_shape"]),
        helper.make_node("Gather", ["image_shape", "planes_first"], ["packed_shape"]),
        helper.make_node("Reshape", ["cells", "packed_shape"], ["packed"]),
        helper.make_node("Concat", ["planes", "packed"], ["maps"], axis=1),
    ]
    graph = helper.make_graph(
        nodes,
        "by_colour",
        [helper.make_tensor_value_info("image", TensorProto.UINT8, ["n", "y", "x", 3])],
        [helper.make_tensor_value_info("maps", TensorProto.UINT8, ["n", 5, "y", "x"])],
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    (folder / "1").mkdir(parents=True)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=7)
    onnx.save(model, folder / "1/model.onnx")
    manifest = {"format": 1, "task": "instances", "stain": "Ki-67", "limits": "It goes by colour."}
    manifest |= {"mpp": 0.25, "finest_mpp": 0.1, "coarsest_mpp": 0.6, "growth_um": 0}
    manifest |= {"tile_px": 512, "halo_px": 8, "stride_px": 8, "thresholds": [0.5, 0.5]}
    manifest |= {"classes": ["foreground", "core"], "cell_classes": CLASSES}
    (folder / "model.toml").write_text(tomli_w.dumps(manifest | changes), "utf-8")
    return folder


@pytest.fixture
def model_writer():
    return write_model


@pytest.fixture(scope="module", autouse=True)
def site(tmp_path_factory):
    """A folder on the path of this process and of those that it starts."""
    site = tmp_path_factory.mktemp("site")
    write_model(
        shutil.copytree(Path(__file__).with_name("ki67_assay"), site / "ki67_assay") / "model"
    )
    (info := site / "ki67_assay-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: ki67-assay\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[slidemeter.assays]\nki67 = ki67_assay\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(site)
        patch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
        registry._packages.cache_clear()
        yield site
    registry._packages.cache_clear()


@pytest.fixture(scope="module")
def stained(tmp_path_factory):
    """A slide of 100 mottled nuclei: 40 stained, 50 unstained and 10 of another kind.

    Every fourth is small, at under 20 µm². Also gives the pixels and each nucleus's label.
    """
    random, labels = np.random.default_rng(0), np.zeros((700, 700), np.int32)
    rgb = np.full((700, 700, 3), (215, 190, 205), np.uint8)
    for index, kind in enumerate([0] * 40 + [1] * 50 + [2] * 10):
        centre = 45 + 67 * np.array(divmod(index, 10))
        inside = disk(centre, 8 if index % 4 == 0 else 22)
        rgb[inside] = COLOURS[kind] + random.integers(-25, 25, (len(inside[0]), 3))
        labels[inside] = index + 1
    return write_tiff(tmp_path_factory.mktemp("slide") / "stained.tif", rgb), rgb, labels
