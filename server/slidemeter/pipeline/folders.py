"""Which folder a result gets. It replaces its own earlier result, and nothing else."""

import hashlib
import json
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from os.path import realpath
from pathlib import Path

from slidemeter.errors import InputError
from slidemeter.result import INDEX_FILE, SUMMARY_FILE, Document, images_of, read_document
from slidemeter.tables import printable

MAX_NAME_BYTES = 200
_UNSAFE = '/\\:*?"<>|\ufffd'


@dataclass(frozen=True)
class Destination:
    """`is_shared` says that another input of the batch has this name too."""

    parent: Path
    name: str
    is_shared: bool = False


def choose_folder(
    destination: Destination, document: Document, inputs: Sequence[Path], others: Sequence[Path]
) -> str:
    """Call with the parent locked. No folder that holds an input or one of `others` is chosen."""
    parent, name = destination.parent, _usable(destination.name)
    identity = [destination.name, *_kind(document), *sorted(_hashes(document))]
    by_path = f"{name}-{_suffix(identity + sorted(map(realpath, inputs)))}"
    candidates = [by_path]
    if not destination.is_shared:
        candidates.insert(0, f"{name}-{_suffix(identity)}")
        if name == destination.name and name.lower() not in (SUMMARY_FILE, INDEX_FILE):
            candidates.insert(0, name)

    def is_own(candidate: str) -> bool:
        return _holds_same(parent / candidate, document, [*inputs, *others])

    def is_free(candidate: str) -> bool:
        return not os.path.lexists(parent / candidate)

    numbered = (f"{by_path}-{number}" for number in count(2))
    return (
        next(filter(is_own, candidates), None)
        or next(filter(is_free, candidates), None)
        or next(each for each in numbered if is_own(each) or is_free(each))
    )


def _usable(name: str) -> str:
    safe = "".join("_" if character in _UNSAFE else character for character in printable(name))
    return safe.encode()[:MAX_NAME_BYTES].decode(errors="ignore").strip(". ") or "slide"


def _suffix(identity: Sequence[object]) -> str:
    return hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:8]


def _kind(document: Document) -> tuple[str, str, bool]:
    return document["assay"], document["provenance"]["method"], document["scope"] == "case"


def _hashes(document: Document) -> set[str]:
    return {image.sha256 for image in images_of(document)}


def _holds_same(folder: Path, document: Document, inputs: Sequence[Path]) -> bool:
    """A case that has gained or lost a crop is still that case."""
    if any(Path(realpath(path)).is_relative_to(realpath(folder)) for path in inputs):
        return False
    with suppress(InputError, KeyError, TypeError):
        earlier = read_document(folder)
        return _kind(earlier) == _kind(document) and bool(_hashes(earlier) & _hashes(document))
    return False
