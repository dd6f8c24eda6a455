"""From an `instances` model's maps to objects, joined where seams cut them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np

import slidemeter_kernels as kernels
from slidemeter.clock import Clock
from slidemeter.inference.cleanup import cleaned_maps
from slidemeter.inference.devices.cpu import Device
from slidemeter.inference.manifest import Model
from slidemeter.pipeline.detectors.object_maps import Sums, cell_columns, cell_sums
from slidemeter.pipeline.shapes import ShapeGrid, measured
from slidemeter.pipeline.tiling import Tile
from slidemeter.results.objects import Outlined
from slidemeter.slides import Box, Pixels


class Found(NamedTuple):
    """The objects within the range of sizes, and how many were too large."""

    objects: Outlined
    oversized: int


class Separated(NamedTuple):
    """What leaves the device: some tiles' shapes, and their planes of cell values."""

    tiles: Sequence[Tile]
    shapes: kernels.Shapes
    packed: Pixels


class TileObjects(NamedTuple):
    """What some tiles of one row hold. `sums` has a row for each of the fragments."""

    row: int
    whole: Found
    fragments: kernels.Shapes
    sums: Sums


@dataclass(frozen=True)
class InstanceFinder:
    """Outlines objects by a model's two maps. Any cell values give each a class and an embedding.

    Each tile keeps one more row and column of shape pixels than its own. The parts of an object
    on two sides of a seam therefore share pixels, and neighbours that merely touch there do not.
    """

    shape_grid: ShapeGrid
    model: Model
    device: Device
    size_range_um2: tuple[float, float]
    clock: Clock

    def in_tiles(self, tiles: Sequence[Tile], maps: Pixels) -> Separated:
        """The device's share, which is short, because other threads wait for it."""
        shapes = self._separated(tiles, maps).on_host()
        return Separated(tiles, shapes, self.device.to_host(maps[:, 2:]))

    def on_host(self, separated: Separated) -> TileObjects:
        """Measure the objects that no seam cuts, and keep the others' fragments."""
        tiles, shapes, packed = separated
        boxes = shapes.boxes()[:, None]
        cores = np.array([tile.core for tile in tiles]) * self.model.zoom
        is_inside = (boxes[..., :2] > cores[:, :2]) & (boxes[..., 2:] <= cores[:, 2:])
        at_seam = ~is_inside.all(axis=2).any(axis=1)
        whole, fragments = shapes.where(~at_seam), shapes.where(at_seam)
        if len(tiles) > 1:  # or a pixel that two of these tiles share would be summed twice
            fragments = kernels.merge_overlapping(fragments)
        found = self._finished(whole, cell_sums(self.model, whole, tiles, packed))
        sums = cell_sums(self.model, fragments, tiles, packed)
        return TileObjects(tiles[0].row, found, fragments, sums)

    def joined(self, tiles: Iterable[TileObjects]) -> Iterator[Found]:
        """Every object once and whole, from tiles in raster order."""
        side = self.model.tile_px * self.model.zoom
        unfinished = kernels.Shapes.concatenate([])
        unfinished_sums = np.zeros((0, self.model.cell_values + 1), np.int64)
        for row, in_row in groupby(tiles, lambda tile: tile.row):
            fragments, summed = [unfinished], [unfinished_sums]
            for tile in in_row:
                yield tile.whole
                fragments.append(tile.fragments)
                summed.append(tile.sums)
            with self.clock.stage("objects"):
                merged, sums = kernels.merge_with_sums(
                    kernels.Shapes.concatenate(fragments), np.concatenate(summed)
                )
                goes_on = merged.boxes()[:, 2] > (row + 1) * side
                unfinished, unfinished_sums = merged.where(goes_on), sums[goes_on]
                finished = self._finished(merged.where(~goes_on), sums[~goes_on])
            yield finished
        yield self._finished(unfinished, unfinished_sums)

    def _separated(self, tiles: Sequence[Tile], maps: Pixels) -> kernels.Shapes:
        model, zoom, first = self.model, self.model.zoom, tiles[0]
        # Further out, the network has seen the window's border.
        trusted = [tile.core.grown(model.growth_margin_px).clipped(tile.window) for tile in tiles]
        origins = [(box.top * zoom, box.left * zoom) for box in trusted]
        top, left, bottom, right = (side * zoom for side in first.core)
        image = Box(0, 0, self.shape_grid.height, self.shape_grid.width)
        kept, (y, x) = Box(top, left, bottom + 1, right + 1).clipped(image), origins[0]
        shapes: kernels.Shapes = self.device.kernels.separate_tiles(
            cleaned_maps(maps[:, :, *trusted[0].within(first.window)], model),
            origins,
            model.separation_thresholds,
            zoom,
            model.growth_steps,
            (kept.top - y, kept.left - x, kept.bottom - y, kept.right - x),
        )
        return shapes

    def _finished(self, shapes: kernels.Shapes, sums: Sums) -> Found:
        smallest, largest = (size / self.shape_grid.pixel_um2 for size in self.size_range_um2)
        areas = shapes.areas()
        fits = (areas >= smallest) & (areas <= largest)
        objects = measured(shapes.where(fits), self.shape_grid)
        objects.columns.update(cell_columns(self.model, sums[fits]))
        return Found(objects, int((areas > largest).sum()))
