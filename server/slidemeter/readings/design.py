"""A study as it is stored: who reads which cases, in which rounds and order. It never changes."""

import hashlib
from collections.abc import Iterable
from typing import Any, Final, Literal, TypeVar

import shapely
from msgspec import Struct

from slidemeter.readings.tasks import Task
from slidemeter.slides import Box

BLIND: Final = "blind"
ASSISTED: Final = "assisted"
# The reader under whose name the export gives the model's scores.
MODEL = "slidemeter"
Round = Literal["blind", "assisted"]
Item = TypeVar("Item")


class Image(Struct, frozen=True):
    """A slide or crop, in the study's own copy. Paths are within the study's folder.

    It is the one of `paths` with that hash. `crop` is its index in the model's `result`.
    """

    name: str
    paths: tuple[str, ...]
    sha256: str
    width_px: int
    height_px: int
    mpp_x: float
    mpp_y: float
    qupath_origin_px: tuple[int, int]
    result: str | None = None
    crop: int = 0


class Part(Struct, frozen=True):
    """One region, as WKT in its image's level-0 pixels.

    A reader sees the `box` around it, with that corner `at` an (x, y) of the case's frame.
    """

    image: Image
    region: str
    box: Box
    at: tuple[int, int]

    @property
    def shift(self) -> tuple[int, int]:
        """From the image's pixels to the frame's."""
        return self.at[0] - self.box.left, self.at[1] - self.box.top

    @property
    def area(self) -> Any:
        """The region, in the frame's pixels."""
        return shapely.transform(shapely.from_wkt(self.region), lambda xy: xy + self.shift)


class Case(Struct, frozen=True):
    """What one reading is of. Cases of one `group` are not independent.

    Only its frame, the picture that its parts make, ever reaches a reader.
    """

    name: str
    slide: str
    group: str
    job: str
    accession: str
    parts: tuple[Part, ...]
    model_score: float | None
    stratum: str

    @property
    def size_px(self) -> tuple[int, int]:
        return (
            max(part.at[0] + part.box.width for part in self.parts),
            max(part.at[1] + part.box.height for part in self.parts),
        )


class Study(Struct, frozen=True):
    id: str
    name: str
    created: float
    task: Task
    readers: tuple[str, ...]
    rounds: tuple[Round, ...]
    washout_days: float
    seed: int
    cases: tuple[Case, ...]

    def order(self, reader: str, number: int) -> list[int]:
        """The indices of the cases, as a reader gets them in the round of that number."""
        return shuffled(range(len(self.cases)), self.seed, reader, number)

    def is_assisted(self, number: int) -> bool:
        return self.rounds[number - 1] == ASSISTED


def shuffled(items: Iterable[Item], *seed: object) -> list[Item]:
    """By a hash, since a library's generator may change while a study is under way."""

    def rank(numbered: tuple[int, Item]) -> bytes:
        return hashlib.sha256("\n".join(map(str, (*seed, numbered[0]))).encode()).digest()

    return [item for _, item in sorted(enumerate(items), key=rank)]
