"""From a `regions` model's maps to one class map of the slide."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

import slidemeter_kernels as kernels
from slidemeter.errors import InputError
from slidemeter.inference.devices.cpu import Device
from slidemeter.inference.manifest import Model
from slidemeter.pipeline.tiling import Tile
from slidemeter.preparation.coarse_map import ClassMap, CoarseMap, Mask
from slidemeter.slides import Box, Pixels

MAX_CELLS = 64_000_000
TILE_UM = 256.0
MOST_FLAWED_SHARE = 0.1


class TileClasses(NamedTuple):
    """A tile's core in the map's cells, each cell's class from 1, and perhaps its probabilities."""

    core: Box
    classes: Pixels
    probabilities: Pixels | None


def check_size(model: Model, size_um: tuple[float, float]) -> None:
    most_mm2 = MAX_CELLS * model.map_um**2 / 1e6
    if size_um[0] * size_um[1] / 1e6 > most_mm2:
        raise InputError(
            f"the image is over the class map's limit of {most_mm2:,.0f} mm²; check the scale"
        )


def in_cores(
    model: Model, device: Device, tiles: Sequence[Tile], maps: Pixels
) -> list[TileClasses]:
    def in_cells(box: Box) -> Box:
        return Box(*(side // model.map_px for side in box))

    cores = maps[:, :, *in_cells(tiles[0].core).within(in_cells(tiles[0].window))]
    return [
        TileClasses(in_cells(tile.core), own.argmax(axis=0).astype(np.uint8) + 1, own)
        for tile, own in zip(tiles, device.to_host(cores), strict=True)
    ]


def usable_cells(
    model: Model, tissue: CoarseMap, unusable: CoarseMap | None, size_um: tuple[float, float]
) -> CoarseMap:
    """A large cell, such as a classifier's tile, must be mostly tissue, and next to flawless."""
    if model.map_um <= 2 * tissue.cell_um:
        return tissue
    height, width = (math.ceil(size / model.map_um) for size in size_um[::-1])
    rows, columns = (
        ((np.arange(n) + 0.5) * tissue.cell_um // model.map_um).astype(int)
        for n in tissue.cells.shape
    )
    places = np.minimum(rows, height - 1)[:, None] * width + np.minimum(columns, width - 1)

    def shares(mask: Mask) -> NDArray[np.float64]:
        counts = np.bincount(places[mask], minlength=height * width).reshape(height, width)
        return np.asarray(counts * (tissue.cell_um / model.map_um) ** 2)

    is_flawed = shares(unusable.cells) > MOST_FLAWED_SHARE if unusable else False
    return CoarseMap((shares(tissue.cells) >= 0.5) & ~np.asarray(is_flawed), model.map_um)


def class_map(
    model: Model,
    parts: Iterable[TileClasses],
    tissue: CoarseMap,
    size_um: tuple[float, float],
    keeps_tiles: bool = False,
) -> ClassMap:
    """A cell that is glass, or whose centre lies beyond the image, has no class."""
    x_um, y_um = (
        np.arange(model.map_um / 2, max(size, model.map_um), model.map_um) for size in size_um
    )
    cells, whole = np.zeros((len(y_um), len(x_um)), np.uint8), Box(0, 0, len(y_um), len(x_um))
    pool, certainty = _TilePool(model, whole), np.zeros_like(cells)
    for core, classes, probabilities in parts:
        kept = core.clipped(whole)
        if min(kept.height, kept.width) > 0:
            rows, columns = kept.within(whole)
            is_tissue = tissue.at(x_um[None, columns], y_um[rows, None])
            cells[rows, columns] = classes[kept.within(core)] * is_tissue
            if probabilities is not None:
                own = probabilities[:, *kept.within(core)]
                certainty[rows, columns] = own.max(axis=0) * is_tissue
                if keeps_tiles:
                    pool.add(kept, is_tissue, own)
    return ClassMap(cells, model.map_um, model.classes, pool.means(), certainty)


def cleaned_classes(classes: ClassMap, model: Model) -> ClassMap:
    """Apply the model's clean-up. A cell that leaves its class takes the nearest other."""
    if not model.cleanup:
        return classes
    from scipy import ndimage  # slow to import

    cells = classes.cells.copy()
    boundaries = classes.of("boundary")[None] if "boundary" in classes.classes else None
    for step, in_px in zip(model.cleanup, model.cleanup_in_px(), strict=True):
        before = cells == (code := classes.classes.index(step.of_class) + 1)
        after = kernels.clean_up(before[None], [in_px], boundaries)[0] & (cells > 0)
        cells[after] = code
        others, lost = (cells > 0) & (cells != code), before & ~after
        if lost.any() and others.any():
            nearest = ndimage.distance_transform_edt(
                ~others, return_distances=False, return_indices=True
            )
            cells[lost] = cells[*nearest[:, lost]]
        else:
            cells[lost] = 0
    return replace(classes, cells=cells)


class _TilePool:
    """Mean probabilities of the tissue in squares. A classifier's squares are its own tiles."""

    def __init__(self, model: Model, whole: Box) -> None:
        self._model, is_classifier = model, model.map_px == model.tile_px
        self._side = 1 if is_classifier else max(round(TILE_UM / model.map_um), 1)
        shape = whole.height // self._side + 1, whole.width // self._side + 1
        # The cells, their columns and rows, and each class's probability. Integers add exactly.
        self._sums = np.zeros((3 + len(model.classes), *shape), np.int64)

    def add(self, box: Box, is_tissue: Mask, probabilities: Pixels) -> None:
        rows, columns = np.mgrid[box.top : box.bottom, box.left : box.right][:, is_tissue]
        squares = rows // self._side, columns // self._side
        for sums, values in zip(
            self._sums, [1, columns, rows, *probabilities[:, is_tissue]], strict=True
        ):
            np.add.at(sums, squares, np.asarray(values, np.int64))

    def means(self) -> NDArray[np.float64]:
        """A square with under half the tissue of the fullest would give a noisy maximum."""
        counts = self._sums[0]
        kept = (counts > 0) & (2 * counts >= counts.max())
        means = (self._sums[1:, kept] / counts[kept]).T
        return np.hstack([(means[:, :2] + 0.5) * self._model.map_um, means[:, 2:] / 255]).round(4)
