"""Objects as pixel runs, the form that every kernel exchanges."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from slidemeter_kernels._compile import Array, kernel


@dataclass(frozen=True)
class Shapes:
    """Objects as pixel runs. Object `i` is `runs[offsets[i]:offsets[i + 1]]`, in raster order.

    A run is three int32: row, first column, and one past the last. Every object has at least one.
    """

    runs: Array
    offsets: Array

    @classmethod
    def grouped(cls, runs: Array, owners: Array) -> Self:
        """Gather `runs` by their `owners`, which are small indices. Runs keep their order."""
        order, offsets = grouping(owners.astype(np.int64, copy=False))
        return cls(runs.take(order, axis=0), offsets)

    @classmethod
    def concatenate(cls, parts: Sequence["Shapes"]) -> Self:
        """The objects of all `parts`, in turn."""
        runs = np.concatenate([np.empty((0, 3), np.int32), *(part.runs for part in parts)])
        lengths = np.concatenate([[0], *(np.diff(part.offsets) for part in parts)])
        return cls(runs, np.cumsum(lengths))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def take(self, indices: Array) -> Self:
        """The objects at these `indices`."""
        return type(self)(*_take(self.runs, self.offsets, indices.astype(np.int64, copy=False)))

    def where(self, wanted: Array) -> Self:
        """The objects for which `wanted` is true."""
        return self.take(wanted.nonzero()[0])

    def sized(self, smallest: float, largest: float) -> tuple[Self, int]:
        """The objects with an area from `smallest` to `largest`, and how many are larger."""
        areas = self.areas()
        return self.where((areas >= smallest) & (areas <= largest)), int((areas > largest).sum())

    def on_host(self) -> "Shapes":
        """The same objects in the CPU's memory."""
        return self

    def shifted(self, rows: int, columns: int) -> "Shapes":
        """The objects, moved by `rows` and `columns`."""
        return Shapes(self.runs + np.array([rows, columns, columns], np.int32), self.offsets)

    def owners(self) -> Array:
        """The index of each run's object."""
        return np.repeat(np.arange(len(self)), np.diff(self.offsets))

    def areas(self) -> Array:
        """Each object's number of pixels."""
        return np.add.reduceat(self.runs[:, 2] - self.runs[:, 1], self.offsets[:-1], dtype=np.int64)

    def boxes(self) -> Array:
        """Top, left, bottom and right of each object; the last two are one past it."""
        starts, rows = self.offsets[:-1], self.runs[:, 0]
        left = np.minimum.reduceat(self.runs[:, 1], starts)
        right = np.maximum.reduceat(self.runs[:, 2], starts)
        return np.column_stack([rows[starts], left, rows[self.offsets[1:] - 1] + 1, right])


@kernel
def grouping(owners: Array) -> tuple[Array, Array]:
    """The stable order that sorts `owners`, and where each owner begins in it."""
    highest = -1
    for owner in owners:
        highest = max(highest, owner)
    cursor = np.zeros(highest + 1, np.int64)
    for owner in owners:
        cursor[owner] += 1
    offsets = np.zeros(highest + 2, np.int64)
    count = 0
    for owner in range(highest + 1):
        if cursor[owner]:
            offsets[count + 1] = offsets[count] + cursor[owner]
            cursor[owner] = offsets[count]
            count += 1
    order = np.empty(len(owners), np.int64)
    for i, owner in enumerate(owners):
        order[cursor[owner]] = i
        cursor[owner] += 1
    return order, offsets[: count + 1]


@kernel
def _take(runs: Array, offsets: Array, indices: Array) -> tuple[Array, Array]:
    taken_offsets = np.zeros(len(indices) + 1, np.int64)
    for i, index in enumerate(indices):
        taken_offsets[i + 1] = taken_offsets[i] + offsets[index + 1] - offsets[index]
    taken = np.empty((taken_offsets[-1], 3), np.int32)
    for i, index in enumerate(indices):
        for run in range(offsets[index + 1] - offsets[index]):
            for part in range(3):
                taken[taken_offsets[i] + run, part] = runs[offsets[index] + run, part]
    return taken, taken_offsets
