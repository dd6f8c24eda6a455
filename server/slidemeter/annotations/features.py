"""One drawn thing, whichever program saved it."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import PureWindowsPath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slidemeter.annotations.classes import is_ignored, is_named, is_tumour
from slidemeter.errors import InputError
from slidemeter.tables import printable

# A rectangle or circle from a program in which those mark a cell, and do not outline it.
BOX = "box"
# A QuPath cell that has only its outer boundary.
CELL_WITHOUT_NUCLEUS = "cell without nucleus"
_NUMBERING = re.compile(r"(\d|(?<=[\s_#-])[A-Za-z])\d*$")
_printable = lru_cache(maxsize=64)(printable)  # most features share a few classes


@dataclass(frozen=True)
class Feature:
    """One feature, numbered from 1. `area` is a valid (multi)polygon, or empty if it has none.

    `image` is empty where the format does not say.
    """

    number: int
    area: Any
    name: str | None
    classification: str | None
    kind: str = "annotation"
    points: list[tuple[float, float]] = field(default_factory=list)
    grade: str | None = None
    image: str = ""

    @property
    def is_detection(self) -> bool:
        return self.kind in ("detection", "cell", "tile", CELL_WITHOUT_NUCLEUS)

    @property
    def is_ignored(self) -> bool:
        """Whether its class is one for what must not be measured."""
        return is_ignored(self.classification)

    def is_left_out(self, wanted: Sequence[str]) -> bool:
        """Whether its class is ignored, and is not asked for as such."""
        asked = (name for name in wanted if is_ignored(name))
        return self.is_ignored and not any(is_named(self.classification, name) for name in asked)

    @property
    def is_frame(self) -> bool:
        """Whether it has QuPath's class Region*, which is drawn around other annotations."""
        return is_named(self.classification, "Region*")


def areas_of(features: Sequence[Feature]) -> NDArray[np.object_]:
    return np.fromiter((feature.area for feature in features), object, len(features))


def classed_by_name(features: list[Feature], wanted: Sequence[str]) -> list[Feature]:
    """Where none has a class, names such as "Tumor 1" and "Stroma B" stand for classes.

    They do only if one means tumour or is `wanted`, as most names just tell places apart.
    """
    if any(each.classification and not each.is_ignored for each in features):
        return features
    names = {each.name for each in features if each.name and not each.classification}
    stems = {name: _NUMBERING.sub("", name).rstrip(" _#-") or None for name in names}
    if not any(is_tumour(s) or any(is_named(s, w) for w in wanted) for s in {*stems.values()}):
        return features
    return [
        replace(each, classification=each.classification or stems.get(each.name or ""))
        for each in features
    ]


def text_of(value: object) -> str | None:
    return None if value is None else _printable(str(value).strip()) or None


@contextmanager
def faults_of(part: str) -> Iterator[None]:
    """Name the part of a file that is not as its format says."""
    try:
        yield
    except KeyError as error:
        raise InputError(f"{part} lacks {error}") from error
    except (ValueError, TypeError, AttributeError, IndexError, OverflowError) as error:
        raise InputError(f"{part} is not valid: {error}") from error
    except InputError as error:
        raise InputError(f"{part}: {error}") from error


def same_image(images: Iterable[str], name: str) -> list[str]:
    """The images that go by a file's name, or failing that by its name without the ending."""

    def stem(image: str) -> str:
        return PureWindowsPath(image.strip()).stem.casefold()

    images = list(images)
    same = [i for i in images if PureWindowsPath(i.strip()).name.casefold() == name.casefold()]
    return same or [i for i in images if stem(name) in (stem(i), i.strip().casefold())]
