"""From an `instances` model's maps to objects, joined where seams cut them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import slidemeter_kernels as kernels
from slidemeter.inference.manifest import Model
from slidemeter.objects import Outlined
from slidemeter.pipeline.clock import Clock
from slidemeter.pipeline.nuclei import ShapeGrid, measured
from slidemeter.pipeline.tiling import Tile
from slidemeter.slides import Box, Pixels


class Found(NamedTuple):
    """Objects of a nucleus's size, and how many were too large for one."""

    objects: Outlined
    oversized: int


class TileObjects(NamedTuple):
    row: int
    whole: Found
    fragments: kernels.Shapes


@dataclass(frozen=True)
class InstanceFinder:
    """Each tile keeps one more row and column of shape pixels than its own.

    The parts of an object on two sides of a seam therefore share pixels, and neighbours that
    merely touch there do not.
    """

    shape_grid: ShapeGrid
    model: Model
    size_range_um2: tuple[float, float]
    clock: Clock

    def joined(self, tiles: Iterable[TileObjects]) -> Iterator[Found]:
        """Every object once and whole, from tiles in raster order."""
        side = self.model.tile_px * self.model.zoom
        unfinished = kernels.Shapes.concatenate([])
        for row, in_row in groupby(tiles, lambda tile: tile.row):
            fragments = [unfinished]
            for tile in in_row:
                yield tile.whole
                fragments.append(tile.fragments)
            with self.clock.stage("objects"):
                merged = kernels.merge_overlapping(kernels.Shapes.concatenate(fragments))
                goes_on = merged.boxes()[:, 2] > (row + 1) * side
                unfinished, finished = merged.where(goes_on), self._sized(merged.where(~goes_on))
            yield finished
        yield self._sized(unfinished)

    def in_tile(self, tile: Tile, maps: Pixels) -> TileObjects:
        shapes = self._separated(tile, maps)
        side = self.model.tile_px * self.model.zoom
        top, left, bottom, right = shapes.boxes().T
        y, x = tile.row * side, tile.column * side
        at_seam = (top == y) | (left == x) | (bottom > y + side) | (right > x + side)
        return TileObjects(tile.row, self._sized(shapes.where(~at_seam)), shapes.where(at_seam))

    def _separated(self, tile: Tile, maps: Pixels) -> kernels.Shapes:
        model, zoom = self.model, self.model.zoom
        # Further out, the network has seen the window's border.
        trusted = tile.core.grown(model.growth_margin_px).clipped(tile.window)
        top, left, bottom, right = (side * zoom for side in tile.core)
        image = Box(0, 0, self.shape_grid.height, self.shape_grid.width)
        kept = Box(top, left, bottom + 1, right + 1).clipped(image)
        y, x = trusted.top * zoom, trusted.left * zoom
        foreground, core = model.thresholds
        return kernels.separate_instances(
            maps[:, *trusted.within(tile.window)],
            (foreground, core),
            zoom,
            model.growth_steps,
            (kept.top - y, kept.left - x, kept.bottom - y, kept.right - x),
        ).shifted(y, x)

    def _sized(self, shapes: kernels.Shapes) -> Found:
        smallest, largest = self.size_range_um2
        area_um2 = shapes.areas() * self.shape_grid.pixel_um2
        fitting = shapes.where((area_um2 >= smallest) & (area_um2 <= largest))
        return Found(measured(fitting, self.shape_grid), int((area_um2 > largest).sum()))
