"""What a DICOM file says of itself. Its UIDs are kept only as hashes, which are safe as paths."""

import errno
import hashlib
import shutil
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from math import ceil
from pathlib import Path
from typing import NamedTuple

import pydicom
from pydicom import uid
from pydicom.filereader import read_file_meta_info

from slidemeter.jobs.refusal import RefusalError
from slidemeter.jobs.request import MAX_TEXT
from slidemeter.tables import printable

# The transfer syntaxes that the slide readers decode, each with its colour spaces.
READABLE = {
    uid.JPEGBaseline8Bit: ("RGB", "YBR_FULL_422"),
    uid.JPEG2000Lossless: ("RGB", "YBR_RCT"),
    uid.JPEG2000: ("RGB", "YBR_RCT", "YBR_ICT"),
    uid.ExplicitVRLittleEndian: ("RGB",),
}
_PIXEL_FORMAT = {
    "SamplesPerPixel": 3,
    "PlanarConfiguration": 0,
    "BitsAllocated": 8,
    "BitsStored": 8,
    "HighBit": 7,
    "PixelRepresentation": 0,
}
_PLANE_COUNTS = ("TotalPixelMatrixFocalPlanes", "NumberOfOpticalPaths")
_CONCATENATION_TAGS = (
    "ConcatenationUID",
    "InConcatenationNumber",
    "InConcatenationTotalNumber",
    "ConcatenationFrameOffsetNumber",
    "SOPInstanceUIDOfConcatenationSource",
)
_PIXEL_DATA_TAG = b"\xe0\x7f\x10\x00"
_MAX_WIDTH_PX = 2**32
_IDENTIFIER_TAGS = ("AccessionNumber", "ContainerIdentifier", "PatientID")


class Identifiers(NamedTuple):
    """Whose slide it is, under the names that `JobRequest` has. Empty means unknown."""

    accession: str = ""
    slide_id: str = ""
    patient_id: str = ""


class SeriesMember(NamedTuple):
    """A file of a series. Label, overview and thumbnail images are not levels."""

    series: str
    is_level: bool
    identifiers: Identifiers


@dataclass(frozen=True)
class DicomInstance:
    """One level of a pyramid, or part of one. `part` is its place in a concatenation, or 0.

    `fault` is why its pixels could not be read, in the 64 characters that C-STORE's answer has.
    """

    series: str
    uid: str
    width_px: int
    part: int
    identifiers: Identifiers
    pixels_offset: int
    fault: str | None
    is_lone_part: bool


def read_member(path: Path) -> SeriesMember | None:
    """An uploaded file's series and identifiers. None unless the slide readers take it as DICOM."""
    try:
        if read_file_meta_info(path).TransferSyntaxUID == uid.DeflatedExplicitVRLittleEndian:
            return None  # pydicom would inflate all of it in memory
        tags = ["SeriesInstanceUID", "ImageType", *_IDENTIFIER_TAGS]
        header = pydicom.dcmread(path, stop_before_pixels=True, specific_tags=[*tags])
        is_level = "VOLUME" in header.ImageType
        return SeriesMember(str(header.get("SeriesInstanceUID")), is_level, _identifiers(header))
    except OSError as error:
        if error.errno not in (None, errno.ENOENT, errno.EINVAL):  # the disk is at fault
            raise
    except Exception:  # a broken header surfaces as almost any type; its worker names the cause
        pass
    return None


def read_instance(path: Path) -> DicomInstance | None:
    """A received file's header, or None if it is not a level. It may end within its pixels."""
    with path.open("rb") as file:
        try:
            header = pydicom.dcmread(file, stop_before_pixels=True, defer_size=4096)
            if "VOLUME" not in header.ImageType:
                return None
            level = DicomInstance(
                series=_hashed(header.SeriesInstanceUID),
                uid=_hashed(header.SOPInstanceUID),
                width_px=int(header.TotalPixelMatrixColumns),
                part=int(header.get("InConcatenationNumber") or 0),
                identifiers=_identifiers(header),
                pixels_offset=file.tell(),
                fault=_fault(header),
                is_lone_part=_is_lone_part(header),
            )
            if file.read(4) != _PIXEL_DATA_TAG or not 0 < level.width_px < _MAX_WIDTH_PX:
                raise ValueError("it has no pixels")
        except Exception as error:  # a broken header surfaces as almost any type
            message = "it lacks a slide's UIDs, image type, size or pixels"
            raise RefusalError("INVALID_ARGUMENT", message) from error
    return level


