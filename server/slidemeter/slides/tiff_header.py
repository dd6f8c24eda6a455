"""What a TIFF's directories say: whether it is whole, where its pyramid is, and its scale."""

import logging
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile

from slidemeter.errors import InputError
from slidemeter.slides import limits
from slidemeter.slides.scale import AGREEMENT, RESOLUTION_TAG, StatedScale
from slidemeter.slides.slide import fits_padded, reduction_by_size

# What tifffile logs about a broken file is reported here as one error.
logging.getLogger("tifffile").addHandler(logging.NullHandler())

SEVERAL_SCENES = "the file holds several scenes; export each to a file of its own"
_BREAKS_OFF = "the file is truncated or damaged: its list of images breaks off"
_NDPI_LENS = 65421
_NDPI_FOCAL_PLANE = 65424
_CHANNEL_NAMES = ("r|red", "g|green", "b|blue")
_UM_PER_TAG_UNIT = {2: 25400.0, 3: 1e4, 4: 1e3, 5: 1.0}
_MICROMETRE = ("µm", "μm", "um", "micron", "microns", "\\u00B5m")
_UM_PER_NAMED_UNIT = {"nm": 1e-3, "mm": 1e3, "cm": 1e4, "m": 1e6} | dict.fromkeys(_MICROMETRE, 1.0)
_NOT_THE_SPECIMEN = re.compile("label|macro|overview|thumbnail", re.IGNORECASE)


@contextmanager
def parsed_tiff(path: Path) -> Iterator[tifffile.TiffFile]:
    """Open a TIFF that is whole. tifffile parses lazily, so errors in the body are named too."""
    # Left to itself, tifffile opens whatever other files a header names.
    alone: dict[str, Any] = {"_multifile": False, "is_ndtiff": False, "is_mmstack": False}
    with _named_failures(), path.open("rb") as file, tifffile.TiffFile(file, **alone) as tiff:
        _check_whole(tiff)
        yield tiff


def pyramid(tiff: tifffile.TiffFile) -> list[Any]:
    """The pages of the specimen's levels, largest first. Label and macro images are never one."""
    main = _main_series(tiff)
    if len(main.pages) > 1 or main.keyframe.imagedepth > 1:
        raise InputError(
            f"the file holds a stack of planes or channels ({main.axes} {main.shape}); "
            "export one RGB plane"
        )
    return [_checked(tiff, level.keyframe) for level in main.levels]


def colour_pyramid(tiff: tifffile.TiffFile) -> list[list[Any]]:
    """Like `pyramid`, but a level is one page in colour, or a page each of red, green and blue."""
    main = _main_series(tiff)
    if (main.axes, len(main.pages)) != ("CYX", 3):
        return [[page] for page in pyramid(tiff)]
    order = _channel_order(tiff, main.keyframe)
    levels: list[Any] = main.levels
    return [[_checked(tiff, level.pages[i].aspage()) for i in order] for level in levels]


def reduction_of(page: Any, finest: Any) -> tuple[float, float] | None:
    """The reduction of a level that is padded to whole tiles, and None for any other.

    It comes from the resolution tags, or else is the power of two that leaves under a tile over.
    """
    size, whole = (page.imagewidth, page.imagelength), (finest.imagewidth, finest.imagelength)
    tile = page.tilewidth, page.tilelength
    if not page.is_tiled or np.mod(size, tile).any():
        return None
    own, first = (
        _tag_scale(each, _UM_PER_TAG_UNIT.get(each.resolutionunit), "") for each in (page, finest)
    )
    candidates = [(own.x / first.x, own.y / first.y)] if own and first else []
    if not math.isclose(*(by_size := reduction_by_size(whole, size)), rel_tol=1e-3):
        candidates.append((power := 2.0 ** math.ceil(math.log2(max(by_size))), power))
    return next((each for each in candidates if fits_padded(each, whole, size, tile)), None)


def ndpi_focal_planes(path: Path) -> set[int]:
    """The heights at which the specimen was scanned. The macro image has a negative lens."""
    with _named_failures(), tifffile.TiffFile(path, is_ndpi=True) as tiff:
        pages: Any = tiff.pages
        levels = (page.tags for page in pages if page.tags.valueof(_NDPI_LENS, 0) > 0)
        return {tags.valueof(_NDPI_FOCAL_PLANE, 0) for tags in levels}


def stated_scale(tiff: tifffile.TiffFile, page: Any) -> StatedScale | None:
    """The scale that a TIFF states. One for microscopy comes before the resolution tag."""
    tag = _tag_scale(page, _UM_PER_TAG_UNIT.get(page.resolutionunit), RESOLUTION_TAG)
    own = _aperio_scale(page) or _ome_scale(tiff, page) or _imagej_scale(tiff, page)
    if own is None:
        return tag
    if tag and not tag.fault() and abs(own.x / tag.x - 1) > AGREEMENT:
        return own._replace(doubt=f"at odds with the resolution tag's {tag.x:.4g}")
    if own.x == own.y == 1:
        return own._replace(doubt="the default of this format's writers")
    return own


