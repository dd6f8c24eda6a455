"""What a TIFF's directories say: whether it is whole, where its pyramid is, and its scale."""

import logging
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

# What tifffile logs about a broken file is reported here as one error.
logging.getLogger("tifffile").addHandler(logging.NullHandler())

_UM_PER_TAG_UNIT = {2: 25400.0, 3: 1e4, 4: 1e3, 5: 1.0}
_MICROMETRE = ("µm", "μm", "um", "micron", "microns", "\\u00B5m")
_UM_PER_NAMED_UNIT = {"nm": 1e-3, "mm": 1e3, "cm": 1e4, "m": 1e6} | dict.fromkeys(_MICROMETRE, 1.0)
_NOT_THE_SPECIMEN = re.compile("label|macro|overview|thumbnail", re.IGNORECASE)


@contextmanager
def parsed_tiff(path: Path) -> Iterator[tifffile.TiffFile]:
    """Open a TIFF that is whole. tifffile parses lazily, so errors in the body are named too."""
    try:
        # Left to itself, tifffile opens whatever other files a header names.
        alone: dict[str, Any] = {"_multifile": False, "is_ndtiff": False, "is_mmstack": False}
        with path.open("rb") as file, tifffile.TiffFile(file, **alone) as tiff:
            _check_whole(tiff)
            yield tiff
    except InputError:
        raise
    except Exception as error:  # a broken directory surfaces as almost any type
        raise InputError(f"the TIFF is damaged or truncated ({error})") from error


def pyramid(tiff: tifffile.TiffFile) -> list[Any]:
    """The pages of the specimen's levels, largest first. Label and macro images are never one."""
    images = [series for series in tiff.series if not _NOT_THE_SPECIMEN.fullmatch(series.name)]
    main, *others = sorted(images, key=lambda series: -series.size)
    page = main.keyframe
    if len(main.pages) > 1 or page.imagedepth > 1:
        raise InputError(
            f"the file holds a stack of planes or channels ({main.axes} {main.shape}); "
            "export one RGB plane"
        )
    if tiff.is_ome and any(_is_another_scene(series, main) for series in others):
        raise InputError("the file holds several scenes; export each to a file of its own")
    _check_limits(page)
    pages = [level.keyframe for level in main.levels]
    for level in pages:
        _check_extent(tiff, level)
    return pages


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


def _check_whole(tiff: tifffile.TiffFile) -> None:
    last = tiff.pages[-1]
    if last.shape[:2] and last.keyframe is last:
        _check_limits(last)
    _check_extent(tiff, last)
    tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
    if any(tiff.filehandle.read(tiff.tiff.offsetsize)):
        raise InputError("the file is truncated: its list of images breaks off")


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


def _ome_scale(tiff: tifffile.TiffFile, page: Any) -> StatedScale | None:
    if not tiff.ome_metadata:
        return None
    for pixels in ElementTree.fromstring(tiff.ome_metadata).iterfind(".//{*}Pixels"):
        if pixels.get("SizeX") == str(page.imagewidth):
            x, y = (
                float(pixels.get(f"PhysicalSize{axis}", 0))
                * _UM_PER_NAMED_UNIT.get(pixels.get(f"PhysicalSize{axis}Unit", "µm"), 0)
                for axis in "XY"
            )
            return StatedScale(x, y, "OME header") if x and y else None
    return None


def _imagej_scale(tiff: tifffile.TiffFile, page: Any) -> StatedScale | None:
    unit = (tiff.imagej_metadata or {}).get("unit", "")
    return _tag_scale(page, _UM_PER_NAMED_UNIT.get(unit), "ImageJ header")
