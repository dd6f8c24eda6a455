"""Morphological clean-up of masks, over `scipy.ndimage` or `cupyx.scipy.ndimage`.

Each step looks only so far, so a tile with `cleanup_reach` pixels around it agrees with the whole.
That is why sizes are widths: an area sets no such bound.
"""

from collections.abc import Sequence
from importlib import import_module
from typing import Any

import numpy as np

from slidemeter_kernels._compile import Array

# The operation, and its radius or width in pixels.
Step = tuple[str, float]
# Whether each pass with the disc erodes, or else dilates.
_PASSES = {"erode": [True], "dilate": [False], "open": [True, False], "close": [False, True]}
_BY_WIDTH = ("fill_holes", "remove_small", "remove_large")
CLEANUP_STEPS = (*_PASSES, *_BY_WIDTH, "separate")


def clean_up(masks: Array, steps: Sequence[Step], boundaries: Array | None = None) -> Array:
    """Apply `steps`, each a name and a size, in order to a stack of boolean `masks`.

    erode, dilate, open, close
        By a disc of that radius. The image's edge wears nothing away.
    fill_holes, remove_small, remove_large
        A part's width is the longer side of its box, and its pixels join by their sides. Holes and
        small objects are those up to that width, and large objects those beyond it.
    separate
        Clears the pixels that are set in `boundaries`.
    """
    is_on_gpu = hasattr(masks, "__cuda_array_interface__")
    xp = import_module("cupy") if is_on_gpu else np
    ndimage = import_module("cupyx.scipy.ndimage" if is_on_gpu else "scipy.ndimage")
    for name, size in steps:
        if name in _PASSES:
            offsets = np.arange(-int(size), int(size) + 1)
            disc = xp.asarray(np.hypot(offsets, offsets[:, None])[None] <= size)
            for is_erosion in _PASSES[name]:
                masks = ndimage.binary_dilation(masks ^ is_erosion, disc) ^ is_erosion
        elif name == "fill_holes":
            widths, at_edge = _parts(~masks, xp, ndimage)
            masks = masks | ((widths <= size) & ~at_edge)
        elif name in _BY_WIDTH:
            masks = masks & ((_parts(masks, xp, ndimage)[0] > size) == (name == "remove_small"))
        elif name == "separate" and boundaries is not None:
            masks = masks & ~boundaries
        else:
            raise ValueError(f"{name!r} is not one of {CLEANUP_STEPS}, or lacks its boundaries")
    return masks


def cleanup_reach(steps: Sequence[Step]) -> int:
    """How far from a pixel its fate under these `steps` is decided."""
    of_discs = sum(int(size) * len(_PASSES[name]) for name, size in steps if name in _PASSES)
    return of_discs + sum(int(size) + 1 for name, size in steps if name in _BY_WIDTH)


def _parts(masks: Array, xp: Any, ndimage: Any) -> tuple[Array, Array]:
    """For each pixel: the width of its part, and whether that touches the edge."""
    sides = np.zeros((3, 3, 3), bool)
    sides[1, 1, :] = sides[1, :, 1] = True
    labels, count = ndimage.label(masks, xp.asarray(sides))
    widths, at_edge = xp.zeros(count + 1, np.int32), xp.zeros(count + 1, bool)

    def extremes(ufunc: Any, initial: int, is_end: Array, axis: int) -> Array:
        places = xp.nonzero(is_end)
        found: Array = xp.full(count + 1, initial, np.int32)
        ufunc.at(found, labels[places], places[axis].astype(np.int32))
        return found

    for axis in (1, 2):
        # A part's extremes lie where a run along the axis starts or stops.
        starts = xp.diff(masks.view(np.int8), axis=axis, prepend=np.int8(0)) == 1
        stops = xp.diff(masks.view(np.int8), axis=axis, append=np.int8(0)) == -1
        first = extremes(xp.minimum, masks.shape[axis], starts, axis)
        last = extremes(xp.maximum, 0, stops, axis)
        widths = xp.maximum(widths, last - first + 1)
        at_edge |= (first == 0) | (last == masks.shape[axis] - 1)
    return widths[labels], at_edge[labels]
