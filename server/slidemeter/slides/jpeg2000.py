"""JPEG 2000 streams at half their resolution, which leaves the finest wavelets undecoded."""

import io
import struct

import numpy as np
from PIL import Image, _imaging

from slidemeter.slides.slide import Pixels

# A damaged header may state any size, and the image is made before the decoder reads it.
MOST_SIDE_PX = 8192
_START = b"\xff\x4f\xff\x51"
_END = b"\xff\xd9"
_CODING_STYLE = b"\xff\x52"
# After the start: the far and the near corner, and the first three components.
_SIZES = struct.Struct(">8x4I16x11s")
_THREE_WHOLE_PLANES_OF_BYTES = b"\x00\x03" + 3 * b"\x07\x01\x01"


def decode_halved(stream: bytes) -> Pixels | None:
    """None for a stream that must be decoded whole. Raises ValueError for a damaged one."""
    if not (size := _halved_size(stream)):
        return None
    image, codec = Image.new("RGB", size), "j2k" if stream.startswith(_START) else "jp2"
    # `Image.load` hides damage once any code in the process has set LOAD_TRUNCATED_IMAGES.
    decoder = _imaging.jpeg2k_decoder("RGB", codec, 1, 0, -1, len(stream))
    try:
        decoder.setimage(image.im, (0, 0, *size))
        decoder.setfd(io.BytesIO(stream))
        if decoder.decode(b"")[1] < 0:
            raise ValueError("its JPEG 2000 stream is broken")
    finally:
        decoder.cleanup()
    return np.asarray(image)


def can_be_halved(stream: bytes) -> bool:
    try:
        return decode_halved(stream) is not None
    except ValueError:
        return False


def check_end(stream: bytes) -> None:
    """The whole decoder makes a blur of a stream that ends in zeros, as an unfinished copy does."""
    if stream.rfind(_END) < 0:
        raise ValueError("its JPEG 2000 stream has no end")


def halved(pixels: Pixels) -> Pixels:
    """A tile that was decoded whole, with its pixels centred as those of `decode_halved` are."""
    sums = np.pad(pixels.astype(np.uint16), [(1, 1), (1, 1), (0, 0)], "reflect")
    sums = sums[:-2:2] + 2 * sums[1:-1:2] + sums[2::2]
    sums = sums[:, :-2:2] + 2 * sums[:, 1:-1:2] + sums[:, 2::2]
    return ((sums + 8) // 16).astype(np.uint8)


def _halved_size(stream: bytes) -> tuple[int, int] | None:
    """Pillow converts grey, signed, deep and subsampled planes otherwise than the whole decoder."""
    at = stream.find(_START)
    if not 0 <= at <= len(stream) - _SIZES.size:
        return None
    width, height, left, top, planes = _SIZES.unpack_from(stream, at)
    if left or top or planes != _THREE_WHOLE_PLANES_OF_BYTES or max(width, height) > MOST_SIDE_PX:
        return None
    at += 2
    while at < len(stream) and not stream.startswith(_CODING_STYLE, at):
        at += 2 + int.from_bytes(stream[at + 2 : at + 4])
    has_wavelets = any(stream[at + 9 : at + 10])
    return ((width + 1) // 2, (height + 1) // 2) if has_wavelets else None
