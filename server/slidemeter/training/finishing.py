"""The last steps for a model: its thresholds, and whether its int8 form may be used."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from slidemeter.assays.nuclear_statistics import SHAPE, SIZE, shape_scores, size_scores
from slidemeter.evaluation.judging import Figures
from slidemeter.evaluation.labelled import LabelledImage
from slidemeter.pipeline.scorer import Scorer
from slidemeter.pipeline.settings import Settings
from slidemeter.slides import Box, Grid, Pixels, Scale, open_slide

BIOMARKERS = "area_sd_um2", "area_mean_um2"
# The worth in F1 of their errors, and of the recall of large nuclei.
BIOMARKER_WEIGHT = 0.1
CALIBRATION_TILES = 48
CALIBRATION_PX = 256
_UNBOUNDED = ("area_max_um2", "area_skewness", "eccentricity_skewness", "solidity_skewness")


def merit(figures: Figures, scores: Mapping[str, Figures]) -> float:
    """F1, with what it hides: the errors of the biomarkers, and the large nuclei that are lost."""
    errors = (scores.get(key, {}) for key in BIOMARKERS)
    percent = sum(each.get("median_error_percent") or 0 for each in errors)
    f1, large_recall = (figures.get(key) or 0 for key in ("f1", "large_recall"))
    return float(f1 + BIOMARKER_WEIGHT * (large_recall - percent / 100))


def best_thresholds(
    start: Sequence[float], merit_of: Callable[[tuple[float, ...]], float], step: float = 0.05
) -> tuple[float, ...]:
    """Climb, one threshold at a time, while that gains."""
    best = tuple(start)
    merits = {best: merit_of(best)}
    for index in [*range(len(best))] * 2:
        for move in (step, -step):
            while 0.1 <= (moved := round(best[index] + move, 3)) <= 0.95:
                tried = (*best[:index], moved, *best[index + 1 :])
                if tried not in merits:
                    merits[tried] = merit_of(tried)
                if merits[tried] <= merits[best]:
                    break
                best = tried
    return best


def calibration_tiles(images: Sequence[LabelledImage], mpp: float) -> list[Pixels]:
    """Spread evenly over the images."""
    random, tiles = np.random.default_rng(0), []
    for index in np.linspace(0, len(images), CALIBRATION_TILES, endpoint=False, dtype=int):
        image = images[index]
        grid = Grid(open_slide(image.image_path), Scale(image.mpp, image.mpp, ""), mpp)
        top, left = (
            int(random.integers(max(n - CALIBRATION_PX, 1))) for n in (grid.height, grid.width)
        )
        box = Box(top, left, top + CALIBRATION_PX, left + CALIBRATION_PX)
        tiles.append(np.ascontiguousarray(grid.read(box)))
    return tiles


def int8_differences(images: Sequence[LabelledImage], model: Path) -> dict[str, float]:
    """Each score's difference from fp32 over all the nuclei, as a share of what is allowed.

    That is 0.5% of the count, 0.5 points of a percentage, and 1% of a mean, SD or quantile.
    """
    int8, fp32 = (_pooled_scores(images, model, precision) for precision in ("auto", "fp32"))
    if min(int8["count"], fp32["count"]) < 3:
        return {"count": np.inf}
    differences = {"count": abs(int8["count"] / fp32["count"] - 1) / 0.005}
    for key in (each.key for each in (*SIZE, *SHAPE) if each.key not in _UNBOUNDED):
        allowed = 0.5 if key.endswith("percent") else 0.01 * fp32[key] + 1e-12
        differences[key] = abs(int8[key] - fp32[key]) / allowed
    return differences


def _pooled_scores(images: Sequence[LabelledImage], model: Path, precision: str) -> dict[str, Any]:
    found = []
    for image in images:
        settings = Settings(mpp=image.mpp, models=(model,), device="cpu", precision=precision)
        with Scorer(settings) as scorer:
            found.append(scorer.score([image.image_path]).objects)
    whole = pd.concat(found).query("not on_edge")
    area, *shape = (whole[name].to_numpy() for name in ("area_um2", "eccentricity", "solidity"))
    return {"count": len(area), **size_scores(area), **shape_scores(*shape)}
