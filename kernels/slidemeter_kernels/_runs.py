"""Between images and pixel runs."""

from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.typing import ArrayLike

from slidemeter_kernels._compile import Array, kernel
from slidemeter_kernels._shapes import Shapes


def mask_runs(mask: ArrayLike) -> Array:
    """The runs of non-zero pixels in `mask`, in raster order."""
    return runs_of_bits(mask_bits(mask))


def mask_bits(mask: ArrayLike) -> Array:
    """A bit per pixel, with at least one clear bit after each row to close its last run."""
    mask = as_image(mask)
    if mask.dtype not in (np.bool_, np.uint8):
        mask = mask != 0
    height, width = mask.shape
    words = np.zeros((height, width // 64 + 1), "<u8")
    words.view(np.uint8)[:, : (width + 7) // 8] = np.packbits(mask, axis=1, bitorder="little")
    return words


def label_runs(labels: ArrayLike) -> tuple[Array, Array]:
    """The runs of equal positive values in `labels`, in raster order, and the value of each."""
    labels = as_labels(labels)
    wide = np.int32 if np.can_cast(labels.dtype, np.int32) else np.int64
    runs, values = _split_runs(mask_runs(labels > 0), np.ascontiguousarray(labels, wide))
    return runs, values.astype(labels.dtype)


def paint(shapes: Shapes, values: Array, image: Array) -> None:
    """Set the pixels of `shapes` in `image` to their `values`. Runs may lie outside it."""
    _paint(shapes.runs, shapes.offsets, values.astype(image.dtype), image)


def as_labels(labels: ArrayLike, xp: Any = np) -> Array:
    labels = as_image(labels, xp)
    if labels.dtype.kind not in "iu":
        raise TypeError(f"labels must be integers, not {labels.dtype}; for a mask, use measure()")
    return labels


def as_image(image: ArrayLike, xp: Any = np) -> Array:
    """The image as a 2-D array of `xp`, which is NumPy or CuPy."""
    array: Array = xp.asarray(image)
    if array.ndim != 2:
        raise ValueError(f"expected an image of rows and columns, not shape {array.shape}")
    return array


@kernel
def runs_of_bits(words: Array) -> Array:
    """The runs of `mask_bits`. `words` is overwritten with the bits where one starts or stops."""
    one, ends = np.uint64(1), 0
    for row in range(words.shape[0]):
        carry = np.uint64(0)
        for i in range(words.shape[1]):
            changes = words[row, i] ^ ((words[row, i] << one) | carry)
            carry = words[row, i] >> np.uint64(63)
            words[row, i] = changes
            while changes:
                changes &= changes - one
                ends += 1
    runs = np.empty((ends // 2, 3), np.int32)
    end = 0
    for row in range(words.shape[0]):
        for i in range(words.shape[1]):
            changes = words[row, i]
            while changes:
                runs[end >> 1, 0] = row
                runs[end >> 1, 1 + (end & 1)] = 64 * i + np.int64(trailing_zeros(changes))
                changes &= changes - one
                end += 1
    return runs


@kernel
def _split_runs(runs: Array, labels: Array) -> tuple[Array, Array]:
    """Cut runs wherever `labels` changes along them. Only pixels in the runs are read."""
    count = len(runs)
    for i in range(len(runs)):
        line = labels[runs[i, 0], runs[i, 1] : runs[i, 2]]
        for x in range(len(line) - 1):
            count += line[x] != line[x + 1]
    split = np.empty((count, 3), np.int32)
    values = np.empty(count, labels.dtype)
    count = 0
    for i in range(len(runs)):
        row, start, stop = runs[i, 0], runs[i, 1], runs[i, 2]
        for x in range(start + 1, stop + 1):
            if x == stop or labels[row, x] != labels[row, start]:
                split[count, 0], split[count, 1], split[count, 2] = row, start, x
                values[count] = labels[row, start]
                count += 1
                start = x
    return split, values


@kernel
def _paint(runs: Array, offsets: Array, values: Array, image: Array) -> None:
    for i in range(len(offsets) - 1):
        for run in range(offsets[i], offsets[i + 1]):
            if 0 <= runs[run, 0] < image.shape[0]:
                image[runs[run, 0], max(runs[run, 1], 0) : max(runs[run, 2], 0)] = values[i]
