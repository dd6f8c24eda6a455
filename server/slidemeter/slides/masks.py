"""A user's own mask or label image, read as objects."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import slidemeter_kernels as kernels
from slidemeter.errors import InputError
from slidemeter.slides import tiff_header
from slidemeter.slides.opening import sniff
from slidemeter.slides.plain import open_within_limits
from slidemeter.slides.scale import StatedScale
from slidemeter.slides.slide import Box
from slidemeter.slides.vips import VipsImage

BAND_PX = 16_000_000
MAX_RUNS = 100_000_000
# Real instance labels have a stray piece here and there; a class map has many to each value.
MAX_PIECES_PER_ID = 1.5


class Mask(NamedTuple):
    shapes: kernels.Shapes
    width: int
    height: int
    format: str
    stated_scale: StatedScale | None


def read_mask(path: Path) -> Mask:
    """Zero is background. One other value is parted into 8-connected objects; several are ids."""
    format = sniff(path)
    if format == "PNG":
        image = open_within_limits(path, format)
        scale = image.stated_scale
    elif format == "TIFF":
        with tiff_header.parsed_tiff(path) as tiff:
            page = tiff_header.pyramid(tiff)[0]
            scale, lossy = tiff_header.stated_scale(tiff, page), page.compression.name == "JPEG"
        if lossy:
            raise InputError("JPEG compression blurs a mask's values; save it without loss")
        image = VipsImage(path, format, page=page.treeindex[0])
    else:
        raise InputError("a mask must be a PNG or TIFF file (JPEG blurs its values), or GeoJSON")
    return Mask(_objects(*_runs(image)), image.width, image.height, format, scale)


def _runs(image: VipsImage) -> tuple[NDArray[Any], NDArray[Any]]:
    runs, values, count = [], [], 0
    rows = max(BAND_PX // image.width, 1)
    for top in range(0, image.height, rows):
        band = Box(top, 0, min(top + rows, image.height), image.width)
        band_runs, band_values = kernels.label_runs(_ids(image.read_samples(band)))
        band_runs[:, 0] += top
        runs.append(band_runs)
        values.append(band_values)
        count += len(band_runs)
        if count > MAX_RUNS:
            raise InputError(f"the mask has over {MAX_RUNS:,} pixel runs; measure it in parts")
    return np.concatenate(runs), np.concatenate(values)


def _ids(samples: NDArray[Any]) -> NDArray[Any]:
    """One integer per pixel. Each colour is an id, and transparent pixels are background."""
    if samples.dtype.kind == "f":
        if not np.array_equal(samples, np.rint(samples)):
            raise InputError("the mask holds fractions; threshold it, or give whole-number ids")
        samples = samples.astype(np.int64)
    bands = samples.shape[2]
    ids = samples[..., 0]
    if bands >= 3:
        ids = ids.astype(np.int64) << 32 | samples[..., 1].astype(np.int64) << 16 | samples[..., 2]
    return np.where(samples[..., -1] > 0, ids, 0) if bands in (2, 4) else ids


def _objects(runs: NDArray[Any], values: NDArray[Any]) -> kernels.Shapes:
    ids, owners = np.unique(values, return_inverse=True)
    if len(ids) <= 1:
        return kernels.components(runs)
    shapes = kernels.Shapes.grouped(runs, owners)
    pieces = len(kernels.pieces(shapes, connectivity=2)[0])
    if pieces > MAX_PIECES_PER_ID * len(ids):
        raise InputError(
            f"the mask's {len(ids):,} values form {pieces:,} separate pieces, so they are classes "
            "or grey levels; give a binary mask, or one id to each nucleus"
        )
    return shapes
