"""From an `instances` model's maps to objects, joined where seams cut them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import slidemeter_kernels as kernels
from slidemeter.clock import Clock
from slidemeter.inference.cleanup import cleaned_maps
from slidemeter.inference.devices.cpu import Device
from slidemeter.inference.manifest import Model
from slidemeter.pipeline.detectors.object_maps import Samples, likeliest_class
from slidemeter.pipeline.shapes import ShapeGrid, as_rows, measured
from slidemeter.pipeline.tiling import Tile
from slidemeter.results.objects import Outlined
from slidemeter.slides import Box, Pixels


class Found(NamedTuple):
    """The objects within the range of sizes, and how many were too large."""

    objects: Outlined
    oversized: int


class TileObjects(NamedTuple):
    """What some tiles of one row hold. `samples` has the further maps under the fragments."""

    row: int
    whole: Found
    fragments: kernels.Shapes
    samples: Samples


@dataclass(frozen=True)
class InstanceFinder:
    """Outlines objects by a model's first two maps. Any further maps give each its class.

    Each tile keeps one more row and column of shape pixels than its own. The parts of an object
    on two sides of a seam therefore share pixels, and neighbours that merely touch there do not.
    """

    shape_grid: ShapeGrid
    model: Model
    device: Device
    size_range_um2: tuple[float, float]
    clock: Clock

    def joined(self, tiles: Iterable[TileObjects]) -> Iterator[Found]:
        """Every object once and whole, from tiles in raster order."""
        side = self.model.tile_px * self.model.zoom
        unfinished, samples = kernels.Shapes.concatenate([]), Samples.none(len(self._classes))
        for row, in_row in groupby(tiles, lambda tile: tile.row):
            fragments, sampled = [unfinished], [samples]
            for tile in in_row:
                yield tile.whole
                fragments.append(tile.fragments)
                sampled.append(tile.samples)
            with self.clock.stage("objects"):
                merged = kernels.merge_overlapping(kernels.Shapes.concatenate(fragments))
                goes_on, samples = merged.boxes()[:, 2] > (row + 1) * side, Samples.joined(sampled)
                unfinished = merged.where(goes_on)
                finished = self._finished(merged.where(~goes_on), samples)
                samples = samples.under(unfinished, self.model.zoom)
            yield finished
        yield self._finished(unfinished, samples)

    def in_tiles(self, tiles: Sequence[Tile], maps: Pixels) -> TileObjects:
        """Only the runs and the rows leave the device."""
        shapes, side = self._separated(tiles, maps), self.model.tile_px * self.model.zoom
        top, left, bottom, right = shapes.boxes().T
        at_seam = (top % side == 0) | (top // side != (bottom - 1) // side)
        at_seam |= (left % side == 0) | (left // side != (right - 1) // side)
        whole, oversized = shapes.where(~at_seam).sized(*self._size_range_px)
        measures = self.device.kernels.measure_shapes(whole)
        columns = {name: self.device.to_host(column) for name, column in measures.items()}
        objects = as_rows(whole.on_host(), columns, self.shape_grid)
        fragments, samples = shapes.where(at_seam).on_host(), Samples.none(0)
        if self._classes:
            further, zoom = self.device.to_host(maps[:, 2:]), self.model.zoom
            self._add_classes(objects, Samples.read(objects.shapes, zoom, tiles, further))
            samples = Samples.read(fragments, zoom, tiles, further)
        return TileObjects(tiles[0].row, Found(objects, oversized), fragments, samples)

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

    @property
    def _size_range_px(self) -> list[float]:
        return [size / self.shape_grid.pixel_um2 for size in self.size_range_um2]

    @property
    def _classes(self) -> tuple[str, ...]:
        return self.model.classes[2:]

    def _finished(self, shapes: kernels.Shapes, samples: Samples) -> Found:
        fitting, oversized = shapes.sized(*self._size_range_px)
        objects = measured(fitting, self.shape_grid)
        if self._classes:
            self._add_classes(objects, samples.under(fitting, self.model.zoom))
        return Found(objects, oversized)

    def _add_classes(self, objects: Outlined, samples: Samples) -> None:
        objects.columns.update(likeliest_class(self._classes, samples.means(len(objects.shapes))))
