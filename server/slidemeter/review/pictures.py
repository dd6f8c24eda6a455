"""A job's own pixels, as JPEG: deep-zoom tiles, and one cell at a time."""

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import numpy as np
import simplejpeg
from numpy.typing import NDArray
from PIL import Image, ImageDraw

import slidemeter_kernels as kernels
from slidemeter.errors import InputError
from slidemeter.jobs.refusal import RefusalError
from slidemeter.review.stored import StoredResult
from slidemeter.slides import Box, Grid, Pixels, Scale, Slide, open_slide
from slidemeter.slides.fingerprint import files_sha256
from slidemeter.tables import printable

TILE_PX = 512
CELL_PX = 192
OUTLINE_COLOUR = (0, 224, 90)
_LEVEL_0_PIXELS = Scale(1, 1, "")


class SlidePictures:
    """Reads a job's images for the page, from any thread. Label and macro images are never read."""

    def __init__(self, stored: StoredResult, inputs: Sequence[Path]) -> None:
        self._stored, self._inputs = stored, inputs
        self._slide = lru_cache(4)(self._open)
        # Without a pyramid, a coarse tile costs the decoding of all that it covers.
        self.tile = lru_cache(128)(self._tile)

    def cell(self, row: int) -> bytes:
        """One object's picture. All are at one scale, but for an outline that would not fit."""
        stored, kind = self._stored, self._stored.assay.objects
        assert kind
        crop, x, y = (each[row].item() for each in stored.columns(("crop", "x", "y")).values())
        side_um = kind.picture_um
        if kind.is_outlined:
            side_um = max(side_um, 3 * math.sqrt(stored.columns(["area_um2"])["area_um2"][row]))
        image = self._stored.images[crop]
        step = side_um / image.mpp / CELL_PX
        top, left = (round(each / step - CELL_PX / 2) for each in (y, x))
        box, grid = Box(top, left, top + CELL_PX, left + CELL_PX), self._grid(crop, step)
        inside = box.clipped(Box(0, 0, grid.height, grid.width))
        rgb = np.full((CELL_PX, CELL_PX, 3), 255, np.uint8)
        rgb[inside.within(box)] = grid.read(inside)
        picture = Image.fromarray(rgb)
        pen = ImageDraw.Draw(picture)
        if kind.is_outlined:
            for ring in self._rings(row):
                points = ring * image.shape_pixel_px / step - (left + 0.5, top + 0.5)
                pen.line(points.round().ravel().tolist(), OUTLINE_COLOUR)
        elif (radius := 1.5 * kind.ring_um / side_um * CELL_PX) < CELL_PX / 4:  # among neighbours
            pen.circle((CELL_PX / 2, CELL_PX / 2), radius, None, OUTLINE_COLOUR, 2)
        return _jpeg(np.asarray(picture))

    def _tile(self, crop: int, halvings: int, column: int, row: int) -> bytes:
        grid, top, left = self._grid(crop, 2**halvings), row * TILE_PX, column * TILE_PX
        if top >= grid.height or left >= grid.width:
            raise RefusalError("NOT_FOUND", "the slide has no such tile")
        box = Box(top, left, min(top + TILE_PX, grid.height), min(left + TILE_PX, grid.width))
        return _jpeg(grid.read(box))

    def _grid(self, crop: int, step_px: float) -> Grid:
        return Grid(self._slide(crop), _LEVEL_0_PIXELS, step_px)

    def _rings(self, row: int) -> list[NDArray[np.int32]]:
        with self._stored.opened() as objects:
            points, rings, _, _ = kernels.trace_outlines(objects.shapes(np.array([row])))
        return np.split(points, rings[1:-1])

    def _open(self, crop: int) -> Slide:
        """Find a crop's file. Failed crops have no index, and several files may share a name."""
        image = self._stored.images[crop]
        named = [path for path in self._inputs if printable(path.name) == image.name]
        if len(named := named or list(self._inputs)) == 1:
            return open_slide(named[0])
        for path in named:
            with suppress(InputError):
                slide = open_slide(path)
                if files_sha256(slide.files) == image.sha256:
                    return slide
        raise InputError("the image that was scored is no longer in the job's folder")


def _jpeg(rgb: Pixels) -> bytes:
    return bytes(simplejpeg.encode_jpeg(np.ascontiguousarray(rgb), 85, colorsubsampling="444"))
