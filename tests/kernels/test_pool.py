import numpy as np
import pytest
from scipy import ndimage

import slidemeter_kernels as kernels


def shapes_of(labels):
    runs, values = kernels.label_runs(labels)
    return kernels.Shapes.grouped(runs, values)


@pytest.mark.parametrize("cell_px", [1, 3, 8])
def test_sums_are_those_of_the_enlarged_cells_within_the_windows(cell_px):
    random = np.random.default_rng(cell_px)
    labels, count = ndimage.label(ndimage.gaussian_filter(random.random((96, 144)), 2) > 0.51)
    cells = random.integers(0, 256, (96 // cell_px, 144 // cell_px, 5), np.uint8)
    tiles = np.stack([cells[:, : 96 // cell_px], cells[:, 48 // cell_px :]])
    windows = [(5, 2, 90, 70), (5, 70, 90, 141)]
    sums = kernels.pool_cells(shapes_of(labels), tiles, cell_px, [(0, 0), (0, 48)], windows)

    pixels = np.dstack([cells.repeat(cell_px, 0).repeat(cell_px, 1), np.ones_like(labels)])
    read, pixels = labels[5:90, 2:141], pixels[5:90, 2:141]
    assert count > 10
    assert sums.tolist() == [pixels[read == i + 1].sum(axis=0).tolist() for i in range(count)]


def test_a_window_outside_its_tile_is_refused():
    shapes, cells = shapes_of(np.ones((4, 4), int)), np.zeros((1, 2, 2, 1), np.uint8)
    with pytest.raises(ValueError, match="within its tile"):
        kernels.pool_cells(shapes, cells, 2, [(0, 0)], [(0, 0, 5, 4)])


def test_sums_follow_the_shapes_that_are_merged():
    runs = np.array([[0, 0, 3], [5, 0, 3], [0, 2, 6], [0, 6, 8]], np.int32)
    merged, sums = kernels.merge_with_sums(kernels.Shapes(runs, np.arange(5)), np.c_[[1, 2, 4, 8]])
    assert (merged.areas().tolist(), sums.tolist()) == ([6, 3, 2], [[5], [2], [8]])
