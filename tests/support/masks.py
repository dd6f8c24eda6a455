"""Masks that are hard to label or to measure."""

import os
from pathlib import Path

import numpy as np
from scipy import ndimage
from skimage.io import imread

import slidemeter_kernels as kernels


def blobs(seed, shape=None):
    random = np.random.default_rng(seed)
    shape = shape or tuple(random.integers(1, 140, 2))
    field = ndimage.gaussian_filter(random.random(shape), random.choice([0, 0.7, 1.5, 3]))
    return field > np.quantile(field, random.uniform(0.3, 0.85))


def spiral(side):
    mask = np.zeros((side, side), bool)
    y, x, dy, dx = 0, 0, 0, 1
    for length in [side - 1, *np.repeat(np.arange(side - 1, 0, -2), 2)]:
        for _ in range(length):
            mask[y, x] = True
            y, x = y + dy, x + dx
        dy, dx = dx, -dy
    return mask


def _rings():
    y, x = np.mgrid[-20:21, -20:23]
    return np.hypot(y, x).astype(int) % 6 < 3


NAMED = {
    "empty": np.zeros((9, 70), bool),
    "full": np.ones((33, 64), bool),
    "one pixel": np.ones((1, 1), bool),
    "single pixels": np.kron(np.ones((5, 7), bool), np.array([[1, 0], [0, 0]], bool)),
    "row": np.ones((1, 129), bool),
    "column": np.ones((77, 1), bool),
    "diagonal": np.eye(40, dtype=bool),
    "other diagonal": np.eye(65, dtype=bool)[::-1],
    "shallow line": np.repeat(np.eye(9, dtype=bool), 7, axis=1),
    "checkerboard": np.indices((17, 67)).sum(axis=0) % 2 == 0,
    "corner contact": np.kron(np.eye(3, dtype=bool), np.ones((4, 5), bool)),
    "hole": np.pad(np.zeros((5, 8), bool), 2, constant_values=True),
    "hole open at a corner": np.array([[1, 1, 0], [1, 0, 1], [1, 1, 1]], bool),
    "rings": _rings(),
    "spiral": spiral(63),
    "comb": np.vstack([np.tile([True, False], (20, 33)), np.ones((1, 66), bool)]),
    "strided": blobs(1, (90, 200))[::2, ::3],
    "transposed": blobs(2, (70, 50)).T,
    "reversed": blobs(3, (50, 127))[::-1, ::-1],
}


def painted(shapes, shape):
    labels = np.zeros(shape, np.int32)
    kernels.paint(shapes, np.arange(1, len(shapes) + 1), labels)
    return labels


def same_partition(one, other):
    """Whether two label images differ at most in their numbering."""
    pairs = np.unique(one.astype(np.int64) << 32 | other.astype(np.int64))
    return np.array_equal(one > 0, other > 0) and (
        len(pairs) == len(np.unique(one)) == len(np.unique(other))
    )


def nuclei(side):
    """Labels of dense nuclei: real outlines where the data is at hand, else random blobs."""
    data = Path(__file__).parents[2] / os.environ.get("SLIDEMETER_DATA", "../shared/data")
    tiles = [imread(path) for path in sorted(data.glob("nuclei/monuseg/labels/*.png"))]
    if not tiles:
        field = ndimage.gaussian_filter(np.random.default_rng(0).random((1000, 1000)), 6)
        tiles = [ndimage.label(field > np.quantile(field, 0.75))[0]]
    across = -(-side // 1000)
    picks = np.arange(across**2).reshape(across, across) % len(tiles)
    return np.block([[tiles[i] for i in row] for row in picks])[:side, :side].astype(np.int32)
