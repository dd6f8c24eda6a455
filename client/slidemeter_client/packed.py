"""Annotation files as QuPath packs them, in ZIP or GZIP."""

import gzip
import zipfile
import zlib
from pathlib import Path, PurePosixPath
from typing import IO

MAX_FILE_BYTES = 500_000_000
_ANNOTATIONS = (".geojson", ".json", ".xml")
_PIECE_BYTES = 2**20


def annotation_bytes(path: Path) -> bytes:
    """A file's content, unpacked if need be. Raises `OSError`, or `ValueError` with the cause."""
    with path.open("rb") as file:
        start = file.peek(4)
        try:
            if start.startswith(b"\x1f\x8b"):
                return _limited(gzip.open(file))  # type: ignore[arg-type]
            if start.startswith(b"PK\x03\x04"):
                archive = zipfile.ZipFile(file)
                return _limited(archive.open(_only_member(archive)))
        except (OSError, EOFError, RuntimeError, zlib.error, zipfile.BadZipFile) as error:
            raise ValueError(f"it cannot be unpacked: {error}") from error
        return _limited(file)


def _only_member(archive: zipfile.ZipFile) -> str:
    paths = {name: PurePosixPath(name) for name in archive.namelist()}
    found = [n for n, p in paths.items() if p.suffix.lower() in _ANNOTATIONS and p.name[0] != "."]
    if len(found) != 1:
        raise ValueError(f"the archive holds {len(found)} GeoJSON or XML files; it must hold one")
    return found[0]


def _limited(file: IO[bytes]) -> bytes:
    pieces = []
    while piece := file.read(_PIECE_BYTES):
        pieces.append(piece)
        if len(pieces) * _PIECE_BYTES > MAX_FILE_BYTES:
            raise ValueError(f"it holds over {MAX_FILE_BYTES // 10**6} MB; export it in parts")
    return b"".join(pieces)
