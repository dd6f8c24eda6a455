"""Folders of labelled images: `index.csv`, `images/` and `labels/<id>.png`."""

import csv
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image


@dataclass(frozen=True)
class LabelledImage:
    """One image and its instance ids. Images of one `group` share a patient or a slide."""

    image_path: Path
    labels_path: Path
    group: str
    mpp: float

    def read_rgb(self) -> NDArray[np.uint8]:
        with Image.open(self.image_path) as image:
            return np.array(image.convert("RGB"))

    def read_labels(self) -> NDArray[np.int32]:
        with Image.open(self.labels_path) as image:
            return np.array(image, dtype=np.int32)


def read_labelled_folder(folder: Path) -> list[LabelledImage]:
    with (folder / "index.csv").open(encoding="utf-8-sig", newline="") as index:
        return [
            LabelledImage(
                image_path=folder / row["image"],
                labels_path=folder / "labels" / f"{row['id']}.png",
                group=row["group"],
                mpp=float(row["mpp"]),
            )
            for row in csv.DictReader(index)
        ]
