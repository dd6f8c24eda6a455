"""libvips. Every loader is named, takes an open file and fails on any sign of damage."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyvips
from numpy.typing import NDArray

from slidemeter.errors import InputError
from slidemeter.slides.scale import RESOLUTION_TAG, StatedScale
from slidemeter.slides.slide import Box, Level, Pixels, on_glass

# The cache is keyed by file name, so it would serve the old pixels of a replaced file.
pyvips.cache_set_max(0)
# Its pool knows nothing of a container's quota, and here only unpacks one stream at a time.
pyvips.concurrency_set(min(pyvips.concurrency_get(), 2))

VERSION = ".".join(str(pyvips.version(part)) for part in range(3))
GREYSCALE = "the image is greyscale; a brightfield RGB image is needed"
_SAMPLE_TYPES = {"uchar": "u1", "ushort": "u2", "uint": "u4", "float": "f4", "double": "f8"}
_SAMPLE_TYPES |= {"char": "i1", "short": "i2", "int": "i4"}
_DEFAULT_PX_PER_MM = (1.0, 72 / 25.4)


class VipsImage:
    """One image of a TIFF, PNG or JPEG file.

    A tiled TIFF is decoded as it is read. Anything else is unpacked on the first read: into
    memory when small, else into a temporary file that has no name.
    """

    def __init__(self, path: Path, format: str, **page: int) -> None:
        # libvips would read brackets in a file name as options.
        with path.open("rb") as file, _named_failures(f"not a readable {format} file"):
            source = pyvips.Source.new_from_descriptor(file.fileno())
            load = getattr(pyvips.Image, f"{format.lower()}load_source")
            # Our own limits replace libtiff's 50 MB, which real files exceed.
            options = {"unlimited": True, **page} if format == "TIFF" else {}
            # `jpeg.check` judges a JPEG's warnings, some of which are harmless.
            self._image = load(
                source, fail_on="error" if format == "JPEG" else "warning", **options
            )
        self.width: int = self._image.width
        self.height: int = self._image.height

    @property
    def decodes_in_one_piece(self) -> bool:
        return bool(self._image.get_typeof("interlaced"))

    @property
    def stated_scale(self) -> StatedScale | None:
        x, y = self._image.xres, self._image.yres
        if min(x, y) <= 0 or np.isclose(x, _DEFAULT_PX_PER_MM, rtol=1e-3).any():
            return None
        return StatedScale(1000 / x, 1000 / y, RESOLUTION_TAG)

    def as_level(self) -> Level:
        image = self._image
        if image.bands < 3:
            raise InputError(GREYSCALE)
        if image.interpretation in ("rgb16", "cmyk"):
            image = image.colourspace("srgb")
        if image.format != "uchar" or image.bands > 4:
            raise InputError(f"the image has {image.bands} {image.format} channels, not RGB")

        def read(box: Box) -> Pixels:
            return on_glass(_fetch(image, box))

        return Level(self.width, self.height, read)

    def read_samples(self, box: Box) -> NDArray[Any]:
        """The stored values, as (rows, columns, bands)."""
        return _fetch(self._image, box)


def write_pyramid(rgb: Pixels, path: Path, mpp: float, size: tuple[int, int] | None = None) -> None:
    """Write a tiled JPEG pyramid, repeating `rgb` to fill (width, height) `size`."""
    image = pyvips.Image.new_from_array(rgb, interpretation="srgb")
    if size:
        image = image.embed(0, 0, *size, extend="repeat")
    with path.open("w+b") as file:
        image.tiffsave_target(
            pyvips.Target.new_to_descriptor(file.fileno()),
            tile=True,
            tile_width=256,
            tile_height=256,
            pyramid=True,
            compression="jpeg",
            Q=80,
            bigtiff=True,
            xres=1000 / mpp,
            yres=1000 / mpp,
            resunit="cm",
        )


def _fetch(image: Any, box: Box) -> NDArray[Any]:
    with _named_failures("the image is damaged or truncated"):
        samples = pyvips.Region.new(image).fetch(box.left, box.top, box.width, box.height)
    return np.frombuffer(samples, _SAMPLE_TYPES[image.format]).reshape(box.height, box.width, -1)


@contextmanager
def _named_failures(cause: str) -> Iterator[None]:
    try:
        yield
    except pyvips.Error as error:
        detail = error.detail.strip().splitlines() or ["it does not decode"]
        raise InputError(f"{cause} ({detail[0]})") from error
