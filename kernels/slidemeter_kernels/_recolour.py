"""Any smooth change of colours, at the cost of one look-up for each pixel."""

import numpy as np

from slidemeter_kernels._compile import Array, kernel


def table_colours() -> Array:
    """The uint8 RGB at which `colour_table` wants a change evaluated: one in each 4³ levels."""
    return (4 * np.indices((64, 64, 64)).reshape(3, -1).T + 2).astype(np.uint8, order="C")


def colour_table(changed: Array) -> Array:
    """The table that `recolour` takes, from the `changed` values of `table_colours`."""
    shifts = np.clip(changed, 0, 255).astype(float) - table_colours()
    return np.asarray(np.rint(shifts), np.int16).ravel()


def recolour(rgb: Array, table: Array) -> Array:
    """Change the colours of `rgb`: each pixel moves as the nearest colour of the `table` does."""
    return _recolour(np.ascontiguousarray(rgb).ravel(), table).reshape(rgb.shape)


@kernel
def _recolour(levels: Array, table: Array) -> Array:
    changed = np.empty_like(levels)
    for pixel in range(len(levels) // 3):
        red, green, blue = levels[3 * pixel], levels[3 * pixel + 1], levels[3 * pixel + 2]
        entry = 3 * (np.int64(red >> 2) << 12 | np.int64(green >> 2) << 6 | np.int64(blue >> 2))
        for channel in range(3):
            level = levels[np.uint64(3 * pixel + channel)] + table[np.uint64(entry + channel)]
            changed[np.uint64(3 * pixel + channel)] = min(max(level, 0), 255)
    return changed
