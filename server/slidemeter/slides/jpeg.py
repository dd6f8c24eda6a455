"""JPEG streams: their colour space, and a decoder that misses no sign of damage.

libvips stops reading a stream at its last scan line, and inside a TIFF ignores the decoder's
warnings whatever `fail_on` says. A tile with a zeroed sector comes back as plausible noise.
"""

import io
import mmap
import re
from typing import Any

import simplejpeg
from PIL import JpegImagePlugin

from slidemeter.slides.slide import Pixels

# Some encoders pad a stream before its end marker. Damage leaves far more than this over.
MAX_PADDING_BYTES = 8
_ADOBE_RGB_MARKER = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00\x00"


def is_ycbcr(stream: bytes) -> bool | None:
    """Whether a stream is YCbCr rather than RGB, or None where only its container can say."""
    try:
        header = JpegImagePlugin.JpegImageFile(io.BytesIO(stream))
    except (SyntaxError, OSError):
        return None  # decoding will name the damage
    if "jfif" in header.info or len({layer[1:3] for layer in header.layer}) > 1:
        return True
    if "adobe_transform" in header.info:
        return bool(header.info["adobe_transform"])
    return False if [layer[0] for layer in header.layer] == list(b"RGB") else None


def with_tables(stream: bytes, tables: bytes | None) -> bytes:
    """Complete a TIFF tile with the tables that its page shares."""
    return tables[:-2] + stream[2:] if tables else stream


def marked_as_rgb(stream: bytes) -> bytes:
    return stream[:2] + _ADOBE_RGB_MARKER + stream[2:]


def decode(stream: bytes) -> Pixels:
    """The RGB pixels of a stream. Raises ValueError for a damaged one."""
    return _decode(stream, colorspace="RGB")


def check(stream: bytes | mmap.mmap) -> None:
    """Raise ValueError for a damaged stream. This reads every code but skips most of the rest."""
    _decode(stream, colorspace="GRAY", min_height=1, min_width=1)


def _decode(stream: bytes | mmap.mmap, **options: Any) -> Pixels:
    try:
        pixels: Pixels = simplejpeg.decode_jpeg(stream, strict=True, **options)
    except ValueError as error:
        padding = re.search(r"(\d+) extraneous bytes before marker 0xd9", str(error))
        if not padding or int(padding[1]) > MAX_PADDING_BYTES:
            raise
        pixels = simplejpeg.decode_jpeg(stream, strict=False, **options)
    return pixels
