import numpy as np
import pytest
from scipy import ndimage

import slidemeter_kernels as kernels


@pytest.mark.parametrize("seed", range(12))
def test_peaks_are_scipys_local_maxima(seed):
    random = np.random.default_rng(seed)
    heat = random.integers(0, random.choice([3, 256]), random.integers(1, 40, 2)).astype(np.uint8)
    radius, threshold = random.uniform(1, 4), heat.max() / 2
    y, x = np.ogrid[-4:5, -4:5]
    ranked = heat.astype(int) * heat.size - np.arange(heat.size).reshape(heat.shape)
    highest = ndimage.maximum_filter(
        ranked, footprint=np.hypot(y, x) <= radius, mode="constant", cval=-1e6
    )
    expected = np.argwhere((ranked == highest) & (heat >= threshold))
    peaks = kernels.find_peaks(heat, heat, threshold, radius)
    assert np.array_equal(peaks.height, heat[*expected.T])
    assert np.abs(np.column_stack([peaks.row, peaks.column]) - expected).max() <= 1


def test_a_peak_between_pixels_and_its_value():
    heat, values = np.zeros((2, 7, 7), np.uint8)
    heat[3, 3:5], values[3, 3:5] = 200, (100, 200)
    peaks = kernels.find_peaks(heat, values, 100, 2)
    assert np.ravel(peaks) == pytest.approx([3, 3.5, 200, 150], abs=0.02)
    assert len(kernels.find_peaks(heat, values, 100, 2, (0, 4, 7, 7)).row) == 0


def test_tally_is_a_histogram():
    zones, classes = np.random.default_rng(0).integers(-1, 7, (2, 999))
    expected = np.histogram2d(zones, classes, [np.arange(7) - 0.5, np.arange(5) - 0.5])[0]
    assert np.array_equal(kernels.tally(zones, classes, 6, 4), expected)


@pytest.mark.parametrize("radius", [0, 1, 2.9, 5, 25])
def test_within_distance_is_euclidean(radius):
    mask = np.random.default_rng(1).random((70, 91)) < 0.002
    assert np.array_equal(
        kernels.within_distance(mask, radius), ndimage.distance_transform_edt(~mask) <= radius
    )
    assert not kernels.within_distance(np.zeros((3, 4), bool), radius).any()
