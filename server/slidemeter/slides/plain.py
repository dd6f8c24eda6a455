"""PNG and JPEG files."""

import mmap
from pathlib import Path

from slidemeter.errors import InputError
from slidemeter.slides import jpeg, limits
from slidemeter.slides.slide import Slide
from slidemeter.slides.vips import VipsImage


def open_plain(path: Path, format: str) -> Slide:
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
