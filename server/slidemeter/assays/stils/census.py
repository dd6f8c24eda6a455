"""Counting an image's stroma and the cells in it, by how sure the models are of each."""

from collections.abc import Sequence
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slidemeter.annotations.classes import is_tumour
from slidemeter.annotations.outlines import filled, rasterised
from slidemeter.annotations.regions import Region
from slidemeter.assays.class_maps import near_tumour, region_cells
from slidemeter.assays.squares import Squares
from slidemeter.assays.subject import Subject, Tally
from slidemeter.preparation.coarse_map import ClassMap, Mask
from slidemeter.results.objects import Columns

LYMPHOCYTE = "lymphocyte"
# Below these probabilities, a class of tissue or of cell is in doubt.
SURE_TISSUE = 0.8
SURE_CELL = 0.7
_ROWS_AT_ONCE = 256


class Zone(IntEnum):
    """What a cell of the class map is to sTILs. The last two are the stroma that counts."""

    OUTSIDE = 0
    OTHER_TISSUE = 1
    # Stroma with no tumour found near it.
    REMOTE_STROMA = 2
    PERHAPS_STROMA = 3
    DOUBTFUL_STROMA = 4
    SURE_STROMA = 5


class Kind(IntEnum):
    """What a detected cell is to sTILs. The last two are the lymphocytes that count."""

    OTHER = 0
    TUMOUR = 1
    PERHAPS_LYMPHOCYTE = 2
    DOUBTFUL_LYMPHOCYTE = 3
    SURE_LYMPHOCYTE = 4


# A row for each zone. It holds the cells of each kind, and then the zone's area in mm².
Amounts = NDArray[np.float64]
AREA = len(Kind)


def counted_stroma(subject: Subject, crop: int) -> Mask:
    """The cells of the map in which lymphocytes count."""
    return _class_map(subject, crop).of("stroma") & _beside_tumour(subject, crop)[0]


class Census:
    """One image's zones, and the cells in them."""

    def __init__(self, subject: Subject, crop: int, cells: Columns) -> None:
        self._image, self._map = subject.images[crop], _class_map(subject, crop)
        self._zones = _zones(subject, crop)
        rows, columns = self._map.cell_at(
            cells["x"] * self._image.mpp_x, cells["y"] * self._image.mpp_y
        )
        zones = self._zones[rows, columns]
        matters = zones >= Zone.REMOTE_STROMA
        self._rows, self._columns = rows[matters], columns[matters]
        self._slots = (zones * len(Kind) + _kinds(cells))[matters]

    def by_square(self, tally: Tally) -> NDArray[np.float64]:
        """`Amounts` for each of the image's squares."""
        squares, (height, width) = Squares(self._image), self._zones.shape
        x_um, y_um = ((np.arange(n) + 0.5) * self._map.cell_um for n in (width, height))
        map_cells = np.zeros((squares.count, len(Zone)), np.int64)
        for top in range(0, height, _ROWS_AT_ONCE):
            rows = slice(top, top + _ROWS_AT_ONCE)
            places = squares.at(x_um[None], y_um[rows, None])
            map_cells += tally(places, self._zones[rows], squares.count, len(Zone))
        places = squares.at(x_um[self._columns], y_um[self._rows])
        counts = tally(places, self._slots, squares.count, len(Zone) * len(Kind))
        return self._amounts(counts, map_cells)

    def in_regions(self, regions: Sequence[Region]) -> list[Amounts]:
        if not regions:
            return []
        height, width = self._zones.shape
        places = self._rows * width + self._columns
        order = np.argsort(places)
        places, slots, found = places[order], self._slots[order], []
        for region in regions:
            shapes, _ = rasterised([region.area], self._image.size_px(self._map.cell_um))
            runs = np.minimum(shapes.runs[shapes.runs[:, 0] < height], [height, width, width])
            spans = runs[:, :1].astype(np.int64) * width + runs[:, 1:]
            counts = _counts(slots, np.searchsorted(places, spans), len(Zone) * len(Kind))
            found.append(self._amounts(counts, _counts(self._zones.ravel(), spans, len(Zone))))
        return found

    def _amounts(self, counts: NDArray[Any], map_cells: NDArray[Any]) -> NDArray[np.float64]:
        areas_mm2 = map_cells[..., None] * (self._map.cell_um**2 / 1e6)
        return np.concatenate([counts.reshape(*map_cells.shape, -1), areas_mm2], axis=-1)


def _class_map(subject: Subject, crop: int) -> ClassMap:
    classes = subject.class_maps[crop]
    assert classes is not None
    return classes


def _beside_tumour(subject: Subject, crop: int) -> tuple[Mask, Mask]:
    """Where stroma would be tumour-associated, and all the tissue that is scored.

    What a pathologist marked as tumour is the invasive tumour's area, whatever the model finds.
    """
    image, classes = subject.images[crop], _class_map(subject, crop)
    marked = [region.area for region in subject.regions if is_tumour(region.classification)]
    if crop in subject.included:
        marked.append(subject.included[crop])
    near = near_tumour(classes)
    if marked:
        near |= filled(marked, image.size_px(classes.cell_um), classes.cells.shape)
    scored = region_cells(subject.regions, image, classes) & (classes.cells > 0)
    return near & scored, scored


def _zones(subject: Subject, crop: int) -> NDArray[np.uint8]:
    classes, (near, scored) = _class_map(subject, crop), _beside_tumour(subject, crop)
    is_sure = True if classes.certainty is None else classes.certainty >= 255 * SURE_TISSUE
    is_stroma = classes.of("stroma")
    zones = np.full(scored.shape, Zone.OUTSIDE, np.uint8)
    zones[scored] = Zone.OTHER_TISSUE
    zones[scored & is_stroma] = Zone.REMOTE_STROMA
    zones[near & np.logical_not(is_sure)] = Zone.PERHAPS_STROMA
    zones[near & is_stroma] = Zone.DOUBTFUL_STROMA
    zones[near & is_stroma & is_sure] = Zone.SURE_STROMA
    return zones


def _kinds(cells: Columns) -> NDArray[np.intp]:
    is_lymphocyte, is_sure = cells["class"] == LYMPHOCYTE, cells["class_probability"] >= SURE_CELL
    return np.select(
        [is_lymphocyte & is_sure, is_lymphocyte, ~is_sure, cells["class"] == "tumour"],
        [Kind.SURE_LYMPHOCYTE, Kind.DOUBTFUL_LYMPHOCYTE, Kind.PERHAPS_LYMPHOCYTE, Kind.TUMOUR],
        Kind.OTHER,
    )


def _counts(values: NDArray[Any], spans: NDArray[Any], size: int) -> NDArray[np.intp]:
    """How often each value occurs within the (start, stop) spans."""
    within = np.concatenate([values[:0], *(values[start:stop] for start, stop in spans)])
    return np.bincount(within, minlength=size)
