"""SVS, OME and other TIFFs: by libvips where it is right, else tile by tile with tifffile."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, PLANARCONFIG

from slidemeter.errors import InputError
from slidemeter.slides import jpeg, jpeg2000, tiff_header
from slidemeter.slides.chunks import chunks_under, damaged_tile, shrinkable_level
from slidemeter.slides.slide import GLASS, Box, Level, Pixels, Slide, on_glass
from slidemeter.slides.stored_file import StoredFile
from slidemeter.slides.vendor import open_vendor
from slidemeter.slides.vips import VipsImage

_VIPS_COMPRESSIONS = {
    COMPRESSION[name] for name in ("NONE", "LZW", "JPEG", "ADOBE_DEFLATE", "DEFLATE", "PACKBITS")
}
_COLOUR = (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR, PHOTOMETRIC.PALETTE, PHOTOMETRIC.SEPARATED)
_GREY = PHOTOMETRIC.MINISBLACK
_APERIO_JPEG_2000 = (COMPRESSION.APERIO_JP2000_YCBC, COMPRESSION.APERIO_JP2000_RGB)
_JPEG_2000 = (*_APERIO_JPEG_2000, COMPRESSION.JPEG2000)


def open_tiff(path: Path) -> Slide:
    with tiff_header.parsed_tiff(path) as tiff:
        planes = tiff_header.colour_pyramid(tiff)
        pages = [first for first, *_ in planes]
        scale = tiff_header.stated_scale(tiff, pages[0])
        format = "Aperio SVS" if tiff.is_svs else "OME-TIFF" if tiff.is_ome else "TIFF"
        for each in planes:
            _check_colour(each)
        if tiff.is_svs and any(map(_may_be_ycbcr_jpeg_2000, pages)):
            return replace(open_vendor(path), format=format, stated_scale=scale)
        # An Aperio scanner writes every tile, so a missing one is damage. Elsewhere it is glass.
        file, sparse = StoredFile(path), not tiff.is_svs
        stores = [[_TileStore(file, page, sparse) for page in level] for level in planes]
        if all(first.suits_vips() for first, *_ in stores):
            reader, levels = "libvips", [_vips_level(store) for (store,) in stores]
        else:
            reader, levels = "tifffile", list(map(_tifffile_level, stores))
        levels = [
            replace(level, reduction=tiff_header.reduction_of(page, pages[0]))
            for level, page in zip(levels, pages, strict=True)
        ]
        for level, (*_, store) in zip(levels, stores, strict=True):
            _check_filled(level, store)
        return Slide(path, [path], format, reader, levels, scale)


def _may_be_ycbcr_jpeg_2000(page: Any) -> bool:
    rgb = COMPRESSION.APERIO_JP2000_RGB, PHOTOMETRIC.RGB
    return page.compression in _APERIO_JPEG_2000 and (page.compression, page.photometric) != rgb


def _check_colour(planes: list[Any]) -> None:
    page = planes[0]
    channels = len(planes) * page.samplesperpixel
    is_colour = page.photometric in _COLOUR or (page.photometric, channels) == (_GREY, 3)
    if not is_colour or page.dtype not in (np.uint8, np.uint16):
        raise InputError(
            f"the image has {channels} channel(s) of {page.dtype} that are not RGB; "
            "a brightfield RGB image is needed, not greyscale or fluorescence"
        )


class _TileStore:
    """The compressed tiles or strips of one page."""

    def __init__(self, file: StoredFile, page: Any, sparse: bool) -> None:
        self.file, self.page, self.sparse = file, page, sparse
        height, width = page.tilelength or page.rowsperstrip, page.tilewidth or page.imagewidth
        self.chunk: tuple[int, int] = height, width
        self.across: int = math.ceil(page.imagewidth / width)
        self.per_plane: int = self.across * math.ceil(page.imagelength / height)
        self.planes: int = page.shaped[0]
        if len(page.dataoffsets) < self.per_plane * self.planes:
            raise InputError("the file is damaged: it lists too few tiles for its size")
        self.is_jpeg: bool = page.compression == COMPRESSION.JPEG
        self._first = next((i for i, count in enumerate(page.databytecounts) if count), 0)
        self.is_ycbcr = jpeg.is_ycbcr(self.stream(self._first)) if self.is_jpeg else None

    def factors(self) -> Sequence[int]:
        """Those by which a tile can be shrunk as it is decoded."""
        page = self.page
        is_rgb_in_bytes = (self.planes, page.samplesperpixel, page.bitspersample) == (1, 3, 8)
        if not (page.is_tiled and is_rgb_in_bytes):
            return ()
        if page.compression in _JPEG_2000 and jpeg2000.can_be_halved(self.stream(self._first)):
            return (2,)
        return jpeg.FACTORS if self.is_jpeg else ()

    @property
    def place(self) -> dict[str, int]:
        """How libvips names the page."""
        page, index = self.page, self.page.treeindex[0]
        if page.is_subifd:
            return {"page": index, "subifd": page.parent.pages[index].subifds.index(page.offset)}
        return {"page": index}

    def suits_vips(self) -> bool:
        page = self.page
        return (
            page.compression in _VIPS_COMPRESSIONS
            and all(page.databytecounts)
            and page.photometric != _GREY
            # The strict decoder must read each of these anyway, and is the quicker of the two.
            and not (self.is_jpeg and page.is_tiled and page.samplesperpixel == 3)
            and EXTRASAMPLE.UNSPECIFIED not in page.extrasamples  # which libvips takes for alpha
            and not (page.is_tiled and page.planarconfig == PLANARCONFIG.SEPARATE)
            # libvips believes the tag, where some writers say RGB of a YCbCr stream.
            and self.is_ycbcr in (None, page.photometric == PHOTOMETRIC.YCBCR)
        )

    def stream(self, index: int) -> bytes:
        page = self.page
        data = self.file.read(page.dataoffsets[index], page.databytecounts[index])
        return jpeg.with_tables(data, page.jpegtables) if data and self.is_jpeg else data

    def fits(self, row: int, column: int, factor: int, height: int, width: int) -> bool:
        """Whether a shrunk chunk may have that size. One at the image's edge need not be whole."""
        rows, columns = self.chunk
        below = self.page.imagelength - row * rows
        beside = self.page.imagewidth - column * columns
        height, width = height * factor, width * factor
        return min(below, rows) <= height <= rows and min(beside, columns) <= width <= columns

    def damage(self, row: int, column: int, error: Exception | str) -> InputError:
        x, y = column * self.chunk[1], row * self.chunk[0]
        return damaged_tile(x, y, self.page.imagewidth, error)


