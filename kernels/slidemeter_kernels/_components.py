"""Connected components, by union-find over pixel runs."""

import numpy as np
from numpy.typing import ArrayLike

from slidemeter_kernels._compile import Array, also_on_gpu, kernel, portable
from slidemeter_kernels._runs import as_image, mask_runs, paint
from slidemeter_kernels._shapes import Shapes


@also_on_gpu
def label(mask: ArrayLike, connectivity: int = 2) -> Array:
    """Number the components of non-zero pixels in `mask` from 1, in scikit-image's order.

    `connectivity` 1 joins pixels that share a side, and 2 those that share a corner too.
    Labels are int32. Unlike in scikit-image, different non-zero values do not part objects.
    """
    mask = as_image(mask)
    shapes = components(mask_runs(mask), connectivity)
    labels = np.zeros(mask.shape, np.int32)
    paint(shapes, np.arange(1, len(shapes) + 1), labels)
    return labels


def components(runs: Array, connectivity: int = 2) -> Shapes:
    """Join `runs` in raster order into objects, by `connectivity` as in `label`."""
    return Shapes.grouped(runs, component_numbers(runs, connectivity))


def component_numbers(runs: Array, connectivity: int) -> Array:
    """Each run's place among `components`."""
    return _connect(runs, np.array([0, len(runs)]), slack_of(connectivity))


def pieces(shapes: Shapes, connectivity: int) -> tuple[Shapes, Array]:
    """Part `shapes` by `connectivity`. Also gives the offsets of each object's pieces."""
    owners = _connect(shapes.runs, shapes.offsets, slack_of(connectivity))
    parted = Shapes.grouped(shapes.runs, owners)
    return parted, np.searchsorted(parted.offsets, shapes.offsets)


def slack_of(connectivity: int) -> int:
    """How far beyond its ends a run touches those of the next row."""
    if connectivity not in (1, 2):
        raise ValueError(f"connectivity must be 1 (sides) or 2 (corners too), not {connectivity}")
    return connectivity - 1


def merge_overlapping(shapes: Shapes) -> Shapes:
    """Unite the `shapes` that share a pixel. Those that only touch stay apart."""
    return merge_with_sums(shapes, np.empty((len(shapes), 0), np.int64))[0]


def merge_with_sums(shapes: Shapes, sums: Array) -> tuple[Shapes, Array]:
    """`merge_overlapping`, with `sums`, which has a row for each of the `shapes`, added up too."""
    order = np.lexsort((shapes.runs[:, 1], shapes.runs[:, 0]))
    runs, parts = shapes.runs[order], shapes.owners()[order]
    owners = _unite_overlaps(runs, parts.copy(), len(shapes))
    roots = np.empty(len(shapes), np.int64)
    roots[parts] = owners
    totals = np.zeros_like(sums)
    np.add.at(totals, roots, sums)
    return coalesced(Shapes.grouped(runs, owners)), totals[np.unique(roots)]


def coalesced(shapes: Shapes) -> Shapes:
    """Fuse each object's runs that overlap or abut."""
    return Shapes(*_coalesce(shapes.runs.copy(), shapes.offsets))


@portable
def root_of(parents: Array, node: int) -> int:
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


@portable
def _unite(parents: Array, one: int, other: int) -> None:
    one, other = root_of(parents, one), root_of(parents, other)
    parents[max(one, other)] = min(one, other)


@kernel
def _connect(runs: Array, offsets: Array, slack: int) -> Array:
    """The component of each run, numbered from 0. Runs join only within their object."""
    parents = np.arange(len(runs))
    for i in range(len(offsets) - 1):
        above = offsets[i]
        for run in range(offsets[i], offsets[i + 1]):
            row, start, stop = runs[run, 0] - 1, runs[run, 1] - slack, runs[run, 2] + slack
            while runs[above, 0] < row or (runs[above, 0] == row and runs[above, 2] <= start):
                above += 1
            touching = above
            while runs[touching, 0] == row and runs[touching, 1] < stop:
                _unite(parents, touching, run)
                touching += 1
    # A parent precedes its child, so it holds its number by the time the child asks.
    count = 0
    for run in range(len(runs)):
        if parents[run] == run:
            parents[run] = count
            count += 1
        else:
            parents[run] = parents[parents[run]]
    return parents


@kernel
def _unite_overlaps(runs: Array, owners: Array, count: int) -> Array:
    parents = np.arange(count)
    furthest = 0
    for run in range(1, len(runs)):
        same_row = runs[run, 0] == runs[furthest, 0]
        if same_row and runs[run, 1] < runs[furthest, 2]:
            _unite(parents, owners[run], owners[furthest])
        if not same_row or runs[run, 2] > runs[furthest, 2]:
            furthest = run
    for run in range(len(runs)):
        owners[run] = root_of(parents, owners[run])
    return owners


@kernel
def _coalesce(runs: Array, offsets: Array) -> tuple[Array, Array]:
    new_offsets = np.zeros_like(offsets)
    last = -1
    for i in range(len(offsets) - 1):
        for run in range(offsets[i], offsets[i + 1]):
            if run > offsets[i] and runs[run, 0] == runs[last, 0] and runs[run, 1] <= runs[last, 2]:
                runs[last, 2] = max(runs[last, 2], runs[run, 2])
            else:
                last += 1
                for part in range(3):
                    runs[last, part] = runs[run, part]
        new_offsets[i + 1] = last + 1
    return runs[: last + 1], new_offsets
