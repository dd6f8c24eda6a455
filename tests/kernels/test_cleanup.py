import itertools

import numpy as np
import pytest
from skimage import measure, morphology

import slidemeter_kernels as kernels
from support import masks


def parts_where(mask, holds):
    labels = measure.label(mask, connectivity=1)
    boxes = {region.label: region.bbox for region in measure.regionprops(labels)}
    return np.isin(labels, [label for label, box in boxes.items() if holds(*box)])


def by_scikit_image(mask, name, size):
    def is_small(top, left, bottom, right):
        return max(bottom - top, right - left) <= size

    def is_hole(*box):
        return is_small(*box) and min(*box[:2], *np.subtract(mask.shape, box[2:])) > 0

    if name == "fill_holes":
        return mask | parts_where(~mask, is_hole)
    if name.startswith("remove"):
        return mask & (parts_where(mask, is_small) == (name == "remove_large"))
    function = {"erode": "erosion", "dilate": "dilation", "open": "opening", "close": "closing"}
    return getattr(morphology, function[name])(mask, morphology.disk(size), mode="ignore")


@pytest.mark.parametrize("name", [name for name in kernels.CLEANUP_STEPS if name != "separate"])
@pytest.mark.parametrize("size", [1, 2, 7])
def test_each_step_equals_scikit_images(name, size):
    stack = np.stack([masks.blobs(seed, (45, 60)) for seed in range(6)])
    expected = [by_scikit_image(mask, name, size) for mask in stack]
    assert not np.array_equal(expected, stack)
    np.testing.assert_array_equal(kernels.clean_up(stack, [(name, size)]), expected)


@pytest.mark.parametrize("seed", range(12))
def test_tiles_with_the_stated_reach_equal_the_whole(seed):
    random = np.random.default_rng(seed)
    mask, boundary = masks.blobs(seed, (70, 80))[None], random.random((1, 70, 80)) < 0.02
    names = random.choice(kernels.CLEANUP_STEPS, 1 + seed % 3)
    steps = [(name, random.uniform(1, 9 if "_" in name else 2.5)) for name in names]
    whole, reach = kernels.clean_up(mask, steps, boundary), kernels.cleanup_reach(steps)
    for y, x in itertools.product(range(0, 70, 16), range(0, 80, 16)):
        top, left = max(y - reach, 0), max(x - reach, 0)
        window = np.s_[:, top : y + 16 + reach, left : x + 16 + reach]
        tile = kernels.clean_up(mask[window], steps, boundary[window])[:, y - top :, x - left :]
        np.testing.assert_array_equal(tile[:, :16, :16], whole[:, y : y + 16, x : x + 16])