@contextmanager
def _named_failures() -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # a broken directory surfaces as almost any type
        raise InputError(f"the TIFF is damaged or truncated ({error})") from error


def _main_series(tiff: tifffile.TiffFile) -> Any:
    images = [series for series in tiff.series if not _NOT_THE_SPECIMEN.fullmatch(series.name)]
    main, *others = sorted(images, key=lambda series: -series.size)
    if tiff.is_ome and any(_is_another_scene(series, main) for series in others):
        raise InputError(SEVERAL_SCENES)
    return main


def _channel_order(tiff: tifffile.TiffFile, page: Any) -> list[int]:
    """Which channels are red, green and blue: by their names, or their colours, or as stored."""
    pixels = _ome_pixels(tiff, page)
    channels = [] if pixels is None else pixels.findall("{*}Channel")
    named = [
        [bool(re.fullmatch(name, each.get("Name", ""), re.IGNORECASE)) for name in _CHANNEL_NAMES]
        for each in channels
    ]
    # OME packs a colour as RGBA in a signed integer. ImageJ has a table of 3 x 256 levels.
    painted = [[int(each.get("Color", -1)) >> at & 255 for at in (24, 16, 8)] for each in channels]
    tables = [table[:, -1] for table in (tiff.imagej_metadata or {}).get("LUTs", [])]
    for colours in (named, painted, tables):
        if sorted(map(np.argmax, colours)) == [0, 1, 2]:
            return list(map(int, np.argmax(colours, axis=0)))
    return [0, 1, 2]


def _checked(tiff: tifffile.TiffFile, page: Any) -> Any:
    _check_limits(page)
    _check_extent(tiff, page)
    return page


def _check_whole(tiff: tifffile.TiffFile) -> None:
    # A file that was given its full size and then not filled has a directory of zeros.
    if not len(tiff.pages) or not tiff.pages[-1].dataoffsets:
        raise InputError(_BREAKS_OFF)
    last = tiff.pages[-1]
    if last.shape[:2] and last.keyframe is last:
        _check_limits(last)
    _check_extent(tiff, last)
    tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
    if any(tiff.filehandle.read(tiff.tiff.offsetsize)):
        raise InputError(_BREAKS_OFF)


def _check_extent(tiff: tifffile.TiffFile, page: Any) -> None:
    needed = int(np.add(page.dataoffsets, page.databytecounts).max())
    if needed > (size := tiff.filehandle.size):
        raise InputError(f"the file is truncated: it has {size:,} bytes of {needed:,} or more")


def _check_limits(page: Any) -> None:
    width, height = page.imagewidth, page.imagelength
    if page.is_tiled:
        limits.check_size("the image", width, height, limits.MAX_TILED_PX)
        limits.check_size("a tile", page.tilewidth, page.tilelength, limits.MAX_TILE_PX)
        return
    limits.check_size("the image", width, height, limits.MAX_UNTILED_PX)
    if page.compression != tifffile.COMPRESSION.NONE:
        limits.check_size("a strip", width, page.rowsperstrip, limits.MAX_ONE_PIECE_PX)


def _is_another_scene(series: Any, main: Any) -> bool:
    """Whether a series is tissue too. Converters keep small, often unnamed, label images."""
    return bool(series.size > main.size / 4 and not _NOT_THE_SPECIMEN.search(series.name))


def _tag_scale(page: Any, um_per_unit: float | None, source: str) -> StatedScale | None:
    x, y = (page.tags.valueof(name, (0, 0)) for name in ("XResolution", "YResolution"))
    if not (um_per_unit and all(x) and all(y)):
        return None
    return StatedScale(um_per_unit * x[1] / x[0], um_per_unit * y[1] / y[0], source)


def _aperio_scale(page: Any) -> StatedScale | None:
    pattern = r"Aperio.*?\|MPP = (\d+(?:[.,]\d+)?)\s*(?:[|;]|$)"
    if not (found := re.match(pattern, page.description, re.DOTALL)):
        return None
    mpp = float(found[1].replace(",", "."))
    return StatedScale(mpp, mpp, "Aperio header")


def _ome_pixels(tiff: tifffile.TiffFile, page: Any) -> Any:
    found = ElementTree.fromstring(tiff.ome_metadata or "<OME/>").iterfind(".//{*}Pixels")
    return next((each for each in found if each.get("SizeX") == str(page.imagewidth)), None)


def _ome_scale(tiff: tifffile.TiffFile, page: Any) -> StatedScale | None:
    if (pixels := _ome_pixels(tiff, page)) is None:
        return None
    x, y = (
        float(pixels.get(f"PhysicalSize{axis}", 0))
        * _UM_PER_NAMED_UNIT.get(pixels.get(f"PhysicalSize{axis}Unit", "µm"), 0)
        for axis in "XY"
    )
    return StatedScale(x, y, "OME header") if x and y else None


def _imagej_scale(tiff: tifffile.TiffFile, page: Any) -> StatedScale | None:
    unit = (tiff.imagej_metadata or {}).get("unit", "")
    return _tag_scale(page, _UM_PER_NAMED_UNIT.get(unit), "ImageJ header")
