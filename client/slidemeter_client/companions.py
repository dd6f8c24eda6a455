"""The other files of an MRXS, VMS or VMU slide, which a text file names."""

import os
import re
from pathlib import Path

from slidemeter_client.errors import SlideError

IMAGE_SUFFIXES = frozenset(
    [
        *(".svs", ".tif", ".tiff", ".btf", ".png", ".jpg", ".jpeg", ".ndpi", ".mrxs", ".scn"),
        *(".bif", ".czi", ".vms", ".vmu", ".svslide", ".qptiff"),
        # These cannot be read, and are listed so as to be refused by name.
        *(".bmp", ".gif", ".webp", ".heic", ".jp2", ".vsi", ".isyntax"),
    ]
)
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
