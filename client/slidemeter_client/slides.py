"""Which local files make up each slide. They are only ever read."""

import os
import re
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import BinaryIO, NamedTuple

from slidemeter_client.companions import IMAGE_SUFFIXES, companions, label_pictures
from slidemeter_client.errors import SlideError

_WHOLE_SLIDE_IMAGE = "1.2.840.10008.5.1.4.1.1.77.1.6"
_SERIES_TAG = 0x0020000E
_PIXEL_DATA_TAG = b"\xe0\x7f\x10\x00"

# A file's path, size and times. It changes whenever the file does.
Stamp = tuple[str, int, int, int]


class Instance(NamedTuple):
    series: str | None
    is_level: bool
    is_resampled: bool = False
    is_broken: bool = False


_BROKEN = Instance(None, False, is_broken=True)


@dataclass(frozen=True)
class LocalSlide:
    """A slide on this machine. `series` has a DICOM slide's files. A `fault` keeps it back."""

    path: Path
    series: tuple[Path, ...] = ()
    fault: str | None = None

    @property
    def name(self) -> str:
        return self.path.absolute().parent.resolve().name if self.series else self.path.stem

    def holds(self, path: Path) -> bool:
        """Whether a DICOM file beside this slide is in its series."""
        return path == self.path or _uid(self.path) == (_uid(path) or "")

    def files(self) -> dict[str, Path]:
        """The slide's files, by their paths on the server, main file first."""
        with reading(self.path):
            if self.fault:
                raise SlideError(self.fault)
            if self.series:
                return {f"{self.name or 'series'}/{file.name}": file for file in self.series}
            if not self.path.is_file():
                raise SlideError("holds no slide" if self.path.is_dir() else "no such file")
            files = [self.path, *companions(self.path)]
        return {file.relative_to(self.path.parent).as_posix(): file for file in files}


def find_slides(paths: Iterable[Path]) -> list[LocalSlide]:
    """A folder gives its slide files, and the DICOM series in it or one folder down."""
    found: dict[str, LocalSlide] = {}
    series_beside = cache(lambda folder: _series_in(_visible(folder)))
    for path in paths:
        slides = []
        with suppress(OSError):
            if path.is_dir():
                slides = slides_in(path)
                for folder in filter(Path.is_dir, _visible(path)):
                    slides += series_beside(folder)
            elif _instance(path):
                slides = [s for s in series_beside(path.parent) if s.holds(path)]
                fault = "it is damaged, or not part of a whole-slide image"
                slides = slides or [LocalSlide(path, fault=fault)]
        for slide in slides or [LocalSlide(path)]:
            found.setdefault(os.path.realpath(slide.path), slide)
    return list(found.values())


def slides_in(folder: Path) -> list[LocalSlide]:
    """The slides directly in a folder."""
    entries = [path for path in _visible(folder) if path.is_file()]
    return [*map(LocalSlide, main_files(entries)), *_series_in(entries)]


def main_files(entries: Iterable[Path]) -> list[Path]:
    """A folder's images, without a VMS slide's parts or pictures of a slide's label."""
    mains = [path for path in entries if path.suffix.lower() in IMAGE_SUFFIXES]
    parts = label_pictures(mains)
    for listing in (path for path in mains if path.suffix.lower() == ".vms"):
        try:
            parts.update(companions(listing))
        except SlideError:  # it is still being written
            own = re.compile(re.escape(listing.stem) + r"([_(-].*)?\.jpg", re.IGNORECASE)
            parts.update(path for path in mains if own.fullmatch(path.name))
    return [path for path in mains if path not in parts]


def stamps(files: Iterable[Path]) -> list[Stamp]:
    listed = []
    for path in files:
        with reading(path):
            status = path.stat()
        listed.append(
            (os.path.abspath(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        )
    return listed


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SlideError(f"{path.name} cannot be read: {error.strerror or error}") from error


def _visible(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not path.name.startswith("."))


def _series_in(files: Sequence[Path]) -> list[LocalSlide]:
    return dicom_slides(path for path in files if path.suffix.lower() not in IMAGE_SUFFIXES)


def dicom_slides(files: Iterable[Path]) -> list[LocalSlide]:
    """The DICOM slides among files, without label and overview images, which can name a patient.

    A damaged file keeps back each slide whose level it may be, and else is a slide of its own.
    """
    found = {path: instance for path in files if (instance := _instance(path))}
    series = defaultdict(list)
    for path, instance in found.items():
        if instance.is_level:
            series[instance.series].append(path)
    # Where a file no longer names its series, it may be the finest level of any that lacks one.
    lacking = [uid for uid, own in series.items() if all(found[f].is_resampled for f in own)]
    if len(series) == 1:
        lacking = list(series)
    elif all(len(own) == 1 for own in series.values()):
        lacking = []
    faults: dict[str | None, str] = {}
    strays: dict[str | None, LocalSlide] = {}
    for path, instance in found.items():
        if instance.is_broken:
            fault = f"the DICOM file {path.name} is damaged, cut short or locked"
            owners = series.keys() & ([instance.series] if instance.series else lacking)
            faults = dict.fromkeys(owners, fault) | faults
            if not owners:
                strays.setdefault(instance.series or path.name, LocalSlide(path, fault=fault))
    slides = (LocalSlide(own[0], tuple(own), faults.get(uid)) for uid, own in series.items())
    return [*slides, *strays.values()]


def _uid(path: Path) -> str | None:
    instance = _instance(path)
    return instance.series if instance else None


def _instance(path: Path) -> Instance | None:
    """What a file's header says, or None if it is not DICOM."""
    is_named_so = path.suffix.lower() == ".dcm"
    try:
        found = _read_instance(stamps([path])[0]) if path.is_file() else None
    except (SlideError, OSError):
        found = None
    return found or (_BROKEN if is_named_so and path.is_file() else None)


@lru_cache(maxsize=2**17)
def _read_instance(stamp: Stamp) -> Instance | None:
    with open(stamp[0], "rb") as file:
        if file.read(132)[128:] != b"DICM":
            return None
        file.seek(0)
        try:
            return read_instance(file)
        except OSError:
            raise
        except Exception:  # a header that is half written surfaces as almost any type
            file.seek(0)
            return _BROKEN._replace(series=_series_of_broken(file))


def _series_of_broken(file: BinaryIO) -> str | None:
    """The series, if the header is sound until past it."""
    from pydicom.filereader import read_partial

    seen = []

    def is_past(tag: int, *_: object) -> bool:
        seen.append(tag)
        return tag > _SERIES_TAG

    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        uid = read_partial(file, is_past).SeriesInstanceUID
        if seen[-1] > _SERIES_TAG and uid.is_valid:
            return str(uid)
    return None


def read_instance(file: BinaryIO) -> Instance:
    """A DICOM file's series and kind. A header that is not whole raises almost anything."""
    import pydicom  # slow to import

    with warnings.catch_warnings(action="ignore"):
        tags = ["SeriesInstanceUID", "ImageType"]
        header = pydicom.dcmread(file, stop_before_pixels=True, specific_tags=[*tags])
        kind = header.file_meta.MediaStorageSOPClassUID
        is_slide = _WHOLE_SLIDE_IMAGE.startswith(kind)
        if is_slide and file.read(4) != _PIXEL_DATA_TAG:
            raise ValueError("it ends before its pixels")
        series, kinds = header.get("SeriesInstanceUID"), header.ImageType if is_slide else ()
        return Instance(series and str(series), "VOLUME" in kinds, "RESAMPLED" in kinds)
