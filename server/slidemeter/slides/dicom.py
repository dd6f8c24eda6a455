"""DICOM series: which files make a slide, and whether their colours can be trusted."""

import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pydicom
from pydicom import encaps, uid

from slidemeter.errors import InputError
from slidemeter.slides import jpeg
from slidemeter.slides.slide import Slide
from slidemeter.slides.vendor import open_vendor
from slidemeter_client.slides import Instance, read_instance

_PIXEL_DATA_HEADER_BYTES = 12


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
    """By name too, so that a level which was cut short is an error and not merely absent."""
    if path.name.startswith(".") or not path.is_file():
        return False
    return path.suffix.lower() == ".dcm" or pydicom.misc.is_dicom(path)


def open_dicom(path: Path) -> Slide:
    files = series_of(path)
    for file in files:
        _check_colour_space(file)
    return open_vendor(files[0], files)


def _by_series(folder: Path) -> dict[str | None, list[Path]]:
    series = defaultdict(list)
    for path in sorted(filter(is_dicom, folder.iterdir())):
        if (instance := _instance(path)).is_level:
            series[instance.series].append(path)
    return series


def _instance(path: Path) -> Instance:
    with _named_failures(path), path.open("rb") as file:
        return read_instance(file)


def _check_colour_space(path: Path) -> None:
    """OpenSlide believes the header, and shows salmon glass where a converter got it wrong."""
    with _named_failures(path), path.open("rb") as file:
        tags = ["PhotometricInterpretation"]
        header = pydicom.dcmread(file, stop_before_pixels=True, specific_tags=[*tags])
        if header.file_meta.TransferSyntaxUID != uid.JPEGBaseline8Bit:
            return
        file.seek(_PIXEL_DATA_HEADER_BYTES, 1)
        encaps.parse_basic_offsets(file)
        is_ycbcr = jpeg.is_ycbcr(next(encaps.generate_fragments(file)))
        declared = header.PhotometricInterpretation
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
