"""`labels.tif`: each object's id on its level-0 pixels."""

import math
from collections.abc import Iterator
from pathlib import Path

import imagecodecs
import numpy as np
import tifffile
from numpy.typing import NDArray

import slidemeter_kernels as kernels
from slidemeter.results.folders import crop_file
from slidemeter.results.objects import StoredObjects
from slidemeter.results.record import ImageRecord, Record

TILE_PX = 512
_BAND_PX = 4 * TILE_PX
_BIGTIFF_FROM_PX = 2**29


def write_labels(record: Record, objects: StoredObjects, folder: Path) -> None:
    for crop, image in enumerate(record.images):
        path = folder / crop_file("labels.tif", crop, record.is_case)
        tifffile.imwrite(
            path,
            _encoded_tiles(objects, crop, image),
            shape=(image.height_px, image.width_px),
            dtype=np.uint32,
            tile=(TILE_PX, TILE_PX),
            compression="zlib",
            photometric="minisblack",
            resolution=(1e4 / image.mpp_x, 1e4 / image.mpp_y),
            resolutionunit="centimeter",
            bigtiff=image.width_px * image.height_px >= _BIGTIFF_FROM_PX,
            metadata=None,
        )


def _encoded_tiles(objects: StoredObjects, crop: int, image: ImageRecord) -> Iterator[bytes]:
    def encoded(tile: NDArray[np.uint32]) -> bytes:
        return bytes(imagecodecs.zlibng_encode(tile.tobytes(), level=2))

    blank = encoded(np.zeros((TILE_PX, TILE_PX), np.uint32))
    for band in range(0, image.height_px, _BAND_PX):
        columns, shapes = objects.in_window(crop, (0, band, math.inf, band + _BAND_PX))
        shapes = _at_level_0(shapes, image.shape_pixel_px)
        for top in range(band, min(band + _BAND_PX, image.height_px), TILE_PX):
            row = np.flatnonzero((columns["y_min"] < top + TILE_PX) & (columns["y_max"] > top))
            x_min, x_max = columns["x_min"][row], columns["x_max"][row]
            for left in range(0, image.width_px, TILE_PX):
                held = row[(x_min < left + TILE_PX) & (x_max > left)]
                if not len(held):
                    yield blank
                    continue
                tile = np.zeros((TILE_PX, TILE_PX), np.uint32)
                kernels.paint(shapes.take(held).shifted(-top, -left), columns["id"][held], tile)
                yield encoded(tile)


def _at_level_0(shapes: kernels.Shapes, pixel_px: tuple[float, float]) -> kernels.Shapes:
    """A level-0 pixel goes to the shape that holds its centre. Fit for painting only."""
    x, y = pixel_px
    rows = shapes.runs[:, 0]
    first, stop = (np.ceil(np.round(edge * y, 4) - 0.5).astype(int) for edge in (rows, rows + 1))
    ends = np.concatenate([[0], np.cumsum(stop - first)])
    runs = np.empty((ends[-1], 3), np.int32)
    runs[:, 0] = np.repeat(first - ends[:-1], stop - first) + np.arange(ends[-1])
    runs[:, 1:] = np.repeat(np.ceil(np.round(shapes.runs[:, 1:] * x, 4) - 0.5), stop - first, 0)
    return kernels.Shapes(runs, ends[shapes.offsets])
