"""Area, centroid, box, eccentricity and solidity of every object."""

import numpy as np
from numpy.typing import ArrayLike

from slidemeter_kernels._compile import Array, also_on_gpu, kernel
from slidemeter_kernels._components import components
from slidemeter_kernels._geometry import REAL, WHOLE, describe
from slidemeter_kernels._runs import label_runs, mask_runs
from slidemeter_kernels._shapes import Shapes


@also_on_gpu
def measure(mask: ArrayLike, connectivity: int = 2) -> dict[str, Array]:
    """The `measure_shapes` of a `mask`'s components, in the order and `connectivity` of `label`."""
    shapes = components(mask_runs(mask), connectivity)
    return {"label": np.arange(1, len(shapes) + 1), **measure_shapes(shapes)}


@also_on_gpu
def measure_labels(labels: ArrayLike) -> dict[str, Array]:
    """The `measure_shapes` of each positive value of `labels`, connected or not, lowest first."""
    runs, values = label_runs(labels)
    ids, owners = np.unique(values, return_inverse=True)
    return {"label": ids, **measure_shapes(Shapes.grouped(runs, owners))}


@also_on_gpu
def measure_shapes(shapes: Shapes) -> dict[str, Array]:
    """Measure `shapes`: one array per property, defined as in scikit-image's `regionprops`.

    area, area_convex
        Pixels in the object, and pixel centres in or on the hull of its edge midpoints.
    solidity
        The first over the second.
    eccentricity
        Of the ellipse with the same second moments: 0 for a circle or one pixel, 1 for a line.
    centroid_row, centroid_column
        The mean index of the pixels.
    top, left, bottom, right
        The box; `bottom` and `right` are one past the object.
    """
    return as_table(*_measure(shapes.runs, shapes.offsets))


def as_table(whole: Array, real: Array) -> dict[str, Array]:
    area, _, top, left, bottom, right = whole
    height, width = (bottom - top).astype(float), (right - left).astype(float)
    if ((area * height**2 >= 2.0**62) | (area * width**2 >= 2.0**62)).any():
        raise ValueError("an object is too large for 64-bit moments (about 46,000 pixels square)")
    return dict(zip(WHOLE + REAL, [*whole, *real], strict=True))


@kernel
def _measure(runs: Array, offsets: Array) -> tuple[Array, Array]:
    count, longest = len(offsets) - 1, 0
    for i in range(count):
        longest = max(longest, offsets[i + 1] - offsets[i])
    chain = np.empty((longest, 2), np.int64)
    whole, real = np.empty((len(WHOLE), count), np.int64), np.empty((len(REAL), count))
    for i in range(count):
        describe(runs, offsets, i, chain, whole, real)
    return whole, real
