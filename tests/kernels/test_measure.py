import numpy as np
import pytest
from PIL import Image
from skimage import measure as reference

import slidemeter_kernels as kernels
from support import masks
from support.references import assert_equals_scikit_image


@pytest.mark.parametrize("connectivity", [1, 2])
@pytest.mark.parametrize("case", [*masks.NAMED, *range(20)])
def test_masks_equal_scikit_image(case, connectivity):
    mask = masks.NAMED[case] if case in masks.NAMED else masks.blobs(case)
    labels = reference.label(mask, connectivity=connectivity)
    np.testing.assert_array_equal(kernels.label(mask, connectivity), labels)
    assert_equals_scikit_image(kernels.measure(mask, connectivity), labels)


@pytest.mark.parametrize("dtype", ["u1", "u2", "i4", "u4", "i8", ">u2"])
def test_touching_scattered_and_missing_labels(dtype):
    random = np.random.default_rng(0)
    labels = random.integers(1, 120, (40, 53)) * 2 * (random.random((40, 53)) < 0.2)
    labels[5:20, 5:12], labels[5:20, 12:30] = 7, 3
    assert_equals_scikit_image(kernels.measure_labels(labels.astype(dtype)), labels)


def test_huge_ids_cost_no_memory():
    measured = kernels.measure_labels(np.array([[2**60, 2**60, 0, 5]]))
    assert measured["label"].tolist() == [5, 2**60]
    assert measured["area"].tolist() == [1, 2]


@pytest.mark.parametrize("scale", [np.uint8(255), np.int32(256), np.float32(0.5), np.int8(-1)])
def test_any_non_zero_value_is_foreground(scale):
    mask = masks.blobs(4)
    np.testing.assert_array_equal(kernels.label(mask * scale), reference.label(mask))


@pytest.mark.parametrize("shape", [(0, 0), (0, 5), (5, 0)])
def test_images_without_pixels(shape):
    assert kernels.label(np.zeros(shape, bool)).shape == shape
    assert len(kernels.measure(np.zeros(shape, bool))["area"]) == 0
    assert len(kernels.measure_labels(np.zeros(shape, int))["area"]) == 0


def test_one_object_of_8192_squared():
    mask = np.ones((8192, 8192), bool)
    mask[1000:5000, 3000:] = False
    measured = kernels.measure(mask)
    rows, columns, index = mask.sum(axis=1), mask.sum(axis=0), np.arange(8192.0)
    area = int(rows.sum())
    y, x = index - index @ rows / area, index - index @ columns / area
    xy = -y[1000:5000].sum() * x[3000:].sum() + y.sum() * x.sum()
    minor, major = np.linalg.eigvalsh([[y**2 @ rows, xy], [xy, x**2 @ columns]])
    assert measured["area"].tolist() == [area]
    assert measured["solidity"].tolist() == [area / 8192**2]
    assert measured["eccentricity"][0] == pytest.approx(np.sqrt(1 - minor / major), abs=1e-9)


def test_slide_coordinates_change_no_shape():
    shapes = kernels.components(kernels.mask_runs(masks.blobs(5, (90, 90))))
    near, far = (kernels.measure_shapes(s) for s in (shapes, shapes.shifted(2**30, 2**30)))
    for name in ("area", "solidity", "eccentricity"):
        np.testing.assert_array_equal(near[name], far[name])


@pytest.mark.parametrize("name", ["monuseg", "cryonuseg", "consep", "tnbc", "nuinsseg"])
def test_real_labels_equal_scikit_image(data, name):
    for path in sorted((data / "nuclei" / name / "labels").glob("*.png"))[:4]:
        labels = np.array(Image.open(path))
        assert_equals_scikit_image(kernels.measure_labels(labels), labels)
        assert_equals_scikit_image(kernels.measure(labels), reference.label(labels > 0))


def test_wrong_arguments_are_named():
    with pytest.raises(ValueError, match="rows and columns"):
        kernels.measure(np.zeros((3, 3, 3)))
    with pytest.raises(ValueError, match="connectivity"):
        kernels.label(np.zeros((3, 3)), connectivity=8)
    with pytest.raises(TypeError, match="integers"):
        kernels.measure_labels(np.zeros((3, 3)))


def test_an_object_that_would_overflow_is_refused():
    runs = np.array([(row, 0, 70_000) for row in range(70_000)], np.int32)
    with pytest.raises(ValueError, match="too large"):
        kernels.measure_shapes(kernels.components(runs))
