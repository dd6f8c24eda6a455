"""What scikit-image and SciPy make of the kernels' inputs."""

import numpy as np
from scipy import ndimage
from skimage import measure as reference

PROPERTIES = ("label", "area", "solidity", "eccentricity", "centroid", "bbox")
THRESHOLDS = (0.451, 0.613)


def assert_equals_scikit_image(measured, labels):
    expected = reference.regionprops_table(labels, properties=PROPERTIES)
    for name in ("label", "area", "solidity"):
        np.testing.assert_array_equal(measured[name], expected[name])
    for i, name in enumerate(("top", "left", "bottom", "right")):
        np.testing.assert_array_equal(measured[name], expected[f"bbox-{i}"])
    for i, name in enumerate(("centroid_row", "centroid_column")):
        np.testing.assert_allclose(measured[name], expected[f"centroid-{i}"], rtol=0, atol=1e-9)
    # For an exactly round object the reference returns the root of its own rounding error.
    round_ = (measured["eccentricity"] == 0) & (expected["eccentricity"] < 1e-7)
    np.testing.assert_allclose(
        measured["eccentricity"][~round_], expected["eccentricity"][~round_], rtol=0, atol=1e-9
    )


def random_maps(seed, shape=(61, 75)):
    random = np.random.default_rng(seed)
    field = ndimage.gaussian_filter(random.standard_normal((2, *shape)), (0.6, 2, 2))
    return np.clip(128 + field / field.std() * 70, 0, 255).astype(np.uint8)


def grown_by_scipy(maps, zoom, reach):
    fine = [
        ndimage.zoom(layer / 255, zoom, order=1, grid_mode=True, mode="nearest") for layer in maps
    ]
    foreground = fine[0] >= THRESHOLDS[0]
    core = foreground & (fine[1] >= THRESHOLDS[1])
    unclaimed = core.size
    seed = np.where(core, np.arange(core.size).reshape(core.shape), unclaimed)
    for _ in range(reach):
        nearest = ndimage.minimum_filter(seed, footprint=ndimage.generate_binary_structure(2, 1))
        seed = np.where(foreground & (seed == unclaimed), nearest, seed)
    return np.append(ndimage.label(core)[0], 0)[seed]


def assert_same_table(found, expected):
    """To the last bit."""
    assert list(found) == list(expected)
    for name, column in expected.items():
        np.testing.assert_array_equal(found[name], column, name, strict=True)


def assert_same_shapes(found, expected):
    np.testing.assert_array_equal(found.runs, expected.runs, strict=True)
    np.testing.assert_array_equal(found.offsets, expected.offsets, strict=True)
