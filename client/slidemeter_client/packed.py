"""Annotation files as QuPath packs them, in ZIP or GZIP."""

import gzip
import zipfile
import zlib
from collections.abc import Generator, Iterator
from pathlib import Path, PurePosixPath
from typing import IO

MAX_FILE_BYTES = 500_000_000
_ANNOTATIONS = (".geojson", ".json", ".xml")
_PIECE_BYTES = 2**20


def annotation_bytes(path: Path) -> bytes:
    """A file's content, unpacked if need be. Raises `OSError`, or `ValueError` with the cause."""
    return b"".join(annotation_pieces(path))


def annotation_pieces(path: Path) -> Generator[bytes, None, None]:
    """The same, a piece at a time."""
    with path.open("rb") as file:
        start = file.peek(4)
        try:
            if start.startswith(b"\x1f\x8b"):
                yield from _limited(gzip.GzipFile(fileobj=file))  # type: ignore[arg-type]
                return
            if start.startswith(b"PK\x03\x04"):
                archive = zipfile.ZipFile(file)
                yield from _limited(archive.open(_only_member(archive)))
                return
        except (OSError, EOFError, RuntimeError, zlib.error, zipfile.BadZipFile) as error:
            raise ValueError(f"it cannot be unpacked: {error}") from error
        yield from _limited(file)


def _only_member(archive: zipfile.ZipFile) -> str:
    paths = {name: PurePosixPath(name) for name in archive.namelist()}
    found = [n for n, p in paths.items() if p.suffix.lower() in _ANNOTATIONS and p.name[0] != "."]
    if len(found) != 1:
        raise ValueError(f"the archive holds {len(found)} GeoJSON or XML files; it must hold one")
    return found[0]


def _limited(file: IO[bytes]) -> Iterator[bytes]:
    size = 0
    while piece := file.read(_PIECE_BYTES):
        if (size := size + _PIECE_BYTES) > MAX_FILE_BYTES:
            raise ValueError(f"it holds over {MAX_FILE_BYTES // 10**6} MB; export it in parts")
        yield piece