def unwrap_lone_part(path: Path, level: DicomInstance) -> None:
    """Make a plain instance of a concatenation of one part, which OpenSlide refuses."""
    unwrapped = path.with_name(f"{path.stem}-unwrapped.dcm")
    try:
        with path.open("rb") as source, unwrapped.open("wb") as target:
            header = pydicom.dcmread(source, stop_before_pixels=True)
            for tag in _CONCATENATION_TAGS:
                header.pop(tag, None)
            header.save_as(target)
            source.seek(level.pixels_offset)
            shutil.copyfileobj(source, target)
        unwrapped.replace(path)
    finally:
        unwrapped.unlink(missing_ok=True)


def pixels_sha256(path: Path, level: DicomInstance) -> str:
    """The hash by which a repeat is known. It leaves out the header, which archives rewrite."""
    with path.open("rb") as file:
        file.seek(level.pixels_offset)
        seed = f"{level.width_px} {level.part} ".encode()
        return hashlib.file_digest(file, lambda: hashlib.sha256(seed)).hexdigest()


def lacks_a_part(files: Iterable[Path]) -> bool:
    """Whether a level that is split over several instances is not whole."""
    concatenations = defaultdict(list)
    try:
        for file in files:
            header = pydicom.dcmread(file, stop_before_pixels=True, defer_size=4096)
            if header.get("ConcatenationUID"):
                concatenations[header.ConcatenationUID].append(header)
        return not all(map(_is_whole, concatenations.values()))
    except Exception:  # a file that is gone or broken must not hold up other slides
        return True


def _is_whole(parts: list[pydicom.FileDataset]) -> bool:
    first, numbers = parts[0], sorted(int(part.InConcatenationNumber) for part in parts)
    if numbers != list(range(1, int(first.get("InConcatenationTotalNumber") or len(parts)) + 1)):
        return False
    is_sparse = first.get("DimensionOrganizationType") != "TILED_FULL" and len(parts) > 1
    return bool(is_sparse or sum(int(part.NumberOfFrames) for part in parts) >= _tiles(first))


def _is_lone_part(header: pydicom.Dataset) -> bool:
    if not header.get("ConcatenationUID"):
        return False
    total = header.get("InConcatenationTotalNumber")
    return bool(total == 1 if total else header.NumberOfFrames >= _tiles(header))


def _tiles(header: pydicom.Dataset) -> int:
    across = ceil(header.TotalPixelMatrixColumns / header.Columns)
    return int(across * ceil(header.TotalPixelMatrixRows / header.Rows))


def _fault(header: pydicom.FileDataset) -> str | None:
    colour_spaces = READABLE.get(header.file_meta.TransferSyntaxUID)
    if any((header.get(count) or 1) > 1 for count in _PLANE_COUNTS):
        return "it has several focal planes or channels; send one RGB plane"
    if any(header.get(tag) != value for tag, value in _PIXEL_FORMAT.items()):
        return "its pixels are not 3 interleaved samples of 8 bits"
    if colour_spaces is None:
        return "its transfer syntax cannot be read"
    if header.get("PhotometricInterpretation") not in colour_spaces:
        return f"its colour space must be {' or '.join(colour_spaces)}"
    return None


def _hashed(text: object) -> str:
    if not (isinstance(text, str) and text):
        raise ValueError("a UID is empty, or has several values")
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:32]


def _identifiers(header: pydicom.Dataset) -> Identifiers:
    return Identifiers(*(_identifier(header.get(tag)) for tag in _IDENTIFIER_TAGS))


def _identifier(value: object) -> str:
    """Empty for a placeholder such as "?", several values, or text that did not decode."""
    text = value.strip() if isinstance(value, str) else ""
    is_sound = len(text) <= MAX_TEXT and "\ufffd" not in printable(text)
    return text if is_sound and any(map(str.isalnum, text)) else ""
