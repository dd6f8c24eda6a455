"""From the paths that a user gives to slides, each once, and their names."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from slidemeter.errors import InputError
from slidemeter.slides.opening import sniff
from slidemeter_client.slides import main_files


def find_slides(paths: Iterable[Path]) -> list[Path]:
    """The slides that paths name. A folder gives its files, and DICOM series one folder down too.

    A path that gives nothing is kept, so that opening it names the cause.
    """
    slides: dict[str, Path] = {}
    for path in paths:
        found = []
        with suppress(InputError, OSError):
            found = list(_in_folder(path)) if path.is_dir() else [_first_of_series(path)]
        for slide in found or [path]:
            slides.setdefault(os.path.realpath(slide), slide)
    return list(slides.values())


def slide_name(path: Path) -> str:
    """A file's name up to its last dot. A DICOM series goes by its folder's name."""
    with suppress(InputError):
        if path.is_dir():
            return path.resolve().name
        if sniff(path) == "DICOM":
            return path.absolute().parent.resolve().name
    return path.stem


def _in_folder(folder: Path) -> Iterator[Path]:
    yield from _series_or_fault(folder)
    entries = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    mains = {*main_files(path for path in entries if not path.is_dir())}
    for path in entries:
        if path.is_dir():
            yield from _series_or_fault(path)
        elif path in mains:
            yield path


def _series_or_fault(folder: Path) -> list[Path]:
    from slidemeter.slides.dicom import series_in

    try:
        return [slide.path for slide in series_in(folder)]
    except OSError:
        return [folder]


def _first_of_series(path: Path) -> Path:
    if sniff(path) != "DICOM":
        return path
    from slidemeter.slides.dicom import series_of

    return series_of(path).path
