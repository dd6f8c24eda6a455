"""A job's own pixels, as JPEG: deep-zoom tiles, and one cell at a time."""

import math
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
import simplejpeg
from PIL import Image, ImageDraw

import slidemeter_kernels as kernels
from slidemeter.jobs.refusal import RefusalError
from slidemeter.results.record import ImageRecord
from slidemeter.review.decoders import Decoders
from slidemeter.review.objects import ObjectTable
from slidemeter.review.pixels import Source, read_box
from slidemeter.slides import Box, Pixels
from slidemeter.tables import printable

TILE_PX = 512
CELL_PX = 192
OUTLINE_COLOUR = (0, 224, 90)


class SlidePictures:
    """Reads a job's images for the page, from any thread. Label and macro images are never read."""

    def __init__(
        self, images: Sequence[ImageRecord], inputs: Sequence[Path], decoders: Decoders
    ) -> None:
        self._images, self._inputs, self._decoders = images, inputs, decoders
        # Without a pyramid, a coarse tile costs the decoding of all that it covers.
        self.tile = lru_cache(128)(self._tile)

    def read(self, crop: int, step_px: float, box: Box) -> Pixels:
        # Failed crops have no index, and several files may share a name.
        image = self._images[crop]
        named = [path for path in self._inputs if printable(path.name) == image.name]
        source = Source(tuple(named or self._inputs), image.sha256)
        return self._decoders.call(read_box, source, step_px, box)

    def cell(self, objects: ObjectTable, row: int) -> bytes:
        """One object's picture. All are at one scale, but for an outline that would not fit."""
        kind = objects.stored.assay.objects
        assert kind
        crop, x, y = (each[row].item() for each in objects.columns(("crop", "x", "y")).values())
        side_um, image = kind.picture_um, self._images[crop]
        if kind.is_outlined:
            side_um = max(side_um, 3 * math.sqrt(objects.columns(["area_um2"])["area_um2"][row]))
        step = side_um / image.mpp / CELL_PX
        top, left = (round(each / step - CELL_PX / 2) for each in (y, x))
        box = Box(top, left, top + CELL_PX, left + CELL_PX)
        picture = Image.fromarray(self.read(crop, step, box))
        pen = ImageDraw.Draw(picture)
        if kind.is_outlined:
            corners, starts, _, _ = kernels.trace_outlines(objects.shapes(np.array([row])))
            for ring in np.split(corners, starts[1:-1]):
                points = ring * image.shape_pixel_px / step - (left + 0.5, top + 0.5)
                pen.line(points.round().ravel().tolist(), OUTLINE_COLOUR)
        elif (radius := 1.5 * kind.ring_um / side_um * CELL_PX) < CELL_PX / 4:  # among neighbours
            pen.circle((CELL_PX / 2, CELL_PX / 2), radius, None, OUTLINE_COLOUR, 2)
        return as_jpeg(np.asarray(picture))

    def _tile(self, crop: int, halvings: int, column: int, row: int) -> bytes:
        """At the top level, the whole image is one tile."""
        image, top, left = self._images[crop], row * TILE_PX, column * TILE_PX
        if halvings <= ((max(image.width_px, image.height_px) - 1) // TILE_PX).bit_length():
            height, width = (-(-side >> halvings) for side in (image.height_px, image.width_px))
            if top < height and left < width:
                box = Box(top, left, min(top + TILE_PX, height), min(left + TILE_PX, width))
                return as_jpeg(self.read(crop, 2**halvings, box))
        raise RefusalError("NOT_FOUND", "the slide has no such tile")


def as_jpeg(rgb: Pixels) -> bytes:
    return bytes(simplejpeg.encode_jpeg(np.ascontiguousarray(rgb), 85, colorsubsampling="444"))
