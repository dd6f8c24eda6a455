"""Small enough for the simulator and for compute-sanitizer."""

import numpy as np
import pytest
from scipy import ndimage
from skimage import measure as reference

import slidemeter_kernels as kernels
from support import masks
from support.references import (
    THRESHOLDS,
    assert_equals_scikit_image,
    assert_same_shapes,
    assert_same_table,
    grown_by_scipy,
    random_maps,
)

pytestmark = pytest.mark.cuda


@pytest.mark.parametrize("connectivity", [1, 2])
@pytest.mark.parametrize("case", [*masks.NAMED, *range(4)])
def test_masks_equal_scikit_image_and_the_cpu(cuda, case, connectivity):
    mask = masks.NAMED[case] if case in masks.NAMED else masks.blobs(case, (31, 70))
    labels, on_device = reference.label(mask, connectivity=connectivity), cuda.to_device(mask)
    np.testing.assert_array_equal(cuda.to_host(cuda.label(on_device, connectivity)), labels)
    measured = {k: cuda.to_host(v) for k, v in cuda.measure(on_device, connectivity).items()}
    assert_equals_scikit_image(measured, labels)
    assert_same_table(measured, kernels.measure(mask, connectivity))


@pytest.mark.parametrize("dtype", ["u1", "i2", "u4", "i8"])
def test_touching_scattered_and_negative_labels(cuda, dtype):
    random = np.random.default_rng(0)
    labels = random.integers(1, 60, (20, 67)) * 2 * (random.random((20, 67)) < 0.3)
    labels[5:12, 20:32], labels[5:12, 32:64], labels[0, :5] = 7, 3, -3 * (dtype[0] == "i")
    measured = cuda.measure_labels(cuda.to_device(labels.astype(dtype)))
    assert_equals_scikit_image({k: cuda.to_host(v) for k, v in measured.items()}, labels.clip(0))


@pytest.mark.parametrize("scale", [np.uint8(255), np.int32(256), np.float32(0.5), np.int8(-1)])
def test_any_non_zero_value_is_foreground(cuda, scale):
    mask = masks.blobs(4, (20, 40))
    values = (mask * scale).astype(scale.dtype)
    values[:, ::2] = np.where(mask[:, ::2], 1, 0)
    labels = cuda.to_host(cuda.label(cuda.to_device(values)))
    np.testing.assert_array_equal(labels, reference.label(mask))


@pytest.mark.parametrize("shape", [(0, 0), (0, 5), (5, 0)])
def test_images_without_pixels(cuda, shape):
    assert cuda.label(cuda.xp.zeros(shape, bool)).shape == shape
    assert len(cuda.measure(cuda.xp.zeros(shape, bool))["area"]) == 0
    assert len(cuda.measure_labels(cuda.xp.zeros(shape, int))["area"]) == 0


def test_bad_arguments_are_refused_as_on_the_cpu(cuda):
    with pytest.raises(ValueError, match="connectivity"):
        cuda.label(cuda.xp.zeros((3, 3), bool), 3)
    with pytest.raises(ValueError, match="rows and columns"):
        cuda.measure(cuda.xp.zeros((3, 3, 3), bool))
    with pytest.raises(TypeError, match="integers"):
        cuda.measure_labels(cuda.xp.zeros((3, 3)))


@pytest.mark.parametrize(("zoom", "reach"), [(1, 6), (2, 0), (2, 5), (3, 3)])
def test_cores_grow_as_a_plain_dilation_does(cuda, zoom, reach):
    maps = random_maps(zoom, (22, 27))
    expected = grown_by_scipy(maps, zoom, reach)
    shapes = cuda.separate_instances(cuda.to_device(maps), THRESHOLDS, zoom, reach).on_host()
    assert len(shapes) > 1
    np.testing.assert_array_equal(masks.painted(shapes, expected.shape), expected)


