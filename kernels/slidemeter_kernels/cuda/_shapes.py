"""Objects as pixel runs, on the device."""

from typing import Self

from slidemeter_kernels._compile import Array
from slidemeter_kernels._shapes import Shapes
from slidemeter_kernels.cuda._launch import to_host, xp


class DeviceShapes(Shapes):
    @classmethod
    def grouped(cls, runs: Array, owners: Array) -> Self:
        return cls.grouped_by_key(runs, owners)[0]

    @classmethod
    def grouped_by_key(cls, runs: Array, keys: Array) -> tuple[Self, Array]:
        """An object for each key, lowest first, and those keys."""
        order = xp.argsort(keys, kind="stable")
        keys = keys[order]
        is_first = xp.ones(len(keys) + 1, bool)
        is_first[1:-1] = keys[1:] != keys[:-1]
        offsets = xp.flatnonzero(is_first)
        return cls(runs[order], offsets), keys[offsets[:-1]]

    def take(self, indices: Array) -> Self:
        offsets = _running_totals(self.offsets[indices + 1] - self.offsets[indices])
        owners = _owners(offsets)
        sources = xp.arange(len(owners)) + (self.offsets[indices] - offsets[:-1])[owners]
        return type(self)(self.runs[sources], offsets)

    def shifted(self, rows: int, columns: int) -> Self:
        return type(self)(self.runs + xp.asarray([rows, columns, columns], xp.int32), self.offsets)

    def owners(self) -> Array:
        return _owners(self.offsets)

    def areas(self) -> Array:
        totals = _running_totals(self.runs[:, 2] - self.runs[:, 1])[self.offsets]
        return totals[1:] - totals[:-1]

    def on_host(self) -> Shapes:
        return Shapes(to_host(self.runs), to_host(self.offsets))


def _running_totals(counts: Array) -> Array:
    totals: Array = xp.zeros(len(counts) + 1, xp.int64)
    totals[1:] = xp.cumsum(counts, dtype=xp.int64)
    return totals


def _owners(offsets: Array) -> Array:
    owners: Array = xp.searchsorted(offsets, xp.arange(int(offsets[-1])), side="right") - 1
    return owners
