"""DICOM series: which files make a slide, their colours, and their JPEG frames."""

import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path

import pydicom
from pydicom import encaps, uid

from slidemeter.errors import InputError
from slidemeter.slides import jpeg
from slidemeter.slides.chunks import chunked_level, damaged_tile
from slidemeter.slides.slide import Level, Pixels, Slide
from slidemeter.slides.vendor import open_vendor
from slidemeter_client.slides import Instance, read_instance

_PIXEL_DATA_HEADER_BYTES = 12
_TAGS = (
    *("PhotometricInterpretation", "DimensionOrganizationType", "NumberOfFrames"),
    *("Rows", "Columns", "TotalPixelMatrixRows", "TotalPixelMatrixColumns"),
    "PerFrameFunctionalGroupsSequence",
)


def series_in(folder: Path) -> list[list[Path]]:
    """The slide images of a folder, by series. Label and overview images are left out."""
    return list(_by_series(folder).values())


def series_of(path: Path) -> list[Path]:
    """The slide images in the series of one of its files."""
    with _named_failures(path):
        wanted, found = _instance(path).series, _by_series(path.parent)
    if wanted not in found:
        raise InputError("this DICOM file is not part of a whole-slide image")
    return found[wanted]


def is_dicom(path: Path) -> bool:
    """Whether a file is DICOM. Its name counts too, so that a truncated level is noticed."""
    if path.name.startswith(".") or not path.is_file():
        return False
    return path.suffix.lower() == ".dcm" or pydicom.misc.is_dicom(path)


def open_dicom(path: Path) -> Slide:
    files = series_of(path)
    found = [level for level in map(_jpeg_level, files) if level]
    slide, own = open_vendor(files[0], files), {(each.width, each.height): each for each in found}
    if {(level.width, level.height) for level in slide.levels} - {*map(_size, files)}:
        raise InputError("a hidden file holds a level of this slide; is it still being copied?")
    if len(found) == len(own) == len(files):
        levels = [own.get((level.width, level.height), level) for level in slide.levels]
        return replace(slide, levels=levels, reader="pydicom")
    return slide


def _by_series(folder: Path) -> dict[str | None, list[Path]]:
    series = defaultdict(list)
    for path in sorted(filter(is_dicom, folder.iterdir())):
        if (instance := _instance(path)).is_level:
            series[instance.series].append(path)
    return series


def _instance(path: Path) -> Instance:
    with _named_failures(path), path.open("rb") as file:
        return read_instance(file)


def _size(path: Path) -> tuple[int, int]:
    with _named_failures(path):
        tags = ["TotalPixelMatrixColumns", "TotalPixelMatrixRows"]
        header = pydicom.dcmread(path, stop_before_pixels=True, specific_tags=[*tags])
        return header.TotalPixelMatrixColumns, header.TotalPixelMatrixRows


def _jpeg_level(path: Path) -> Level | None:
    """The level of a file with all its tiles as JPEG, in order. OpenSlide is slower on those."""
    with _named_failures(path), path.open("rb") as file:
        header = pydicom.dcmread(file, stop_before_pixels=True, specific_tags=[*_TAGS])
        if header.file_meta.TransferSyntaxUID != uid.JPEGBaseline8Bit:
            return None
        file.seek(_PIXEL_DATA_HEADER_BYTES, 1)
        listed, start = encaps.parse_basic_offsets(file), file.tell()
        is_ycbcr = jpeg.is_ycbcr(next(encaps.generate_fragments(file)))
        _check_colour_space(path, header.PhotometricInterpretation, is_ycbcr)
        width, height = header.TotalPixelMatrixColumns, header.TotalPixelMatrixRows
        chunk = header.Rows, header.Columns
        across, down = -(-width // chunk[1]), -(-height // chunk[0])
        layout = header.get("DimensionOrganizationType"), header.get("NumberOfFrames")
    # Frames that state their own places need not be in order, whatever the type says.
    if layout != ("TILED_FULL", across * down) or "PerFrameFunctionalGroupsSequence" in header:
        return None
    needs_marker = is_ycbcr is None and header.PhotometricInterpretation == "RGB"

    @cache
    def frame_starts() -> list[int]:
        """Where each frame starts. Without a table, each fragment is one, found in a pass."""
        starts = [start + offset for offset in listed]
        if not starts:
            with path.open("rb", buffering=0) as file:
                file.seek(start)
                starts = encaps.parse_fragments(file)[1]
        if len(starts) != across * down:
            raise ValueError(f"the file has {len(starts):,} frames, and not {across * down:,}")
        return [*starts, path.stat().st_size]

    def read_chunk(row: int, column: int) -> Pixels:
        try:
            index = row * across + column
            first, stop = frame_starts()[index : index + 2]
            with path.open("rb", buffering=0) as file:
                file.seek(first)
                stream = b"".join(encaps.generate_fragments(file.read(max(stop - first, 0))))
            pixels = jpeg.decode(jpeg.marked_as_rgb(stream) if needs_marker else stream)
            if pixels.shape[:2] != chunk:
                raise ValueError("its size is not that in the header")
        except ValueError as error:
            raise damaged_tile(column * chunk[1], row * chunk[0], width, error) from error
        return pixels

    return chunked_level(width, height, chunk, read_chunk)


def _check_colour_space(path: Path, declared: str, is_ycbcr: bool | None) -> None:
    """Refuse a header that names the wrong colour space, which OpenSlide would believe."""
    if is_ycbcr not in (None, declared.startswith("YBR")):
        raise InputError(
            f"{path.name} declares the colour space {declared} but its frames are "
            f"{'YCbCr' if is_ycbcr else 'RGB'}, so its colours would be wrong; convert it again"
        )


@contextmanager
def _named_failures(path: Path) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except InputError:
        raise
    except Exception as error:  # a broken header surfaces as almost any type
        raise InputError(f"the DICOM file {path.name} is damaged or truncated") from error
