"""Images whose cells are marked by points: graded macrophages, or classed cells in H&E."""

import csv
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class MarkedImage:
    """`points` are (x, y), and pixel (0, 0) spans 0 to 1. `ignored` ones count neither way."""

    path: Path
    group: str
    mpp: float
    points: Floats
    values: Floats
    ignored: Floats
    box_px: Floats | None = None
    known: NDArray[np.bool_] | None = None

    def is_known(self, points: Floats) -> NDArray[np.bool_]:
        """Whether each lies where cells were marked."""
        if self.known is None:
            return np.ones(len(points), bool)
        columns, rows = np.clip(points, 0, np.subtract(self.known.shape[::-1], 1)).astype(int).T
        return np.asarray(self.known[rows, columns])

    def read_rgb(self) -> NDArray[np.uint8]:
        with Image.open(self.path) as image:
            return np.array(image.convert("RGB"))


def read_graded_fields(folder: Path) -> list[MarkedImage]:
    """`images.csv`, and `labels.csv` with a box and a grade for each macrophage."""
    labels, fields = rows_of(folder / "labels.csv"), []
    for image in rows_of(folder / "images.csv"):
        rows = [row for row in labels if row["image"] == image["image"]]
        boxes = _numbers(rows, "x0", "y0", "x1", "y1")
        centres, known = (boxes[:, :2] + boxes[:, 2:]) / 2, _numbers(rows, "ignore")[:, 0] == 0
        grades = _numbers([row for row in rows if row["ignore"] == "0"], "grade")[:, 0]
        path, sizes = folder / "images" / image["image"], (boxes[:, 2:] - boxes[:, :2])[known]
        marks = centres[known], grades, centres[~known], sizes
        fields.append(MarkedImage(path, image["group"], float(image["mpp"]), *marks))
    return fields


def rows_of(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def _numbers(rows: list[dict[str, str]], *columns: str) -> Floats:
    return np.array([[row[name] for name in columns] for row in rows], float).reshape(
        -1, len(columns)
    )
