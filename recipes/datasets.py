"""The H&E sets that shipped weights may learn from, in one form and with one split by patient."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import count, groupby
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from slidemeter.evaluation.marked import rows_of
from slidemeter.slides import Pixels

FOLDS = 3
# Sets that share patients come first, so that the scarcest labels are spread most evenly.
SETS = {
    "bcss_more": "stils",
    "bcss": "stils",
    "nucls": "stils",
    "brca_m2c": "stils",
    "wsss4luad": "stils",
    "consep": "nuclei",
    "nuinsseg": "nuclei",
    "tnbc": "nuclei",
    "tumour_crops": "nuclei",
}
GLASS_LEVEL = 240


@dataclass(frozen=True)
class Sample:
    """One image with whatever labels its set has.

    `labels` holds nucleus ids or region codes. `dots` are (x, y) pixel indices, and `dot_classes`
    their classes in the set's own words. `fold` is None where there is nothing to hold out.
    """

    source: str
    name: str
    patient: str
    fold: int | None
    path: Path
    mpp: float
    rgb: Pixels
    labels: NDArray[Any] | None
    dots: NDArray[np.float64]
    dot_classes: tuple[str, ...]


def read_samples(data: Path, sources: Sequence[str]) -> list[Sample]:
    folds = folds_of_patients(data)
    return [sample for source in sources for sample in _read_set(data, source, folds)]


def folds_of_patients(data: Path) -> dict[str, int]:
    """Deal the patients of every labelled set into folds. A patient has one fold in all sets."""
    folds: dict[str, int] = {}
    turns = count()
    for source, parent in SETS.items():
        patients = {row["group"] for row in rows_of(data / parent / source / "index.csv")}
        if source != "tumour_crops":
            folds |= {patient: next(turns) % FOLDS for patient in sorted(patients - folds.keys())}
    return folds


def _read_set(data: Path, source: str, folds: dict[str, int]) -> list[Sample]:
    folder = data / SETS[source] / source
    classed: dict[str, list[dict[str, str]]] = {}
    for row in rows_of(folder / "classes.csv") if source == "consep" else ():
        classed.setdefault(row["id"], []).append(row)

    def read(row: dict[str, str]) -> Sample:
        name, patient, path = row["id"], row["group"], folder / row["image"]
        mask, table = (folder / "labels" / f"{name}.{kind}" for kind in ("png", "csv"))
        marks = rows_of(table) if table.exists() else classed.get(name, [])
        return Sample(
            source,
            name,
            patient,
            folds.get(patient),
            path,
            float(row["mpp"]),
            np.array(Image.open(path).convert("RGB")),
            np.array(Image.open(mask)) if mask.exists() else None,
            np.array([[mark["x"], mark["y"]] for mark in marks], float).reshape(-1, 2),
            tuple(mark.get("nucls_class") or mark["class"] for mark in marks),
        )

    with ThreadPoolExecutor() as pool:
        samples = list(pool.map(read, rows_of(folder / "index.csv")))
    return _white_balanced(samples) if source == "nuinsseg" else samples


def _white_balanced(samples: Sequence[Sample]) -> list[Sample]:
    """Brighten each slide's images together, as camera images are far darker than scans."""
    balanced = []
    for _, members in groupby(sorted(samples, key=lambda s: s.patient), lambda s: s.patient):
        slide = list(members)
        pixels = np.concatenate([each.rgb[::4, ::4].reshape(-1, 3) for each in slide])
        gain = np.maximum(GLASS_LEVEL / np.percentile(pixels, 99.7, axis=0), 1).astype(np.float32)
        balanced += [replace(s, rgb=np.minimum(s.rgb * gain, 255).astype(np.uint8)) for s in slide]
    return balanced
