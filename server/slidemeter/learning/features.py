"""A slide's tile features, in the HDF5 layout that CLAM and Trident read."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from slidemeter.errors import InputError

SUFFIX = ".h5"
FEATURES = "features"
COORDS = "coords"
# The attribute of the file that says what it was made from, as JSON.
_ORIGIN = "slidemeter"


@contextmanager
def writing_features(
    path: Path, coords: NDArray[np.int64], size: int, of_coords: Mapping[str, object]
) -> Iterator[Any]:
    """An open file, whose `FEATURES` have a row to fill for each of `coords`."""
    # Through Python's own file, a full disk raises an `OSError` that has its number.
    with path.open("w+b") as stream, h5py.File(stream, "w") as file:
        file.create_dataset(COORDS, data=coords).attrs.update(of_coords)
        file.create_dataset(FEATURES, (len(coords), size), np.float32)
        yield file


def set_origin(file: Any, origin: bytes) -> None:
    file.attrs[_ORIGIN] = origin.decode()


def read_origin(path: Path) -> bytes:
    with _opened(path) as file:
        return str(file.attrs[_ORIGIN]).encode()


def read_features(path: Path) -> NDArray[np.float32]:
    """An array of (tiles, features)."""
    with _opened(path) as file:
        return np.asarray(file[FEATURES])


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with path.open("rb") as stream, h5py.File(stream, "r") as file:
            yield file
    except (OSError, KeyError) as error:
        raise InputError(
            f"{path} is damaged, or was not written by Slidemeter; move it away"
        ) from error
