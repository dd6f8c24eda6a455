"""The hemosiderin and lymphocyte models against marked cells, through the real pipeline."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from slidemeter.assays.hemosiderin import MATCH_UM
from slidemeter.assays.pairing import paired
from slidemeter.evaluation.marked import Floats, MarkedImage
from slidemeter.evaluation.matching import Tally, pooled
from slidemeter.pipeline.scorer import Scorer
from slidemeter.pipeline.settings import Settings

LYMPHOCYTE_MATCH_UM = 4.0


class Grading(NamedTuple):
    """The shares are of matched cells. Each THS is of all the cells found, or all those marked."""

    tally: Tally
    exact: float
    within_one: float
    ths: float
    true_ths: float

    def __str__(self) -> str:
        return (
            f"{self.tally}, F1 {self.tally.f1:.3f}, exact {self.exact:.1%}, within one "
            f"{self.within_one:.1%}, THS {self.ths:.1f} against {self.true_ths:.1f}"
        )


def objects_of(images: Sequence[MarkedImage], assay: str, model: Path | None) -> list[Any]:
    """A DataFrame for each image."""
    found = []
    for image in images:
        with Scorer(Settings(assay, image.mpp, models=(model,) if model else ())) as scorer:
            found.append(scorer.score([image.path]).objects)
    return found


def grading(fields: Sequence[MarkedImage], model: Path | None = None) -> Grading:
    return grading_of(fields, objects_of(fields, "hemosiderin", model))


def grading_of(fields: Sequence[MarkedImage], found: Sequence[Any]) -> Grading:
    tallies, errors, grades = [], [], []
    for field, cells in zip(fields, found, strict=True):
        points, grade = cells[["x", "y"]].to_numpy(), cells["grade"].to_numpy()
        ours, theirs = paired(points, field.points, MATCH_UM / field.mpp)
        others = np.setdiff1d(np.arange(len(points)), ours)
        excused = others[paired(points[others], field.ignored, MATCH_UM / field.mpp)[0]]
        tallies.append(Tally(len(ours), len(points) - len(excused), len(field.points)))
        errors.append(np.abs(grade[ours] - field.values[theirs]))
        grades.append(np.delete(grade, excused))
    error, true = np.concatenate(errors), np.concatenate([field.values for field in fields])
    scores = (
        (error == 0).mean(),
        (error <= 1).mean(),
        100 * np.concatenate(grades).mean(),
        100 * true.mean(),
    )
    return Grading(pooled(tallies), *map(float, scores))


def lymphocyte_tally(patches: Sequence[MarkedImage], found: Sequence[Floats]) -> Tally:
    tallies = []
    for patch, points in zip(patches, found, strict=True):
        true = patch.points[patch.values == 1]
        matched, _ = paired(points, true, LYMPHOCYTE_MATCH_UM / patch.mpp)
        tallies.append(Tally(len(matched), len(points), len(true)))
    return pooled(tallies)


def lymphocytes_in(patches: Sequence[MarkedImage], model: Path | None = None) -> list[Floats]:
    found = objects_of(patches, "stils", model)
    return [cells[cells["class"] == "lymphocyte"][["x", "y"]].to_numpy() for cells in found]
