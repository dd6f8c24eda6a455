"""A file's features as a table, since a slide's nuclei are too many for a Python object each."""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any, Self

import numpy as np
import shapely
from numpy.typing import NDArray

import slidemeter_kernels as kernels
from slidemeter.annotations.features import Feature, areas_of
from slidemeter.annotations.geojson import lifted_features
from slidemeter.errors import InputError
from slidemeter_client.packed import annotation_pieces

Mask = NDArray[np.bool_]
AT_ONCE = 2048
_NO_RING = -1


@dataclass(frozen=True)
class Drawings:
    """Row `i` is like `features[which[i]]`. Its area is `ring[i]` of `rings`, or that feature's."""

    features: list[Feature]
    which: NDArray[np.intp]
    ring: NDArray[np.intp]
    rings: kernels.Rings

    @classmethod
    def of(cls, features: list[Feature]) -> Self:
        rows, rings = np.arange(len(features)), kernels.RingLifter(True).rings
        return cls(features, rows, np.full_like(rows, _NO_RING), rings)

    def __len__(self) -> int:
        return len(self.which)

    def __getitem__(self, rows: slice) -> NDArray[np.object_]:
        """Those rows' areas, for Shapely."""
        some = self.where(rows)
        areas, in_rings = areas_of([self.features[i] for i in some.which]), some.ring != _NO_RING
        if in_rings.any():
            points, *offsets, _ = self.rings.outlines(some.ring[in_rings])
            areas[in_rings] = shapely.from_ragged_array(
                shapely.GeometryType.POLYGON, points, offsets
            )
        return areas

    def where(self, rows: Mask | NDArray[np.intp] | slice) -> Self:
        return replace(self, which=self.which[rows], ring=self.ring[rows])

    def are(self, test: Callable[[Feature], bool]) -> Mask:
        """Which rows pass a test of their feature, which is not of its area."""
        return np.fromiter(map(test, self.features), bool, len(self.features))[self.which]

    def parted(self, parts: Sequence[Sequence[Feature]]) -> Self:
        """With a row for each of every feature's `parts`."""
        sizes = np.array([*map(len, parts)], np.intp)
        counts, firsts = sizes[self.which], (np.cumsum(sizes) - sizes)[self.which]
        which = np.repeat(firsts - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum())
        ring = np.repeat(self.ring, counts)
        return replace(self, features=[*chain.from_iterable(parts)], which=which, ring=ring)

    def traits(self) -> NDArray[np.float64]:
        """Each row's left, top, right, bottom, area and length. An empty area's bounds are NaN."""
        areas = areas_of(self.features)
        own = np.column_stack([shapely.bounds(areas), shapely.area(areas), shapely.length(areas)])
        traits, in_rings = own[self.which], np.flatnonzero(self.ring != _NO_RING)
        for rows in np.split(in_rings, range(AT_ONCE, len(in_rings), AT_ONCE)):
            traits[rows] = self.rings.traits(self.ring[rows])
        return traits

    def outlines(self) -> list[tuple[NDArray[np.intp], kernels.Outlines]]:
        """The rows that are rings, and the others, each with their outlines."""
        rings, others = np.flatnonzero(self.ring != _NO_RING), np.flatnonzero(self.ring == _NO_RING)
        of_others = [(others, outlines_of(self.where(others)[:]))] if len(others) else []
        return [(rings, self.rings.outlines(self.ring[rings])), *of_others]


def outlines_of(areas: Sequence[Any] | NDArray[np.object_]) -> kernels.Outlines:
    kind, points, offsets = shapely.to_ragged_array(areas)
    if kind == shapely.GeometryType.POLYGON:
        offsets = (*offsets, np.arange(len(areas) + 1))
    return kernels.Outlines(points, *offsets)


def read_plain_geojson(path: Path) -> Drawings | None:
    """A sound list or collection of features in UTF-8, read in pieces and with their parts apart.

    Any other file gives None, and is left to `read_annotation_file`, which names its faults.
    """
    faults = InputError, OSError, ValueError, RecursionError
    with suppress(*faults), closing(annotation_pieces(path)) as pieces:
        first = next(pieces, b"")
        if not (opening := re.match(rb"(?:\xef\xbb\xbf)?\s*(\[?)\s*\{", first)):
            return None
        lifter = kernels.RingLifter(is_list=bool(opening[1]))
        drawings = _lifted(lifter, chain([first], pieces))
        listed = json.loads(lifter.outside)
        if isinstance(listed, dict) and "results" not in listed:
            listed = listed.get("features")
        return drawings if len(drawings) and listed == [{}] * len(drawings) else None
    return None


def _lifted(lifter: kernels.RingLifter, pieces: Iterable[bytes]) -> Drawings:
    """Features that differ only in their rings are read once in each batch."""
    features: list[Feature] = []
    which: list[int] = []
    ring_counts: list[int] = []
    for texts in lifter.features(pieces):
        numbers = dict(zip(reversed(texts), range(len(which) + len(texts), 0, -1), strict=False))
        places = {text: len(features) + i for i, text in enumerate(numbers)}
        features += lifted_features(numbers)
        ring_counts += [text.count(lifter.RING) for text in numbers]
        which += map(places.__getitem__, texts)
    rows = np.array(which, np.intp)
    counts, own = np.array(ring_counts, np.intp)[rows], shapely.get_x(areas_of(features))[rows]
    ring = np.where(np.isnan(own), _NO_RING, np.cumsum(counts) - counts + own).astype(np.intp)
    return Drawings(features, rows, ring, lifter.rings)
