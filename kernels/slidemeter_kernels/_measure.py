"""Area, centroid, box, eccentricity and solidity of every object."""

import numpy as np
from numpy.typing import ArrayLike

from slidemeter_kernels._compile import Array, kernel
from slidemeter_kernels._components import components
from slidemeter_kernels._geometry import convex_area, moments
from slidemeter_kernels._runs import label_runs, mask_runs
from slidemeter_kernels._shapes import Shapes


def measure(mask: ArrayLike, connectivity: int = 2) -> dict[str, Array]:
    """Measure the components of a mask, in the order of `label`. See `measure_shapes`."""
    shapes = components(mask_runs(mask), connectivity)
    return {"label": np.arange(1, len(shapes) + 1), **measure_shapes(shapes)}


def measure_labels(labels: ArrayLike) -> dict[str, Array]:
    """Measure each positive value as one object, connected or not, lowest first."""
    runs, values = label_runs(labels)
    ids, owners = np.unique(values, return_inverse=True)
    return {"label": ids, **measure_shapes(Shapes.grouped(runs, owners))}


def measure_shapes(shapes: Shapes) -> dict[str, Array]:
    """Return one array per property, defined as in scikit-image's `regionprops`.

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
    area, area_convex, row, column, eccentricity = _measure(shapes.runs, shapes.offsets)
    top, left, bottom, right = shapes.boxes().T
    if np.any(area * np.maximum(bottom - top, right - left).astype(float) ** 2 >= 2.0**62):
        raise ValueError("an object is too large for 64-bit moments (about 46,000 pixels square)")
    return {
        "area": area,
        "area_convex": area_convex,
        "solidity": area / area_convex,
        "eccentricity": eccentricity,
        "centroid_row": row,
        "centroid_column": column,
        "top": top,
        "left": left,
        "bottom": bottom,
        "right": right,
    }


@kernel
def _measure(runs: Array, offsets: Array) -> tuple[Array, Array, Array, Array, Array]:
    count, longest = len(offsets) - 1, 0
    for i in range(count):
        longest = max(longest, offsets[i + 1] - offsets[i])
    chain = np.empty((longest, 2), np.int64)
    area, area_convex = np.empty(count, np.int64), np.empty(count, np.int64)
    row, column, eccentricity = np.empty(count), np.empty(count), np.empty(count)
    for i in range(count):
        area[i], row[i], column[i], eccentricity[i] = moments(runs, offsets[i], offsets[i + 1])
        area_convex[i] = convex_area(runs, offsets[i], offsets[i + 1], chain)
    return area, area_convex, row, column, eccentricity
