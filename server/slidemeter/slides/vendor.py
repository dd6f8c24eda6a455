"""OpenSlide: the scanners' own formats, Aperio's JPEG 2000, and DICOM."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import openslide

from slidemeter.errors import InputError
from slidemeter.slides import limits, tiff_header
from slidemeter.slides.chunks import chunked_level
from slidemeter.slides.scale import StatedScale
from slidemeter.slides.slide import Level, Pixels, Slide, on_glass

VERSION: str = openslide.__library_version__
# OpenSlide places a read by level-0 coordinates and interpolates, so reads keep to one grid.
CHUNK_PX = 256
CACHE_BYTES = 64 * 2**20
_FORMATS = {"dicom": "DICOM", "mirax": "3DHistech MRXS", "zeiss": "Zeiss CZI"}
_UNCONCATENATE = (
    "; if no file is missing, convert it again without concatenations (in Orthanc, --max-size 0)"
)
_PLANE_COUNTS = ("hamamatsu.NoLayers", *(f"zeiss.Information.Image.Size{axis}" for axis in "ZCT"))


def detect_vendor(path: Path) -> str | None:
    return openslide.OpenSlide.detect_format(path)


def open_vendor(path: Path, files: Sequence[Path] = ()) -> Slide:
    vendor = detect_vendor(path) or "slide"
    format = _FORMATS.get(vendor, vendor.title())
    try:
        slide = openslide.OpenSlide(path)
    except openslide.OpenSlideError as error:
        cause = "is incomplete, damaged or of a kind that is not supported"
        remedy = _UNCONCATENATE if "concatenation" in str(error) else ""
        raise InputError(f"this {format} file {cause} ({error}){remedy}") from error
    slide.set_cache(openslide.OpenSlideCache(CACHE_BYTES))
    properties = slide.properties
    _check_one_image(path, vendor, properties)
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
        levels=[_level(slide, index) for index in range(slide.level_count)],
        stated_scale=StatedScale(x, y, f"{format} header") if x and y else None,
        bounds_origin=(left, top),
    )


def _check_one_image(path: Path, vendor: str, properties: Mapping[str, str]) -> None:
    """OpenSlide shows one plane of a stack, and joins scenes, which viewers place otherwise."""
    if vendor in ("zeiss", "leica") and "openslide.region[1].x" in properties:
        raise InputError(tiff_header.SEVERAL_SCENES)
    is_ndpi = vendor == "hamamatsu" and "hamamatsu.ImageFile" not in properties
    if any(properties.get(name, "1") != "1" for name in _PLANE_COUNTS) or (
        is_ndpi and len(tiff_header.ndpi_focal_planes(path)) > 1
    ):
        raise InputError("the file holds a stack of planes or channels; export one RGB plane")


def _level(slide: openslide.OpenSlide, index: int) -> Level:
    (width, height), reduction = slide.level_dimensions[index], slide.level_downsamples[index]
    level = chunked_level(width, height, (CHUNK_PX, CHUNK_PX), partial(_read_chunk, slide, index))
    # Where a format states no reduction, OpenSlide gives the mean of the sizes' ratios.
    is_stated = not np.isclose(reduction, np.divide(slide.dimensions, (width, height)).mean(), 1e-9)
    return replace(level, reduction=(reduction, reduction)) if is_stated else level


def _read_chunk(slide: openslide.OpenSlide, level: int, row: int, column: int) -> Pixels:
    try:
        step = CHUNK_PX * slide.level_downsamples[level]
        corner = round(column * step), round(row * step)
        return on_glass(np.asarray(slide.read_region(corner, level, (CHUNK_PX, CHUNK_PX))))
    except openslide.OpenSlideError as error:
        cause = f"a tile is damaged or does not decode ({error}); copy or scan the slide again"
        raise InputError(cause) from error
