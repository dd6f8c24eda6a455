"""OpenSlide: the scanners' own formats, Aperio's JPEG 2000, and DICOM."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import openslide

from slidemeter.errors import InputError
from slidemeter.slides import limits
from slidemeter.slides.chunks import chunked_level
from slidemeter.slides.scale import StatedScale
from slidemeter.slides.slide import Pixels, Slide, on_glass

VERSION: str = openslide.__library_version__
# OpenSlide places a read by level-0 coordinates and interpolates, so reads keep to one grid.
CHUNK_PX = 256
CACHE_BYTES = 64 * 2**20
_FORMATS = {"dicom": "DICOM", "mirax": "3DHistech MRXS", "zeiss": "Zeiss CZI"}


def detect_vendor(path: Path) -> str | None:
    return openslide.OpenSlide.detect_format(path)


def open_vendor(path: Path, files: Sequence[Path] = ()) -> Slide:
    vendor = detect_vendor(path) or "slide"
    format = _FORMATS.get(vendor, vendor.title())
    try:
        slide = openslide.OpenSlide(path)
    except openslide.OpenSlideError as error:
        cause = "is incomplete, damaged or of a kind that is not supported"
        raise InputError(f"this {format} file {cause} ({error})") from error
    slide.set_cache(openslide.OpenSlideCache(CACHE_BYTES))
    properties = slide.properties
    limits.check_size("the image", *slide.dimensions, limits.MAX_TILED_PX)
    tile = [int(properties.get(f"openslide.level[0].tile-{s}", 1)) for s in ("width", "height")]
    limits.check_size("a tile", tile[0], tile[1], limits.MAX_TILE_PX)

    x, y = (float(properties.get(f"openslide.mpp-{axis}", 0)) for axis in "xy")
    left, top = (int(properties.get(f"openslide.bounds-{axis}", 0)) for axis in "xy")
    return Slide(
        path=path,
        files=files or [path],
        format=format,
        reader="OpenSlide",
        levels=[
            chunked_level(width, height, (CHUNK_PX, CHUNK_PX), partial(_read_chunk, slide, level))
            for level, (width, height) in enumerate(slide.level_dimensions)
        ],
        stated_scale=StatedScale(x, y, f"{format} header") if x and y else None,
        bounds_origin=(left, top),
    )


def _read_chunk(slide: openslide.OpenSlide, level: int, row: int, column: int) -> Pixels:
    try:
        step = CHUNK_PX * slide.level_downsamples[level]
        corner = round(column * step), round(row * step)
        return on_glass(np.asarray(slide.read_region(corner, level, (CHUNK_PX, CHUNK_PX))))
    except openslide.OpenSlideError as error:
        cause = f"a tile is damaged or does not decode ({error}); copy or scan the slide again"
        raise InputError(cause) from error
