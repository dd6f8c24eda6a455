"""Images and masks in memory: NumPy arrays, PIL images, and whatever NumPy can convert."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import Image

from slidemeter.errors import InputError
from slidemeter.slides import limits
from slidemeter.slides.slide import Box, Level, Pixels, Slide, on_glass

_TILE_PX = 512
_CHANNELS = (3, 4)
# Resampling leaves values a little beyond their range.
_OVERSHOOT = 0.001
# Brightfield pixels reach at least this share of their range. Darker ones have another range.
_DARKEST = 1 / 16


@dataclass(frozen=True)
class ArrayImage:
    """A caller's own (rows, columns, channels) `samples`, uncopied, in which `white` is white."""

    samples: NDArray[Any]
    white: int
    icc_profile: bytes | None = None

    @classmethod
    def of(cls, given: Any) -> Self:
        """Raises `InputError` unless `given` is RGB or RGBA, in a range that is beyond doubt."""
        profile = None
        if isinstance(given, Image.Image) and Image.getmodebase(_loaded(given).mode) != "L":
            profile = given.info.get("icc_profile") if given.mode != "CMYK" else None
            given = given.convert("RGBA" if given.has_transparency_data else "RGB")
        samples = _numbers(given)
        shape = samples.shape
        if samples.ndim == 4 and len(samples) == 1:
            samples = samples[0]
        if samples.ndim == 3 and samples.shape[2] not in _CHANNELS and len(samples) in _CHANNELS:
            samples = np.moveaxis(samples, 0, 2)
        if samples.dtype == bool:
            raise InputError("the array holds booleans; give a mask to `measure`")
        if samples.squeeze().ndim == 2 and samples.shape[2:] not in ((3,), (4,)):
            raise InputError(
                f"the image is greyscale, of shape {shape}; a brightfield RGB image is needed, "
                "and a mask goes to `measure`"
            )
        if samples.ndim != 3 or samples.shape[2] not in _CHANNELS:
            stack = "; give a stack of images as a list" if samples.ndim == 4 else ""
            raise InputError(
                f"the array has the shape {shape}, and an image has (height, width, 3 or 4) or "
                f"(3 or 4, height, width){stack}"
            )
        limits.check_size("the array", samples.shape[1], len(samples), limits.MAX_TILED_PX)
        return cls(samples, _white_of(samples), profile)

    def read(self, box: Box) -> Pixels:
        part = self.samples[box.top : box.bottom, box.left : box.right]
        if part.dtype.kind == "f":
            part = np.rint(np.clip(part.astype(np.float32) * (255 / self.white), 0, 255))
        elif self.white > 255:
            part = part >> 8
        return on_glass(np.array(part, np.uint8, order="C"))

    def as_slide(self) -> Slide:
        height, width, _ = self.samples.shape
        return Slide(Path(), [], "array", "NumPy", [Level(width, height, self.read)], None)

    def write(self, path: Path) -> None:
        """Save it without loss, a tile at a time. The same pixels give the same bytes."""
        shape = (*self.samples.shape[:2], 3)
        rows, columns = _tile_for(shape)
        tiles = (
            self.read(Box(top, left, top + rows, left + columns))
            for top in range(0, shape[0], rows)
            for left in range(0, shape[1], columns)
        )
        _write_tiff(path, tiles, shape, dtype="u1", photometric="rgb", iccprofile=self.icc_profile)


def write_mask(given: Any, path: Path) -> None:
    """Save a mask's values as they are. Raises `InputError` unless it has one value a pixel."""
    values = _numbers(given)
    shape = values.shape
    is_colour = values.ndim == 3 and shape[2] in _CHANNELS and values.dtype == np.uint8
    if not is_colour and values.ndim > 2:
        values = values.squeeze()
    if not is_colour and values.ndim != 2:
        raise InputError(
            f"the array has the shape {shape}, and a mask has (height, width); merge a stack of "
            "masks into one image, with an id for each nucleus"
        )
    limits.check_size("the mask", values.shape[1], len(values), limits.MAX_TILED_PX)
    if values.dtype.kind == "f":
        _extremes(values)
    values = values.view(np.uint8) if values.dtype == bool else values
    values = values.astype(values.dtype.newbyteorder("="), copy=False)
    _write_tiff(path, values, values.shape, photometric="rgb" if is_colour else "minisblack")


def is_array(given: object) -> bool:
    return hasattr(given, "__array__") or hasattr(type(given), "__array_interface__")


def _tile_for(shape: tuple[int, ...]) -> tuple[int, ...]:
    """A tile's sides are multiples of 16, and readers refuse one that is far beyond the image."""
    return tuple(min(_TILE_PX, -(-side // 16) * 16) for side in shape[:2])


def _write_tiff(path: Path, data: Any, shape: tuple[int, ...], **described: Any) -> None:
    described |= {"bigtiff": True, "metadata": None, "software": "Slidemeter"}
    tifffile.imwrite(path, data, shape=shape, tile=_tile_for(shape), **described)


def _loaded(image: Image.Image) -> Image.Image:
    try:
        image.load()
    except Exception as error:  # a closed or broken file surfaces as almost any type
        raise InputError(f"the PIL image is closed, damaged or truncated ({error})") from error
    return image


def _numbers(given: Any) -> NDArray[Any]:
    if np.ma.is_masked(given):
        raise InputError("the array has masked values; fill them first, with its `filled`")
    try:
        values = np.asarray(_loaded(given) if isinstance(given, Image.Image) else given)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"NumPy cannot read the {type(given).__name__}: {error}") from error
    if values.dtype.kind not in "buif":
        raise InputError(f"the array holds {values.dtype}, and pixels are real numbers")
    return values


def _extremes(values: NDArray[Any]) -> tuple[float, float]:
    lowest, highest = float(values.min()), float(values.max())
    if not np.isfinite([lowest, highest]).all():
        raise InputError("the array holds NaN or infinite values; replace them")
    return lowest, highest


def _white_of(samples: NDArray[Any]) -> int:
    """The top of the range that the samples fill: 1, 255 or 65,535."""
    if samples.dtype == np.uint8:
        return 255
    lowest, highest = _extremes(samples)
    for white in (1, 255) if samples.dtype.kind == "f" else (255, 65535):
        slack = _OVERSHOOT * white if samples.dtype.kind == "f" else 0
        if lowest >= -slack and _DARKEST * white < highest <= white + slack:
            return white
    raise InputError(
        f"the array's {samples.dtype} values run from {lowest:.4g} to {highest:.4g}, so its white "
        "is unclear; give integers of 8 or 16 bits, or floats from 0 to 1 or to 255, with no "
        "normalisation"
    )
