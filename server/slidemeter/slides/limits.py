"""Sizes above any real slide. A file past one is refused from its header."""

from slidemeter.errors import InputError

MAX_SIDE_PX = 2_000_000
# A whole 25 x 75 mm slide at 0.1 µm/px is 188 Gpx.
MAX_TILED_PX = 200 * 10**9
# Without tiles, an image is first unpacked into a temporary file.
MAX_UNTILED_PX = 4_300_000_000
MAX_TILE_PX = 8192 * 8192
# Progressive JPEG, interlaced PNG and one compressed TIFF strip decode whole, in memory.
MAX_ONE_PIECE_PX = 16384 * 16384


def check_size(what: str, width: int, height: int, max_px: int) -> None:
    if min(width, height) < 1:
        raise InputError(f"{what} has no pixels")
    if max(width, height) > MAX_SIDE_PX or width * height > max_px:
        raise InputError(
            f"{what} is {width:,} x {height:,} px, over the limit of {max_px:,} px in all and "
            f"{MAX_SIDE_PX:,} a side; check the file, or save it as a TIFF with small tiles"
        )
