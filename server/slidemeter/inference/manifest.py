"""A model: what `model.toml` says of how to use its network."""

import hashlib
import math
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

import slidemeter_kernels as kernels
from slidemeter.inference.foreign import ForeignNetwork

NETWORK_FILE = "1/model.onnx"
INT8_FILE = "1/model.int8.onnx"
# The scale at which shapes are measured, whatever the network works at.
SHAPE_MPP = 0.25
# The tasks whose networks give a few numbers for a whole tile: its features, or its attention
# and its evidence for the slide's label.
ENCODER = "features"
PREDICTOR = "slides"
LEAST_TILE_PX = 32
TILE_MPP_RANGE = (0.1, 16)

_PACKAGED = Path(__file__).parents[1] / "model_repository"
REPOSITORY = _PACKAGED if _PACKAGED.is_dir() else Path(__file__).parents[3] / "model_repository"


class CleanupStep(NamedTuple):
    """A change to the mask of one class."""

    name: str
    size_um: float
    of_class: str


@dataclass(frozen=True)
class Model:
    """The fields of `model.toml`, which docs/models.md defines, and the networks' hashes.

    Where `int8_sha256` is set, a CPU runs the int8 form.
    """

    folder: Path
    sha256: str
    task: str
    stain: str
    mpp: float
    finest_mpp: float
    coarsest_mpp: float
    tile_px: int
    halo_px: int
    stride_px: int
    classes: tuple[str, ...]
    thresholds: tuple[float, ...]
    limits: str
    growth_um: float = 0.0
    suppression_um: float = 0.0
    map_px: int = 1
    cell_classes: tuple[str, ...] = ()
    embedding_size: int = 0
    cell_px: int = 1
    tissue_share: float = 0.0
    constants: dict[str, float] = field(default_factory=dict, hash=False)
    cleanup: tuple[CleanupStep, ...] = ()
    fixed_size: bool = False
    foreign: ForeignNetwork | None = None
    int8_sha256: str | None = None

    def in_fp32(self) -> Self:
        return replace(self, int8_sha256=None)

    @property
    def engine_name(self) -> str:
        """Names the cache of a compiled engine. Whatever changes the engine changes the name."""
        described = f"{self.sha256} {self.foreign} {self.window_bounds_px}"
        return hashlib.sha256(described.encode()).hexdigest()[:16]

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def map_um(self) -> float:
        return self.map_px * self.mpp

    @property
    def needed_classes(self) -> list[str]:
        """The classes that a replacement must have too."""
        return list(self.classes[:2])

    def can_replace(self, other: "Model") -> bool:
        """Whether this model can do the other's job.

        It may have further classes. For objects, the maps that find them must come first.
        """
        own = ["core" if name == "boundary" else name for name in self.classes]
        finding = {"regions": 0, "points": 1, "instances": 2}[other.task]
        needed = other.needed_classes
        has_classes = own[:finding] == needed[:finding] and {*needed} <= {*own}
        return (
            self.task == other.task and has_classes and other.constants.keys() <= {*self.constants}
        )

    @property
    def cell_values(self) -> int:
        """How many values the network gives for each square of `cell_px`."""
        return len(self.cell_classes) + self.embedding_size

    @property
    def planes(self) -> int:
        """A map for each of `classes`, and then the planes into which cell values are packed."""
        return len(self.classes) + math.ceil(self.cell_values / self.cell_px**2)

    @property
    def takes_whole_tiles(self) -> bool:
        return self.task in (ENCODER, PREDICTOR)

    @property
    def map_type(self) -> np.dtype[Any]:
        """The type of the network's output."""
        return np.dtype(np.float32 if self.takes_whole_tiles else np.uint8)

    def map_shape(self, rows: int, columns: int) -> tuple[int, int, int]:
        return self.planes, rows // self.map_px, columns // self.map_px

    @property
    def window_bounds_px(self) -> tuple[int, int]:
        """The least and the greatest side of what the network is given."""
        most = self.tile_px + 2 * self.halo_px
        return most if self.fixed_size else self.stride_px, most

    @property
    def peak_rule(self) -> tuple[float, float]:
        """A peak's least height, and the radius in map pixels within which it is the highest."""
        return 255 * self.thresholds[0], self.suppression_um / self.map_um

    @property
    def zoom(self) -> int:
        """Shape pixels to a side of one of the network's."""
        return round(self.mpp / SHAPE_MPP)

    @property
    def growth_steps(self) -> int:
        return round(self.growth_um / SHAPE_MPP)

    @property
    def growth_margin_px(self) -> int:
        """How far from a pixel, in the network's maps, its owner is decided."""
        return math.ceil(self.growth_steps / self.zoom) + 2 + self.cleanup_reach_px

    @property
    def cleanup_reach_px(self) -> int:
        """The halo that the clean-up needs. A class map is cleaned up whole, and needs none."""
        return kernels.cleanup_reach(self.cleanup_in_px()) if self.task == "instances" else 0

    def cleanup_in_px(self) -> list[tuple[str, float]]:
        return [(step.name, step.size_um / self.map_um) for step in self.cleanup]

    @property
    def separation_thresholds(self) -> tuple[float, float]:
        """The thresholds of the foreground and the core, which is where there is no boundary."""
        foreground, second = self.thresholds
        return foreground, 1 - second if self.classes[1] == "boundary" else second
