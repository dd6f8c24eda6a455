import numpy as np
import pytest
from PIL import Image

import slidemeter_kernels as kernels

RGB = np.random.default_rng(0).integers(40, 216, (240, 240, 3), np.uint8)


def resampled(taps):
    return kernels.resample(RGB[taps.start : taps.stop, taps.start : taps.stop], taps, taps)


@pytest.mark.parametrize(("step", "repeat"), [(2, 1), (16, 1), (1.5, 2), (2.4, 5)])
def test_area_taps_average_what_they_cover(step, repeat):
    side = round(step * repeat)
    fine = RGB.repeat(repeat, 0).repeat(repeat, 1)[: 12 * side, : 12 * side]
    expected = fine.reshape(12, side, 12, side, 3).mean(axis=(1, 3))
    np.testing.assert_allclose(resampled(kernels.area_taps(0, 12, step)), expected, atol=0.6)


@pytest.mark.parametrize("size", [240, 250, 300])
def test_cubic_taps_agree_with_pillow(size):
    expected = np.array(Image.fromarray(RGB).resize((size, size), Image.Resampling.BICUBIC))
    actual = resampled(kernels.cubic_taps(5, 200, 240 / size))
    np.testing.assert_allclose(actual.astype(int), expected[5:200, 5:200], atol=1)


@pytest.mark.parametrize("taps", [kernels.area_taps, kernels.cubic_taps])
def test_a_part_equals_that_part_of_the_whole(taps):
    whole, part = resampled(taps(2, 100, 1.9787)), resampled(taps(37, 61, 1.9787))
    np.testing.assert_array_equal(part, whole[35:59, 35:59])