def _check_filled(level: Level, store: _TileStore) -> None:
    """Refuse an uncompressed image that was given its full size and then only partly copied.

    Its zeros run to the end from within a row, or from a row of tiles. A black margin does not.
    """
    page, (rows, columns) = store.page, store.chunk
    if page.compression != COMPRESSION.NONE or not page.databytecounts[-1]:
        return
    pixel_bytes = page.bitspersample // 8 * page.samplesperpixel // store.planes
    last = (level.height - 1) % rows * columns + (level.width - 1) % columns
    if any(store.file.read(page.dataoffsets[-1] + last * pixel_bytes, pixel_bytes)):
        return
    left, right = (
        np.flatnonzero(level.read(Box(0, x, level.height, x + 1))[..., 2])
        for x in (0, level.width - 1)
    )
    # Black at the top as well is a surround, and one black pixel may be chance.
    if not (len(left) and len(right)) or left[0] or right[0] or right[-1] == level.height - 2:
        return
    is_at_a_tile = page.is_tiled and left[-1] == right[-1] and (left[-1] + 1) % rows == 0
    if is_at_a_tile or 0 < left[-1] - right[-1] <= (rows if page.is_tiled else 1):
        raise InputError(
            f"the file is damaged: from y={right[-1] + 1} on, its {level.width} px wide level "
            "holds only zeros, as when a copy is not finished; copy it again"
        )


