"""What a DICOM file says of itself. Its UIDs are kept only as hashes, which are safe as paths."""

import errno
import hashlib
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from math import ceil
from pathlib import Path
from typing import NamedTuple

import pydicom
from pydicom.filereader import read_file_meta_info
from pydicom.uid import DeflatedExplicitVRLittleEndian

from slidemeter.jobs.refusal import RefusalError
from slidemeter.jobs.request import MAX_TEXT
from slidemeter.tables import printable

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
    """One level of a pyramid, or part of one. `part` is its place in a concatenation, or 0."""

    series: str
    uid: str
    width_px: int
    part: int
    identifiers: Identifiers
    pixels_offset: int


def read_member(path: Path) -> SeriesMember | None:
    """An uploaded file's series and identifiers. None unless the slide readers take it as DICOM."""
    try:
        if read_file_meta_info(path).TransferSyntaxUID == DeflatedExplicitVRLittleEndian:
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
            )
            if file.read(4) != _PIXEL_DATA_TAG or not 0 < level.width_px < _MAX_WIDTH_PX:
                raise ValueError("it has no pixels")
        except Exception as error:  # a broken header surfaces as almost any type
            message = "it lacks a slide's UIDs, image type, size or pixels"
            raise RefusalError("INVALID_ARGUMENT", message) from error
    return level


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
    across = ceil(first.TotalPixelMatrixColumns / first.Columns)
    tiles = across * ceil(first.TotalPixelMatrixRows / first.Rows)
    is_sparse = first.get("DimensionOrganizationType") != "TILED_FULL"
    return bool(is_sparse or sum(int(part.NumberOfFrames) for part in parts) >= tiles)


def _hashed(uid: object) -> str:
    if not (isinstance(uid, str) and uid):
        raise ValueError("a UID is empty, or has several values")
    return hashlib.sha256(uid.encode(errors="replace")).hexdigest()[:32]


def _identifiers(header: pydicom.Dataset) -> Identifiers:
    return Identifiers(*(_identifier(header.get(tag)) for tag in _IDENTIFIER_TAGS))


def _identifier(value: object) -> str:
    """Empty for a placeholder such as "?", several values, or text that did not decode."""
    text = value.strip() if isinstance(value, str) else ""
    is_sound = len(text) <= MAX_TEXT and "\ufffd" not in printable(text)
    return text if is_sound and any(map(str.isalnum, text)) else ""
