"""A yes or no, or a class, for each coarse cell of a slide."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image, PngImagePlugin

Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class _Cells:
    """Square cells of side `cell_um`, on a grid fixed to the slide's origin."""

    cells: NDArray[Any]
    cell_um: float

    def cell_at(self, x_um: NDArray[Any], y_um: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
        rows = np.minimum((y_um / self.cell_um).astype(np.intp), self.cells.shape[0] - 1)
        return rows, np.minimum((x_um / self.cell_um).astype(np.intp), self.cells.shape[1] - 1)

    def save(self, path: Path) -> None:
        """A PNG, with what describes the cells as JSON, each in a text field of that name."""
        text = PngImagePlugin.PngInfo()
        for field in fields(self)[1:]:
            if field.name != "certainty" and (value := getattr(self, field.name)) is not None:
                described = json.dumps(value, default=np.ndarray.tolist)
                text.add_text(field.name, described)
        Image.fromarray(self.cells).save(path, pnginfo=text, compress_level=1)

    @classmethod
    def load(cls, path: Path) -> Self:
        with PngImagePlugin.PngImageFile(path) as image:
            described = {name: json.loads(text) for name, text in image.text.items()}
            if "tiles" in described:
                described["tiles"] = np.reshape(
                    described["tiles"], (-1, 2 + len(described["classes"]))
                )
            return cls(np.array(image), **described)


@dataclass(frozen=True)
class ClassMap(_Cells):
    """A cell holds 0 for glass or what was not searched, or its place in `classes`, from 1.

    A row of `tiles` is a tile's centre (x, y) in µm, and then each class's probability in it.
    `certainty` has each cell's probability of its own class, where 255 is 1.
    """

    classes: Sequence[str]
    tiles: NDArray[np.float64] | None = None
    certainty: NDArray[np.uint8] | None = None

    def save(self, path: Path) -> None:
        super().save(path)
        if self.certainty is not None:
            Image.fromarray(self.certainty).save(_certainty_path(path), compress_level=1)

    @classmethod
    def load(cls, path: Path) -> Self:
        classes = super().load(path)
        if not _certainty_path(path).exists():
            return classes
        with PngImagePlugin.PngImageFile(_certainty_path(path)) as image:
            return replace(classes, certainty=np.array(image))

    def of(self, name: str) -> Mask:
        return np.asarray(self.cells == self.classes.index(name) + 1)


class CoarseMap(_Cells):
    def at(self, x_um: NDArray[Any], y_um: NDArray[Any]) -> Mask:
        return np.asarray(self.cells[self.cell_at(x_um, y_um)])

    def grown(self, distance_um: float) -> Self:
        return replace(self, cells=dilated(self.cells, math.ceil(distance_um / self.cell_um)))

    def area_mm2(self, width_um: float, height_um: float) -> float:
        """The last row and column count only as far as the slide goes."""
        height, width = (
            np.clip(extent - (count - 1) * self.cell_um, 0, self.cell_um)
            for extent, count in zip((height_um, width_um), self.cells.shape, strict=True)
        )
        cells, side = self.cells, self.cell_um
        last_row = np.count_nonzero(cells[-1, :-1]) * side + cells[-1, -1] * width
        others = np.count_nonzero(cells[:-1, :-1]) * side + np.count_nonzero(cells[:-1, -1]) * width
        return float(others * side + last_row * height) / 1e6


def _certainty_path(path: Path) -> Path:
    return path.with_name(f"certainty-of-{path.name}")


def dilated(mask: Mask, radius: int) -> Mask:
    """By a square of side 2 `radius` + 1."""
    mask = mask.copy()
    for lines in (mask, mask.T):
        for _ in range(radius):
            lines[1:] |= lines[:-1]
            lines[:-1] |= lines[1:]
    return mask
