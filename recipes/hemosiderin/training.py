"""Train the macrophage network: once without each fold of the fields, and once on everything."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
import torch
from PIL import Image

from recipes.hemosiderin.crops import Cutout, Cytospins, cutout
from recipes.hemosiderin.network import MacrophageNet
from recipes.loop import Run
from slidemeter.evaluation.marked import MarkedImage, read_graded_fields, rows_of
from slidemeter.training.fit import Crop, Schedule, fit
from slidemeter.training.points import graded_loss

FOLD_NAMES = "foldA", "foldB", "foldC"
# Slide 22's field touches a test field, and the screenshot's labels may be a model's.
LEFT_OUT = "slide22", "screenshot"
BATCH = 12
STEPS = 4000
TYPICAL_BOX_UM = 27.0
CUTOUT_PX = 32


def train_all(run: Run) -> None:
    for fold in (*range(len(FOLD_NAMES)), None):
        trained_network(run, fold)


def trained_network(run: Run, fold: int | None) -> MacrophageNet:
    """It is small enough for the loop that `slidemeter train` uses, which resumes or loads it."""
    fields, cells = permitted(run.data / "hemosiderin")
    torch.manual_seed(0)
    network = MacrophageNet()
    cytospins = Cytospins(training_fields(fields, fold), cells if fold is None else ())

    def draw(random: np.random.Generator) -> list[Crop]:
        return [cytospins.crop(random) for _ in range(BATCH)]

    fit(network, draw, graded_loss, Schedule(run.steps(STEPS)), run.checkpoint("macrophages", fold))
    return network


def training_fields(fields: Sequence[MarkedImage], fold: int | None) -> list[MarkedImage]:
    """Fields outside the folds may share a slide with any fold, so only the last run has them."""
    if fold is None:
        return list(fields)
    return [each for each in fields if each.group in FOLD_NAMES and each.group != FOLD_NAMES[fold]]


def permitted(folder: Path) -> tuple[list[MarkedImage], list[Cutout]]:
    """The equine fields, and the single cells whose grades are the pathologist's."""
    fields = [f for f in read_graded_fields(folder / "fields_recovered") if f.group not in LEFT_OUT]
    cells = []
    for row in rows_of(folder / "cells/labels.csv"):
        if row["kind"] == "box_crop":
            rgb = np.array(Image.open(folder / "cells/images" / row["image"]).convert("RGB"))
            small = np.asarray(
                cv2.resize(rgb, (CUTOUT_PX,) * 2, interpolation=cv2.INTER_AREA), np.uint8
            )
            glass = np.maximum(np.percentile(small, 90, axis=(0, 1)), 235)
            cells.append(cutout(small, glass, TYPICAL_BOX_UM / CUTOUT_PX, float(row["grade"])))
    return fields, cells
