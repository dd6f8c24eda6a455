"""Photos: PNG and JPEG by libvips, and BMP, WebP and JPEG 2000 by Pillow."""

import mmap
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import numpy as np
from PIL import BmpImagePlugin, Image, Jpeg2KImagePlugin, WebPImagePlugin

from slidemeter.errors import InputError
from slidemeter.slides import jpeg, limits
from slidemeter.slides.scale import RESOLUTION_TAG, StatedScale
from slidemeter.slides.slide import Box, Level, Pixels, Slide, on_glass
from slidemeter.slides.vips import GREYSCALE, VipsImage

PILLOW_READERS: dict[str, Callable[[Path], Image.Image]] = {
    "BMP": BmpImagePlugin.BmpImageFile,
    "WebP": WebPImagePlugin.WebPImageFile,
    "JPEG 2000": Jpeg2KImagePlugin.Jpeg2KImageFile,
}
_UM_PER_INCH = 25400


def open_plain(path: Path, format: str) -> Slide:
    if format in PILLOW_READERS:
        return _open_with_pillow(path, format)
    image = open_within_limits(path, format)
    level = image.as_level()
    if format == "JPEG":
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            try:
                jpeg.check(data)
            except ValueError as error:
                raise InputError(f"the image is damaged or truncated ({error})") from None
    return Slide(path, [path], format, "libvips", [level], image.stated_scale)


def open_within_limits(path: Path, format: str) -> VipsImage:
    image = VipsImage(path, format)
    size = image.width, image.height
    if image.decodes_in_one_piece:
        limits.check_size("the interlaced image", *size, limits.MAX_ONE_PIECE_PX)
    limits.check_size("the image", *size, limits.MAX_UNTILED_PX)
    return image


def _open_with_pillow(path: Path, format: str) -> Slide:
    with pillow_image(PILLOW_READERS[format], path) as header:
        limits.check_size(f"the {format} image", *header.size, limits.MAX_ONE_PIECE_PX)
        if Image.getmodebase(header.mode) == "L":
            raise InputError(GREYSCALE)
        if getattr(header, "n_frames", 1) > 1:
            raise InputError("the file holds several frames; export one")
        x, y = header.info.get("dpi", (0, 0))
    lock = threading.Lock()

    @cache
    def decoded() -> Pixels:
        with pillow_image(PILLOW_READERS[format], path) as image:
            rgb = on_glass(np.asarray(image.convert("RGBA" if "A" in image.mode else "RGB")))
        if format == "BMP":
            _check_filled(rgb)
        return rgb

    def read(box: Box) -> Pixels:
        with lock:
            return decoded()[box.top : box.bottom, box.left : box.right].copy()

    scale = StatedScale(_UM_PER_INCH / x, _UM_PER_INCH / y, RESOLUTION_TAG) if x and y else None
    return Slide(path, [path], format, "Pillow", [Level(*header.size, read)], scale)


def _check_filled(rgb: Pixels) -> None:
    """Refuse a BMP whose zeros run to the top from within a row: it is stored from the bottom."""
    left, right = (np.flatnonzero(rgb[:, x, 2]) for x in (0, -1))
    if not (len(left) and len(right) and left[-1] == right[-1] == len(rgb) - 1):
        return
    if 0 < left[0] == right[0] - 1 and not rgb[: left[0]].any():
        raise InputError(
            f"the file is damaged: above y={right[0]}, it holds only zeros, as when a copy is not "
            "finished; copy it again"
        )


@contextmanager
def pillow_image(reader: Callable[[Path], Image.Image], path: Path) -> Iterator[Image.Image]:
    """A file as one of Pillow's readers opens it. Raises `InputError` for damage."""
    try:
        with reader(path) as image:
            yield image
    except InputError:
        raise
    except Exception as error:  # a broken file surfaces as almost any type
        raise InputError(f"the image is damaged or truncated ({error})") from error