def _vips_level(store: _TileStore) -> Level:
    page, place = store.page, store.place

    def open_level() -> Level:
        return VipsImage(store.file.path, "TIFF", **place).as_level()

    # An open tiled image caches two whole rows of tiles, so each read opens its own.
    opened: Callable[[], Level] = open_level if page.is_tiled else cache(open_level)
    opened()
    checked = np.zeros(store.per_plane, bool)

    def read(box: Box) -> Pixels:
        for row, column in chunks_under(box, store.chunk) if store.is_jpeg else ():
            index = row * store.across + column
            if not checked[index]:
                try:
                    jpeg.check(store.stream(index))
                except ValueError as error:
                    raise store.damage(row, column, error) from error
                checked[index] = True
        return opened().read(box)

    return Level(page.imagewidth, page.imagelength, read)


def _tifffile_level(stores: list[_TileStore]) -> Level:
    """A level from one page, or from a page for each channel."""
    page, chunk, readers = stores[0].page, stores[0].chunk, list(map(_chunk_reader, stores))

    # Strips span the image, so neighbouring blocks ask for the same ones.
    @lru_cache(maxsize=0 if page.is_tiled else 2 + 2400 // chunk[0])
    def read_chunk(factor: int, row: int, column: int) -> Pixels:
        planes = [read(factor, row, column) for read in readers]
        return planes[0] if len(planes) == 1 else np.dstack([each[..., 0] for each in planes])

    size, is_wavelet = (page.imagewidth, page.imagelength), page.compression in _JPEG_2000
    return shrinkable_level(*size, chunk, read_chunk, stores[0].factors(), is_wavelet)


def _chunk_reader(store: _TileStore) -> Callable[[int, int, int], Pixels]:
    page, decode = store.page, store.page.decode
    if page.photometric not in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR, _GREY) or (
        page.photometric == PHOTOMETRIC.YCBCR
        and page.compression in _VIPS_COMPRESSIONS - {COMPRESSION.JPEG}
    ):
        raise InputError(f"{page.photometric.name} colour is not supported in this TIFF layout")
    if page.bitspersample < 8:
        raise InputError(f"the image has {page.bitspersample} bits a channel; 8 or 16 are needed")
    # Aperio's code for YCbCr JPEG 2000 is also Bio-Formats' code for RGB, told apart by the tag.
    if page.photometric == PHOTOMETRIC.YCBCR and page.compression in _APERIO_JPEG_2000:
        raise InputError("YCbCr JPEG 2000 is supported only in Aperio SVS files")
    needs_marker = store.is_ycbcr is None and page.photometric != PHOTOMETRIC.YCBCR
    has_alpha = page.extrasamples and page.samplesperpixel > 3
    alpha = page.extrasamples[0] if has_alpha else EXTRASAMPLE.UNSPECIFIED

    def samples(index: int, factor: int) -> Pixels:
        stream = store.stream(index)
        if store.is_jpeg and store.planes == 1:
            return jpeg.decode(jpeg.marked_as_rgb(stream) if needs_marker else stream, factor)
        if factor > 1 and (halved := jpeg2000.decode_halved(stream)) is not None:
            return halved
        if page.compression in _JPEG_2000:
            jpeg2000.check_end(stream)
        decoded = decode(stream, index)[0][0]
        shift = page.bitspersample - 8
        whole = np.asarray(decoded >> shift if shift else decoded, np.uint8)
        return jpeg2000.halved(whole) if factor > 1 else whole

    def read_chunk(factor: int, row: int, column: int) -> Pixels:
        index = row * store.across + column
        if not page.databytecounts[index]:
            if not store.sparse:
                raise store.damage(row, column, "it is missing")
            return np.full((store.chunk[0] // factor, store.chunk[1] // factor, 3), GLASS, np.uint8)
        try:
            planes = [samples(index + i * store.per_plane, factor) for i in range(store.planes)]
            pixels = planes[0] if len(planes) == 1 else np.dstack(planes)
            if not store.fits(row, column, factor, *pixels.shape[:2]):
                raise ValueError("its size is not that in the header")
        except (ValueError, RuntimeError, IndexError) as error:
            raise store.damage(row, column, error) from error
        if alpha == EXTRASAMPLE.UNSPECIFIED:
            return pixels[..., :3]
        return on_glass(pixels[..., :4], premultiplied=alpha == EXTRASAMPLE.ASSOCALPHA)

    return read_chunk
