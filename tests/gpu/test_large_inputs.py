"""On a real GPU: many threads at once, against the CPU's kernels and scikit-image."""

import numpy as np
import pytest
from skimage import measure as reference

import slidemeter_kernels as kernels
from support import masks
from support.references import (
    THRESHOLDS,
    assert_equals_scikit_image,
    assert_same_shapes,
    assert_same_table,
    random_maps,
)

pytestmark = [pytest.mark.cuda, pytest.mark.gpu]
LARGE = {
    "nuclei": lambda: masks.nuclei(8192) > 0,
    "noise": lambda: np.random.default_rng(0).random((2048, 2051)) < 0.55,
    "checkerboard": lambda: np.indices((2048, 2048)).sum(axis=0) % 2 == 0,
    "giant": lambda: np.ones((8192, 8192), bool),
    "spiral": lambda: masks.spiral(1023),
}


def on_host(cuda, table):
    return {name: cuda.to_host(column) for name, column in table.items()}


@pytest.mark.parametrize("connectivity", [1, 2])
@pytest.mark.parametrize("case", LARGE)
def test_large_masks_equal_the_cpu_every_time(cuda, case, connectivity):
    mask = LARGE[case]()
    labels = reference.label(mask, connectivity=connectivity)
    table, on_device = kernels.measure(mask, connectivity), cuda.to_device(mask)
    for _ in range(2):
        assert np.array_equal(cuda.to_host(kernels.label(on_device, connectivity)), labels)
        assert_same_table(on_host(cuda, kernels.measure(on_device, connectivity)), table)


def test_labelled_nuclei_equal_scikit_image(cuda):
    labels = masks.nuclei(1000)
    measured = kernels.measure_labels(cuda.to_device(labels))
    assert_equals_scikit_image(on_host(cuda, measured), labels)


def test_a_batch_of_full_tiles_equals_the_cpu(cuda):
    maps = np.stack([random_maps(seed, (1040, 1040)) for seed in range(4)])
    on_device = cuda.to_device(maps)
    rest = [(0, 2048 * i) for i in range(4)], THRESHOLDS, 2, 12, (16, 16, 2065, 2065)
    found, expected = (kernels.separate_tiles(each, *rest) for each in (on_device, maps))
    assert_same_shapes(found.on_host(), expected)
    measured = on_host(cuda, kernels.measure_shapes(found))
    assert_same_table(measured, kernels.measure_shapes(expected))
    peaks, theirs = (kernels.find_peaks_in_tiles(each, 150, 3)[0] for each in (on_device, maps))
    np.testing.assert_array_equal([cuda.to_host(column) for column in peaks], theirs)


def test_a_contended_tally_loses_nothing(cuda):
    grades = np.random.default_rng(0).integers(0, 5, 5_000_000)
    counts = kernels.tally(cuda.xp.zeros(len(grades), int), cuda.to_device(grades), 1, 5)
    assert cuda.to_host(counts)[0].tolist() == np.bincount(grades).tolist()
