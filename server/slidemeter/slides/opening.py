"""Choosing a file's reader, by its content."""

import re
from pathlib import Path

from slidemeter.errors import InputError
from slidemeter.slides.plain import open_plain
from slidemeter.slides.slide import Slide, reading
from slidemeter.slides.tiff import open_tiff
from slidemeter.slides.vendor import detect_vendor, open_vendor
from slidemeter_client.companions import companions, named_in
from slidemeter_client.errors import SlideError

_SIGNATURES = {
    "DICOM": rb".{128}DICM",
    "TIFF": rb"II[*+]\0|MM\0[*+]",
    "PNG": rb"\x89PNG\r\n\x1a\n",
    "JPEG": rb"\xff\xd8\xff",
    "BMP": rb"BM.{13}\0\0\0",
    "WebP": rb"RIFF....WEBP",
    "JPEG 2000": rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51",
}


@reading()
def open_slide(path: Path) -> Slide:
    """Open a slide's file, or a folder that holds one DICOM series. Raises `InputError`."""
    if path.is_dir():
        path = _only_series(path)
    format = sniff(path)
    # The name counts too, so that a level which was cut short is named as one.
    if format == "DICOM" or (not format and path.suffix.lower() == ".dcm"):
        from slidemeter.slides.dicom import open_dicom  # pydicom is slow to import

        return open_dicom(path)
    if (vendor := detect_vendor(path)) not in (None, "aperio", "generic-tiff"):
        return open_vendor(path, [path, *_other_files(path, vendor, format)])
    # These two begin as a JPEG preview and as a TIFF, and would be misread as such.
    if path.suffix.lower() == ".mrxs":
        raise InputError(f"the MRXS slide lacks its data folder, {path.stem}/, beside it")
    if path.suffix.lower() == ".ndpi":
        raise InputError("the NDPI file is damaged or truncated")
    if format == "TIFF":
        return open_tiff(path)
    if format:
        return open_plain(path, format)
    raise InputError("not a slide or an image that can be read (SVS, TIFF, DICOM, PNG, JPEG, ...)")


@reading()
def sniff(path: Path) -> str | None:
    """A file's format by its first bytes, or None if it is no image that is known by them."""
    if not path.exists():
        raise InputError("no such file")
    if not path.is_file():
        raise InputError("a file is needed, not a folder or pipe")
    with path.open("rb") as file:
        start = file.read(132)
    if not start:
        raise InputError("the file is empty")
    return next((name for name, magic in _SIGNATURES.items() if re.match(magic, start, re.S)), None)


def _other_files(path: Path, vendor: str | None, format: str | None) -> list[Path]:
    """The further files of a slide, checked before OpenSlide follows their names anywhere."""
    try:
        if vendor == "hamamatsu" and format != "TIFF":
            return named_in(path)
        return companions(path) if vendor == "mirax" else []
    except SlideError as error:
        raise InputError(str(error)) from error


def _only_series(folder: Path) -> Path:
    from slidemeter.slides.dicom import series_in

    series = series_in(folder)
    if not series:
        raise InputError("the folder holds no slide; its subfolders are searched only for DICOM")
    if len(series) > 1:
        raise InputError(f"the folder holds {len(series)} DICOM slides; name a slide's file")
    return series[0].path
