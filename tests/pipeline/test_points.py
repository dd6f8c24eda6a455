from dataclasses import replace

import numpy as np
import pytest

from slidemeter.inference.devices.cpu import Device
from slidemeter.inference.manifest_file import load_model
from slidemeter.pipeline.detectors.points import PointFinder
from slidemeter.pipeline.tiling import Tile
from slidemeter.slides import Box, Scale


def test_a_point_takes_the_likeliest_of_any_number_of_classes():
    classes = ("cell", "tumour", "Ki-67⁺", "stromal")
    model = replace(load_model("macrophages"), classes=classes, map_px=1)
    maps = np.zeros((1, 4, 64, 64), np.uint8)
    for column, levels in ((10, (51, 204, 0)), (30, (20, 30, 153)), (50, (102, 60, 90))):
        maps[0, 0, 20, column] = 255
        maps[0, 1:, :, column - 5 : column + 5] = np.reshape(levels, (3, 1, 1))
    finder = PointFinder(model, Device([], None), Scale(1, 1, ""), 64, 64)
    found = finder.in_tiles([Tile(0, 0, Box(0, 0, 64, 64), Box(0, 0, 64, 64))], maps)
    assert list(found["x"]) == [10.5, 30.5, 50.5]
    assert list(found["class"]) == ["Ki-67⁺", "stromal", "tumour"]
    assert list(found["class_probability"]) == pytest.approx([0.8, 0.6, 0.4])
