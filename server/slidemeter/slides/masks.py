"""A user's own mask or label image, read as objects."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import PngImagePlugin

import slidemeter_kernels as kernels
from slidemeter.errors import InputError
from slidemeter.slides import tiff_header
from slidemeter.slides.opening import sniff
from slidemeter.slides.plain import open_within_limits
from slidemeter.slides.scale import StatedScale
from slidemeter.slides.slide import Box, reading
from slidemeter.slides.vips import VipsImage

BAND_PX = 16_000_000
MAX_RUNS = 100_000_000
# Real instance labels have a stray piece here and there; a class map has many to each value.
MAX_PIECES_PER_ID = 1.5
LARGEST_STRAY_PX = 16
SMALLEST_NUCLEUS_PX = 8
# With this many values, touching nuclei hardly ever share one, as when ids wrap at 255.
FEWEST_WRAPPED_IDS = 64
_REUSED_IDS = (
    "The mask uses ids more than once, so each separate piece is a nucleus. If the ids wrapped "
    "round to zero, those nuclei are missing from it."
)

Band = NDArray[Any]


class Mask(NamedTuple):
    shapes: kernels.Shapes
    width: int
    height: int
    format: str
    reader: str
    stated_scale: StatedScale | None
    notes: list[str]


@reading()
def read_mask(path: Path, values: Sequence[str] = ()) -> Mask:
    """The objects of a mask: the 8-connected parts of its one value, or one for each of several.

    Zero is background. Values are read as they are stored, whatever palette shows them. With
    `values`, the objects are the parts of each of those, and all else is background.
    """
    format = sniff(path)
    if format == "PNG":
        image = open_within_limits(path, format)
        shapes, notes = _objects(_png_bands(path, image), values)
        return Mask(shapes, image.width, image.height, format, "libvips", image.stated_scale, notes)
    if format != "TIFF":
        raise InputError("a mask must be a PNG or TIFF file (JPEG blurs its values), or GeoJSON")
    with tiff_header.parsed_tiff(path) as tiff:
        page = tiff_header.pyramid(tiff)[0]
        if page.compression.name == "JPEG":
            raise InputError("JPEG compression blurs a mask's values; save it without loss")
        shapes, notes = _objects(_tiff_bands(page), values)
        scale = tiff_header.stated_scale(tiff, page)
        return Mask(shapes, page.imagewidth, page.imagelength, format, "tifffile", scale, notes)


def _png_bands(path: Path, image: VipsImage) -> Iterator[Band]:
    with PngImagePlugin.PngImageFile(path) as png:
        if png.mode == "P":
            yield np.asarray(png)[..., None]
            return
    rows = max(BAND_PX // image.width, 1)
    for top in range(0, image.height, rows):
        yield image.read_samples(Box(top, 0, min(top + rows, image.height), image.width))


def _tiff_bands(page: Any) -> Iterator[Band]:
    planes, _, height, width, samples = page.shaped
    if planes > 1:
        yield np.moveaxis(page.asarray(), 0, 2)
        return
    segments = page.segments(maxworkers=1, buffersize=BAND_PX)
    for (top, rows), in_row in groupby(segments, lambda each: (each[1][2], each[2][1])):
        band = np.zeros((min(rows, height - top), width, samples), page.dtype)
        for values, (_, _, _, left, _), _ in in_row:
            if values is not None:
                band[:, left : left + values.shape[2]] = values[0, : len(band), : width - left]
        yield band


def _runs(bands: Iterable[Band], named: Sequence[str]) -> tuple[NDArray[Any], NDArray[Any]]:
    runs, values, count, top = [], [], 0, 0
    for band in bands:
        ids = _ids(band)
        band_runs, band_values = kernels.label_runs(_places(ids, named) if named else ids)
        band_runs[:, 0] += top
        runs.append(band_runs)
        values.append(band_values)
        count, top = count + len(band_runs), top + len(band)
        if count > MAX_RUNS:
            raise InputError(f"the mask has over {MAX_RUNS:,} pixel runs; measure it in parts")
    return np.concatenate(runs), np.concatenate(values)


def _ids(samples: Band) -> NDArray[Any]:
    """One integer per pixel. Each colour is an id, and transparent pixels are background."""
    if samples.dtype.kind == "f" and not np.array_equal(samples, np.rint(samples)):
        raise InputError("the mask holds fractions; threshold it, or give whole-number ids")
    if samples.dtype.kind in "fb":
        samples = samples.astype(np.int64 if samples.dtype.kind == "f" else np.uint8)
    bands = samples.shape[2]
    ids = samples[..., 0]
    if bands >= 3:
        ids = _colour_id(ids.astype(np.int64), samples[..., 1].astype(np.int64), samples[..., 2])
    return np.where(samples[..., -1] > 0, ids, 0) if bands in (2, 4) else ids


def _objects(bands: Iterable[Band], named: Sequence[str]) -> tuple[kernels.Shapes, list[str]]:
    runs, values = _runs(bands, named)
    ids, owners = np.unique(values, return_inverse=True)
    if absent := [name for place, name in enumerate(named, start=1) if place not in ids]:
        raise InputError(f"--classes: no pixel of the mask has the value {absent[0]}")
    if len(ids) <= 1:
        return kernels.components(runs), []
    shapes = kernels.Shapes.grouped(runs, owners)
    pieces, first = kernels.pieces(shapes, connectivity=2)
    if named:
        return pieces, []
    areas = pieces.areas()
    if len(pieces) > MAX_PIECES_PER_ID * len(ids):
        if not (len(ids) >= FEWEST_WRAPPED_IDS and _look_like_nuclei(pieces)):
            shown = ", ".join(map(_value_text, ids[:6].tolist())) + ", ..." * (len(ids) > 6)
            raise InputError(
                f"the mask's {len(ids):,} values ({shown}) form {len(pieces):,} separate pieces, "
                "so they are classes or grey levels; name the nuclei's values with --classes, or "
                "give one id to each nucleus"
            )
        is_stray = areas <= min(LARGEST_STRAY_PX, np.median(areas) / 10)
        return pieces.where(~is_stray), [_REUSED_IDS]
    # An id that was used again: its large pieces lie too far apart to be one nucleus.
    is_large = areas > LARGEST_STRAY_PX
    is_reused = np.add.reduceat(is_large, first[:-1], dtype=np.int64) > 1
    is_reused &= _spans(shapes) > 1.5 * np.add.reduceat(_spans(pieces), first[:-1])
    parted = pieces.where(np.repeat(is_reused, np.diff(first)) & is_large)
    notes = [_REUSED_IDS] if is_reused.any() else []
    return kernels.Shapes.concatenate([shapes.where(~is_reused), parted]), notes


def _look_like_nuclei(pieces: kernels.Shapes) -> bool:
    """The pieces of grey levels are specks and thin rings, which fill little of their boxes."""
    top, left, bottom, right = pieces.boxes().T
    areas = pieces.areas()
    is_solid = (areas > SMALLEST_NUCLEUS_PX) & (2 * areas > (bottom - top) * (right - left))
    return bool(is_solid.mean() > 0.5)


def _places(ids: NDArray[Any], named: Sequence[str]) -> NDArray[Any]:
    """Each pixel's place, from 1, among the named values, or else zero."""
    places = np.zeros(ids.shape, np.int32)
    for place, name in enumerate(named, start=1):
        if re.fullmatch(r"#[0-9a-fA-F]{6}", name):
            places[ids == _colour_id(*bytes.fromhex(name[1:]))] = place
        elif re.fullmatch(r"-?[0-9]{1,9}", name):
            places[(ids == int(name)) | (ids == _colour_id(*[int(name)] * 3))] = place
        else:
            raise InputError(f"--classes: a mask has values such as 1 or #ff0000, and no '{name}'")
    return places


def _colour_id(red: Any, green: Any, blue: Any) -> Any:
    return red << 32 | green << 16 | blue


def _value_text(value: int) -> str:
    colour = value >> 32, value >> 16 & 0xFFFF, value & 0xFFFF
    return "#{:02x}{:02x}{:02x}".format(*colour) if value >> 32 > 0 else str(value)


def _spans(shapes: kernels.Shapes) -> NDArray[Any]:
    top, left, bottom, right = shapes.boxes().T
    return np.asarray(np.maximum(bottom - top, right - left))