@pytest.mark.parametrize("window", [None, (3, 5, 30, 29), (0, 0, 99, 99), (4, 4, 4, 9)])
def test_a_stack_of_tiles_equals_the_cpu(cuda, window):
    maps = np.stack([random_maps(seed, (17, 19)) for seed in range(4)])
    maps[1], maps[2] = 0, 255
    rest = [(0, 0), (0, 50), (70000, 90000), (5, 200)], THRESHOLDS, 2, 3, window
    found = cuda.separate_tiles(cuda.to_device(maps), *rest)
    assert_same_shapes(found.on_host(), kernels.separate_tiles(maps, *rest))


@pytest.mark.parametrize("bounds", [(3, 40), (0, 9999), (5000, 6000)])
def test_the_size_filter(cuda, bounds):
    mask = masks.blobs(0, (40, 60))
    shapes = kernels.components(kernels.mask_runs(mask))
    regions = reference.regionprops(reference.label(mask))
    kept = [region for region in regions if bounds[0] <= region.area <= bounds[1]]
    on_device = cuda.DeviceShapes(cuda.to_device(shapes.runs), cuda.to_device(shapes.offsets))
    fitting, oversized = on_device.shifted(0, 0).sized(*bounds)
    assert cuda.to_host(fitting.areas()).tolist() == [region.area for region in kept]
    assert oversized == sum(region.area > bounds[1] for region in regions)
    assert_same_shapes(fitting.on_host(), shapes.sized(*bounds)[0])


@pytest.mark.parametrize("window", [None, (2, 3, 15, 99)])
def test_peaks_equal_scipy_and_the_cpu(cuda, window):
    maps = np.stack([random_maps(seed, (21, 25)) for seed in range(3)])
    maps[2, 0] = 200  # one plateau
    found, tiles = cuda.find_peaks_in_tiles(cuda.to_device(maps), 120, 2.5, window)
    expected, their_tiles = kernels.find_peaks_in_tiles(maps, 120, 2.5, window)
    np.testing.assert_array_equal([cuda.to_host(column) for column in found], expected)
    np.testing.assert_array_equal(cuda.to_host(tiles), their_tiles)

    heat = np.random.default_rng(0).permutation(256).astype(np.uint8).reshape(16, 16)
    disc = np.hypot(*np.mgrid[-2:3, -2:3]) <= 2.5
    is_highest = heat == ndimage.maximum_filter(heat, footprint=disc, mode="constant")
    peaks = cuda.find_peaks(cuda.to_device(heat), cuda.to_device(heat), 240, 2.5)
    assert cuda.to_host(peaks.height).tolist() == heat[is_highest & (heat >= 240)].tolist()


def test_tally_equals_a_histogram(cuda):
    zones, classes = np.random.default_rng(0).integers(-1, 6, (2, 900))
    expected = np.histogram2d(zones, classes, [np.arange(4) - 0.5, np.arange(6) - 0.5])[0]
    counts = cuda.tally(cuda.to_device(zones), cuda.to_device(classes), 3, 5)
    np.testing.assert_array_equal(cuda.to_host(counts), expected)


def test_launches_do_not_grow_with_tiles_or_objects(cuda, launches):
    counts = []
    for tiles in (1, 4):
        maps = cuda.to_device(np.stack([random_maps(seed, (16, 16)) for seed in range(tiles)]))
        launches.clear()
        cuda.measure_shapes(cuda.separate_tiles(maps, [(0, 0)] * tiles, THRESHOLDS, 1, 2))
        cuda.find_peaks_in_tiles(maps, 120, 2.5)
        counts.append(len(launches))
    assert counts[0] == counts[1] > 0


def test_the_public_names_follow_the_array(cuda, launches):
    class Simulated(np.ndarray):
        __cuda_array_interface__ = None

    mask = masks.blobs(1, (9, 12))
    on_device = mask.view(Simulated) if cuda.IS_SIMULATED else cuda.to_device(mask)
    assert isinstance(kernels.label(mask), np.ndarray)
    assert not launches
    for call in (
        lambda: kernels.label(mask=on_device),
        lambda: kernels.measure(on_device)["solidity"],
        lambda: kernels.measure_labels(on_device.astype(int))["area"],
        lambda: kernels.tally(on_device, on_device, 2, 2),
    ):
        launches.clear()
        assert isinstance(call(), cuda.xp.ndarray)
        assert launches
