"""Reading a job's images. This runs in a decoder process, never in the server's own."""

from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from slidemeter.errors import InputError
from slidemeter.slides import Box, Grid, Pixels, Scale, Slide, open_slide
from slidemeter.slides.fingerprint import files_sha256

_LEVEL_0_PIXELS = Scale(1, 1, "")


class Source(NamedTuple):
    """The files that may be an image that was scored, and the hash that tells which one is."""

    paths: tuple[Path, ...]
    sha256: str


def read_box(source: Source, step_px: float, box: Box) -> Pixels:
    """A box of pixels that are `step_px` level-0 pixels wide. Beyond the image it is white."""
    grid = Grid(open_source(source), _LEVEL_0_PIXELS, step_px)
    inside = box.clipped(Box(0, 0, grid.height, grid.width))
    rgb = np.full((box.height, box.width, 3), 255, np.uint8)
    rgb[inside.within(box)] = grid.read(inside)
    return rgb


@lru_cache(6)
def open_source(source: Source) -> Slide:
    if len(source.paths) == 1:
        return open_slide(source.paths[0])
    for path in source.paths:
        with suppress(InputError):
            slide = open_slide(path)
            if files_sha256(slide.files) == source.sha256:
                return slide
    raise InputError("the image that was scored is no longer in the job's folder")
