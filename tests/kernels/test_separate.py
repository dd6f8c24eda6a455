import itertools

import numpy as np
import pytest

import slidemeter_kernels as kernels
from support import masks
from support.references import THRESHOLDS, grown_by_scipy, random_maps


@pytest.mark.parametrize(
    ("seed", "zoom", "reach"), [*itertools.product(range(3), [1, 2, 3], [0, 6])]
)
def test_cores_grow_as_a_plain_dilation_does(seed, zoom, reach):
    maps = random_maps(seed)
    expected = grown_by_scipy(maps, zoom, reach)
    shapes = kernels.separate_instances(maps, THRESHOLDS, zoom, reach)
    assert len(shapes) > 5
    np.testing.assert_array_equal(masks.painted(shapes, expected.shape), expected)


@pytest.mark.parametrize("width", [31, 32, 64])
def test_growth_stays_in_its_row_at_the_end_of_a_word(width):
    maps = np.zeros((2, 20, width), np.uint8)
    maps[0], maps[1, 3, -2:], maps[1, 12, :2], maps[1, 16, 28:30] = 255, 255, 255, 255
    expected = grown_by_scipy(maps, 2, 9)
    shapes = kernels.separate_instances(maps, THRESHOLDS, 2, 9)
    assert len(shapes) == 3
    np.testing.assert_array_equal(masks.painted(shapes, expected.shape), expected)


@pytest.mark.parametrize("seed", range(8))
def test_tiles_that_overlap_by_a_pixel_merge_into_the_whole(seed):
    maps, tile, reach, margin = random_maps(seed), 5 + 3 * seed, 6, 5
    parts = []
    for y, x in itertools.product(range(0, 61, tile), range(0, 75, tile)):
        top, left = max(y - margin, 0), max(x - margin, 0)
        crop = maps[:, top : y + tile + margin, left : x + tile + margin]
        dy, dx = 2 * (y - top), 2 * (x - left)
        window = (dy, dx, dy + 2 * tile + 1, dx + 2 * tile + 1)
        shapes = kernels.separate_instances(crop, THRESHOLDS, 2, reach, window)
        parts.append(shapes.shifted(2 * top, 2 * left))
    merged = kernels.merge_overlapping(kernels.Shapes.concatenate(parts))
    expected = grown_by_scipy(maps, 2, reach)
    assert masks.same_partition(masks.painted(merged, expected.shape), expected)
    assert kernels.measure_shapes(merged)["area"].sum() == np.count_nonzero(expected)


@pytest.mark.parametrize(("level", "count"), [(0, 0), (255, 1)])
def test_uniform_maps(level, count):
    maps = np.full((2, 9, 9), level, np.uint8)
    assert len(kernels.separate_instances(maps, THRESHOLDS, 2, 6)) == count
