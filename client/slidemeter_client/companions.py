"""The files beside a slide: the parts that an MRXS, VMS or VMU lists, and pictures of its label."""

import logging
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from slidemeter_client.errors import SlideError

IMAGE_SUFFIXES = frozenset(
    [
        *(".svs", ".tif", ".tiff", ".btf", ".png", ".jpg", ".jpeg", ".ndpi", ".mrxs", ".scn"),
        *(".bif", ".czi", ".vms", ".vmu", ".svslide", ".qptiff"),
        *(".bmp", ".webp", ".jp2", ".j2k", ".jpx", ".jpf"),
        # These cannot be read, and are listed so as to be refused by name.
        *(".gif", ".heic", ".vsi", ".isyntax"),
    ]
)
# A file with one of these endings is never a mere picture.
_SCANNER_SUFFIXES = frozenset(
    [".svs", ".ndpi", ".mrxs", ".scn", ".bif", ".czi", ".vms", ".vmu", ".svslide", ".qptiff"]
)
_LABEL_ENDING = re.compile(r"[_ .-](label|macro|thumb(nail)?)$", re.IGNORECASE)
_LEAST_SLIDE_TO_LABEL = 5
MAX_LISTING_BYTES = 16 * 2**20
_FILE_KEY = re.compile(
    rb"INDEXFILE|FILE_\d+|(ImageFile.*|MapFile|OptimisationFile|MacroImage)", re.IGNORECASE
)


def companions(path: Path) -> list[Path]:
    """A slide's other files, if any. Raises `SlideError` if one is missing or lies elsewhere."""
    if path.suffix.lower() == ".mrxs":
        listing = path.with_suffix("") / "Slidedat.ini"
        if not path.stem.strip(".") or not listing.is_file():
            raise SlideError(f"the MRXS slide is incomplete: it lacks {path.stem}/{listing.name}")
        return [listing, *named_in(listing)]
    return named_in(path) if path.suffix.lower() in (".vms", ".vmu") else []


def is_named_like_a_label(path: Path) -> bool:
    return path.suffix.lower() not in _SCANNER_SUFFIXES and bool(_LABEL_ENDING.search(path.stem))


def label_pictures(images: Sequence[Path]) -> set[Path]:
    """Those of a folder's images that picture another's label or glass, and may name a patient.

    The name alone is no proof: the slide that it names must be there, as a scanner's file or a far
    larger one. Each is logged once.
    """
    by_stem: dict[str, list[Path]] = {}
    for path in images:
        by_stem.setdefault(path.stem, []).append(path)
        by_stem.setdefault(path.name, []).append(path)
    found = set()
    for picture in filter(is_named_like_a_label, images):
        for slide in by_stem.get(_LABEL_ENDING.sub("", picture.stem), ()):
            with suppress(OSError):
                is_larger = slide.stat().st_size >= _LEAST_SLIDE_TO_LABEL * picture.stat().st_size
                if is_larger or slide.suffix.lower() in _SCANNER_SUFFIXES:
                    found.add(picture)
                    _tell_passed_over(picture, slide.name)
    return found


@lru_cache(maxsize=2**17)
def _tell_passed_over(picture: Path, slide: str) -> None:
    message = "%r: passed over, as a picture of the label or glass of %r; name it to have it scored"
    logging.getLogger("slidemeter_client").warning(message, str(picture), slide)


def named_in(listing: Path) -> list[Path]:
    if listing.stat().st_size > MAX_LISTING_BYTES:
        raise SlideError(f"{listing.name} is too large to be a slide's list of files")
    names = []
    for line in listing.read_bytes().split(b"\n"):
        key, _, value = line.partition(b"=")
        # A key may carry a language, as in FILE_0[en].
        if _FILE_KEY.fullmatch(key.partition(b"[")[0].strip()) and value.strip():
            names.append(value.strip().decode(errors="surrogateescape"))
    for name in names:
        if re.search(r"[/\\:\0]", name) or not name.strip("."):
            raise SlideError(f"{listing.name} names a file outside the slide's folder")
        if not os.path.isfile(listing.with_name(name)):
            raise SlideError(f"the slide is incomplete: it lacks {name}")
    return [listing.with_name(name) for name in dict.fromkeys(names)]
