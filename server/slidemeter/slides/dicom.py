"""DICOM series: which files make a slide, their colours, and their JPEG frames."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

import pydicom
from pydicom import encaps, uid

from slidemeter.errors import InputError
from slidemeter.slides import jpeg
from slidemeter.slides.chunks import damaged_tile, shrinkable_level
from slidemeter.slides.slide import Level, Pixels, Slide, fits_padded
from slidemeter.slides.stored_file import StoredFile
from slidemeter.slides.vendor import open_vendor
from slidemeter_client.slides import LocalSlide, dicom_slides

_PIXEL_DATA_HEADER_BYTES = 12
_SIZE_TAGS = ("Rows", "Columns", "TotalPixelMatrixRows", "TotalPixelMatrixColumns")
_PLANE_COUNTS = ("TotalPixelMatrixFocalPlanes", "NumberOfOpticalPaths")
_GEOMETRY_TAGS = (*_SIZE_TAGS, *_PLANE_COUNTS, "SharedFunctionalGroupsSequence")
_TAGS = (
    *("PhotometricInterpretation", "DimensionOrganizationType", "NumberOfFrames"),
    *_SIZE_TAGS,
    "PerFrameFunctionalGroupsSequence",
)


class _Geometry(NamedTuple):
    """A level's size, its tiles' size and its pixel spacing, each as (x, y)."""

    size: tuple[int, int]
    tile: tuple[int, int]
    spacing: tuple[float, float] | None


def series_in(folder: Path) -> list[LocalSlide]:
    """The DICOM slides of a folder, those with a damaged file among them."""
    return dicom_slides(sorted(path for path in folder.iterdir() if not path.name.startswith(".")))


def series_of(path: Path) -> LocalSlide:
    """The slide to which a DICOM file belongs."""
    for slide in series_in(path.parent):
        if slide.holds(path):
            return slide
    (alone,) = dicom_slides([path]) or [LocalSlide(path)]
    raise InputError(alone.fault or "this DICOM file is not part of a whole-slide image")


def open_dicom(path: Path) -> Slide:
    if (series := series_of(path)).fault:
        raise InputError(series.fault)
    files = list(series.series)
    geometries = list(map(_geometry, files))
    found = [level for level in map(_jpeg_level, files) if level]
    slide, own = open_vendor(files[0], files), {(each.width, each.height): each for each in found}
    if {(level.width, level.height) for level in slide.levels} - {g.size for g in geometries}:
        raise InputError("a hidden file holds a level of this slide; is it still being copied?")
    if len(found) == len(own) == len(files):
        levels = [own.get((level.width, level.height), level) for level in slide.levels]
        slide = replace(slide, levels=levels, reader="pydicom")
    return replace(slide, levels=list(_with_reductions(slide, geometries)))


def _with_reductions(slide: Slide, geometries: list[_Geometry]) -> Iterator[Level]:
    """The levels, placed by their spacing. Philips pads each to whole tiles, so sizes mislead."""
    by_size = {each.size: each for each in geometries}
    finest = by_size[slide.width, slide.height]
    for level in slide.levels:
        own = by_size[level.width, level.height]
        if own.spacing and finest.spacing:
            reduction = own.spacing[0] / finest.spacing[0], own.spacing[1] / finest.spacing[1]
            if fits_padded(reduction, finest.size, own.size, own.tile):
                level = replace(level, reduction=reduction)
        yield level


def _geometry(path: Path) -> _Geometry:
    with _named_failures(path):
        header = pydicom.dcmread(path, stop_before_pixels=True, specific_tags=[*_GEOMETRY_TAGS])
        if any((header.get(count) or 1) > 1 for count in _PLANE_COUNTS):
            raise InputError("the slide holds a stack of planes or channels; export one RGB plane")
        (shared,) = header.get("SharedFunctionalGroupsSequence") or [{}]
        (measures,) = shared.get("PixelMeasuresSequence") or [{}]
        y, x = map(float, measures.get("PixelSpacing") or (0, 0))
        size = header.TotalPixelMatrixColumns, header.TotalPixelMatrixRows
        return _Geometry(size, (header.Columns, header.Rows), (x, y) if x > 0 and y > 0 else None)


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
    stored = StoredFile(path)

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

    def read_chunk(factor: int, row: int, column: int) -> Pixels:
        try:
            index = row * across + column
            first, stop = frame_starts()[index : index + 2]
            stream = b"".join(encaps.generate_fragments(stored.read(first, max(stop - first, 0))))
            pixels = jpeg.decode(jpeg.marked_as_rgb(stream) if needs_marker else stream, factor)
            if (len(pixels) * factor, pixels.shape[1] * factor) != chunk:
                raise ValueError("its size is not that in the header")
        except ValueError as error:
            raise damaged_tile(column * chunk[1], row * chunk[0], width, error) from error
        return pixels

    return shrinkable_level(width, height, chunk, read_chunk, jpeg.FACTORS)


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
