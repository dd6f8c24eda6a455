"""A yes or no for each coarse cell of a slide."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image, PngImagePlugin

Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class CoarseMap:
    """Square cells of side `cell_um`, on a grid fixed to the slide's origin."""

    cells: Mask
    cell_um: float

    def at(self, x_um: NDArray[np.float64], y_um: NDArray[np.float64]) -> Mask:
        rows = np.minimum((y_um / self.cell_um).astype(np.intp), self.cells.shape[0] - 1)
        columns = np.minimum((x_um / self.cell_um).astype(np.intp), self.cells.shape[1] - 1)
        return np.asarray(self.cells[rows, columns])

    def grown(self, distance_um: float) -> Self:
        return replace(self, cells=dilated(self.cells, math.ceil(distance_um / self.cell_um)))

    def area_mm2(self, width_um: float, height_um: float) -> float:
        """The last row and column count only as far as the slide goes."""
        heights, widths = (
            np.clip(extent - np.arange(count) * self.cell_um, 0, self.cell_um)
            for extent, count in zip((height_um, width_um), self.cells.shape, strict=True)
        )
        covered = np.count_nonzero(self.cells[:, :-1], axis=1) * self.cell_um
        return float((heights * (covered + self.cells[:, -1] * widths[-1])).sum()) / 1e6

    def save(self, path: Path) -> None:
        text = PngImagePlugin.PngInfo()
        text.add_text("cell_um", repr(self.cell_um))
        Image.fromarray(self.cells).save(path, pnginfo=text)


def dilated(mask: Mask, radius: int) -> Mask:
    """By a square of side 2 `radius` + 1."""
    mask = mask.copy()
    for lines in (mask, mask.T):
        for _ in range(radius):
            lines[1:] |= lines[:-1]
            lines[:-1] |= lines[1:]
    return mask
