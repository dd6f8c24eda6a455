"""Which local files make up each slide. They are only ever read."""

import os
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from slidemeter_client.companions import IMAGE_SUFFIXES, SLIDE_SUFFIXES, companions
from slidemeter_client.errors import SlideError

_WHOLE_SLIDE_IMAGE = "1.2.840.10008.5.1.4.1.1.77.1.6"
_BROKEN = "broken"

# A file's path, size and times. It changes whenever the file does.
Stamp = tuple[str, int, int, int]


@dataclass(frozen=True)
class LocalSlide:
    """`series` holds the files of a DICOM slide, and `broken` those beside it that may be its."""

    path: Path
    series: tuple[Path, ...] = ()
    broken: tuple[Path, ...] = ()

    @property
    def name(self) -> str:
        return self.path.absolute().parent.resolve().name if self.series else self.path.stem

    def files(self) -> dict[str, Path]:
        """By the path that each has on the server, main file first."""
        with reading(self.path):
            if self.broken:
                raise SlideError(f"the DICOM file {self.broken[0].name} is damaged or truncated")
            if self.series:
                return {f"{self.name or 'series'}/{file.name}": file for file in self.series}
            if not self.path.is_file():
                raise SlideError("holds no slide" if self.path.is_dir() else "no such file")
            files = [self.path, *companions(self.path)]
        return {file.relative_to(self.path.parent).as_posix(): file for file in files}


def find_slides(paths: Iterable[Path]) -> list[LocalSlide]:
    """A folder gives its slide files, and the DICOM series in it or one folder down."""
    found: dict[str, LocalSlide] = {}
    for path in paths:
        slides = []
        with suppress(OSError):
            if path.is_dir():
                slides = slides_in(path, IMAGE_SUFFIXES)
                for folder in filter(Path.is_dir, _visible(path)):
                    slides += _series_in(_visible(folder))
            elif series := _series_of(path):
                siblings = _series_in(_visible(path.parent))
                slides = [slide for slide in siblings if _series_of(slide.path) == series]
        for slide in slides or [LocalSlide(path)]:
            found.setdefault(os.path.realpath(slide.path), slide)
    return list(found.values())


def slides_in(folder: Path, suffixes: frozenset[str] = SLIDE_SUFFIXES) -> list[LocalSlide]:
    """Those directly in a folder. The JPEG files that belong to a VMS slide are not slides."""
    entries = [path for path in _visible(folder) if path.is_file()]
    mains = [path for path in entries if path.suffix.lower() in suffixes]
    parts = tuple(path.stem for path in mains if path.suffix.lower() == ".vms")
    mains = [p for p in mains if not (p.suffix.lower() == ".jpg" and p.name.startswith(parts))]
    return [*map(LocalSlide, mains), *_series_in(entries)]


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
    series = defaultdict(list)
    for path in files:
        if path.suffix.lower() not in SLIDE_SUFFIXES and (found := _series_of(path)):
            series[found].append(path)
    broken = tuple(series.pop(_BROKEN, ()))
    slides = [LocalSlide(members[0], tuple(members), broken) for members in series.values()]
    return slides or [LocalSlide(path, (), broken) for path in broken[:1]]


def _series_of(path: Path) -> str | None:
    """None for all but a slide's levels. Label and overview images can name the patient."""
    with suppress(SlideError, OSError):
        return _read_series(stamps([path])[0]) if path.is_file() else None
    return None


@lru_cache(maxsize=2**17)
def _read_series(stamp: Stamp) -> str | None:
    with open(stamp[0], "rb") as file:
        if file.read(132)[128:] != b"DICM":
            return _BROKEN if stamp[0].lower().endswith(".dcm") else None
    import pydicom  # slow to import

    try:
        with warnings.catch_warnings(action="ignore"):
            tags = ["SeriesInstanceUID", "ImageType"]
            header = pydicom.dcmread(stamp[0], stop_before_pixels=True, specific_tags=[*tags])
            is_level = (
                header.file_meta.MediaStorageSOPClassUID == _WHOLE_SLIDE_IMAGE
                and "VOLUME" in header.ImageType
            )
            return str(header.SeriesInstanceUID) if is_level else None
    except OSError:
        raise
    except Exception:  # a header that is half written surfaces as almost any type
        return _BROKEN
