"""JPEG streams: their colour space, and a decoder that misses no sign of damage.

libvips stops reading a stream at its last scan line, and inside a TIFF ignores the decoder's
warnings whatever `fail_on` says. A tile with a zeroed sector comes back as plausible noise.
"""

import io
import mmap
import re
from typing import Any

import numpy as np
import simplejpeg
from PIL import Image, JpegImagePlugin

from slidemeter.slides.slide import Pixels

# Some encoders pad a stream before its end marker. Damage leaves far more than this over.
MAX_PADDING_BYTES = 8
# The decoder shrinks by these within its cosine transform, to the mean of each square.
FACTORS = 2, 4, 8
_SEGMENT = re.compile(rb"\xff([\xc0-\xcf\xd9-\xfe])(..)", re.DOTALL)
_SEQUENTIAL_FRAMES = b"\xc0\xc1"
_COSINE_FRAMES = b"\xc0\xc1\xc2\xc9\xca"
_OTHER_FRAMES = b"\xc3\xc5\xc6\xc7\xcb\xcd\xce\xcf"
_START_OF_SCAN = b"\xda"
_ALL_COEFFICIENTS = b"\x00\x3f\x00"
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


def decode(stream: bytes, factor: int = 1) -> Pixels:
    """The RGB pixels of a stream, shrunk by `factor`. Raises ValueError for a damaged one."""
    if factor == 1:
        return _decode(stream, colorspace="RGB")
    if not (size := _shrinkable_size(stream)):
        return np.asarray(Image.fromarray(decode(stream)).reduce(factor))
    least = {"min_height": -(-size[0] // factor), "min_width": -(-size[1] // factor)}
    return _decode(stream, colorspace="RGB", **least)


def check(stream: bytes | mmap.mmap) -> None:
    """Raise ValueError for a damaged stream. This reads every code but skips most of the rest."""
    least = {"min_height": 1, "min_width": 1} if _shrinkable_size(stream) else {}
    _decode(stream, colorspace="GRAY", **least)


def _shrinkable_size(stream: bytes | mmap.mmap) -> tuple[int, int] | None:
    """The height and width of a stream of cosine transforms.

    Asked to shrink a lossless one, the decoder writes it whole, past the end of its buffer.
    """
    end = 2
    while (found := _SEGMENT.search(stream, end)) and found[1] not in _OTHER_FRAMES:
        end = found.end()
        if found[1] in _COSINE_FRAMES:
            height, width = stream[end + 1 : end + 3], stream[end + 3 : end + 5]
            return int.from_bytes(height), int.from_bytes(width)
        end += max(int.from_bytes(found[2]) - 2, 0)
    return None


def _decode(stream: bytes | mmap.mmap, **options: Any) -> Pixels:
    try:
        return _decode_strictly(stream, **options)
    except ValueError:
        return _decode_strictly(_with_standard_header(stream), **options)


def _decode_strictly(stream: bytes | mmap.mmap, **options: Any) -> Pixels:
    try:
        pixels: Pixels = simplejpeg.decode_jpeg(stream, strict=True, **options)
    except ValueError as error:
        padding = re.search(r"(\d+) extraneous bytes before marker 0xd9", str(error))
        if not padding or int(padding[1]) > MAX_PADDING_BYTES:
            raise
        pixels = simplejpeg.decode_jpeg(stream, strict=False, **options)
    return pixels


def _with_standard_header(stream: bytes | mmap.mmap) -> bytes:
    """The stream without the habits of cameras at which libjpeg warns, though no pixel changes.

    The decoder reports only its first warning, so to pass over one would hide damage after it.
    """
    segments, end, is_sequential = [stream[:2]], 2, False
    while (found := _SEGMENT.search(stream, end)) and found.start() - end <= MAX_PADDING_BYTES:
        end = found.end() + max(int.from_bytes(found[2]) - 2, 0)
        segment = stream[found.start() : end]
        is_sequential |= found[1] in _SEQUENTIAL_FRAMES
        if segment.startswith(b"JFIF\0", 4):
            segment = segment[:9] + b"\x01" + segment[10:]  # the only major version
        if found[1] == _START_OF_SCAN:
            segments.append(segment[:-3] + _ALL_COEFFICIENTS if is_sequential else segment)
            break
        if not segment.startswith(b"ICC_PROFILE", 4):
            segments.append(segment)
    return b"".join([*segments, stream[end:]])
