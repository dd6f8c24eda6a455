"""The tissue map against outlined regions, and sTILs against experts' estimates."""

import tempfile
from collections.abc import Sequence
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from slidemeter.evaluation.labelled import LabelledImage
from slidemeter.evaluation.marked import Floats, rows_of
from slidemeter.inference.manifest import load_model
from slidemeter.pipeline.folders import Destination
from slidemeter.pipeline.scorer import Scorer
from slidemeter.pipeline.settings import Settings

CLASSES = ("tumour", "stroma", "necrosis", "other")
OTHER, UNLABELLED = 3, 255
# From the BCSS copy's codes. Infiltrated stroma is stroma.
CLASS_OF_CODE = np.array([UNLABELLED, 0, 1, 1, 2, OTHER], np.uint8)


class Estimated(NamedTuple):
    """One region: the model's lymphocytes per mm² of stroma, or None, and the experts' sTILs."""

    name: str
    slide: str
    density: float | None
    experts: list[float]


def dice_by_class(images: Sequence[LabelledImage], model: Path | None = None) -> dict[str, float]:
    """Pooled over the labelled pixels. Glass counts as other tissue."""
    table, loaded = np.zeros((len(CLASSES),) * 2), load_model(model or "breast_tissue")
    for image in images:
        # A coarser image is scored as if it had the coarsest scale that the assay accepts.
        mpp = min(image.mpp, loaded.coarsest_mpp)
        settings = Settings("stils", mpp, models=(loaded.folder,))
        with tempfile.TemporaryDirectory() as out, Scorer(settings) as scorer:
            scorer.score([image.image_path], None, Destination(Path(out), "a"))
            cells = np.array([OTHER, 0, 1, 2, OTHER])[
                np.asarray(Image.open(f"{out}/a/maps/classes.png"))
            ]
        true = CLASS_OF_CODE[image.read_labels()]
        rows, columns = (
            np.minimum(((np.arange(size) + 0.5) * mpp / loaded.map_um).astype(int), last - 1)
            for size, last in zip(true.shape, cells.shape, strict=True)
        )
        known = true != UNLABELLED
        np.add.at(table, (true[known], cells[np.ix_(rows, columns)][known]), 1)
    dice = 2 * table.diagonal() / np.maximum(table.sum(axis=0) + table.sum(axis=1), 1)
    return dict(zip(CLASSES, dice.round(3).tolist(), strict=True))


def estimated_regions(folder: Path, model: Path | None = None) -> list[Estimated]:
    readings, regions = rows_of(folder / "labels.csv"), []
    for row in rows_of(folder / "index.csv"):
        with Scorer(
            Settings("stils", float(row["mpp"]), models=(model,) if model else ())
        ) as scorer:
            density = scorer.score([folder / "images" / f"{row['id']}.jpg"]).scores[
                "lymphocytes_per_mm2"
            ]
        experts = [float(r["stils"]) for r in readings if r["id"] == row["id"] and r["stils"]]
        regions.append(Estimated(row["id"], row["group"], density, experts))
    return regions


def comparable(regions: Sequence[Estimated]) -> list[Estimated]:
    return [region for region in regions if region.experts and region.density is not None]


def fitted_cell_um2(regions: Sequence[Estimated]) -> float:
    """The area per lymphocyte with the least squared error against the experts' means."""
    areas, means = np.arange(1.0, 500), [np.mean(region.experts) for region in regions]
    return float(areas[np.argmin([((_stils(regions, area) - means) ** 2).sum() for area in areas])])


def agreement(regions: Sequence[Estimated]) -> dict[str, float]:
    """The constant is fitted without each region's slide. A limit is 2 √(mean squared difference).

    Both limits are between two single raters, on the regions that two experts or more scored.
    """
    from scipy.stats import spearmanr

    ours = [
        _stils([r], fitted_cell_um2([o for o in regions if o.slide != r.slide]))[0] for r in regions
    ]
    shared = [(own, r.experts) for own, r in zip(ours, regions, strict=True) if len(r.experts) > 1]
    with_model = [np.mean([(own - each) ** 2 for each in experts]) for own, experts in shared]
    between = [
        np.mean([(a - b) ** 2 for a, b in combinations(experts, 2)]) for _, experts in shared
    ]
    return {
        "regions": len(regions),
        "spearman": float(spearmanr(ours, [np.mean(r.experts) for r in regions]).statistic),
        "regions_in_limits": len(shared),
        "limit_model_to_expert": 2 * float(np.mean(with_model)) ** 0.5,
        "limit_between_experts": 2 * float(np.mean(between)) ** 0.5,
    }


def _stils(regions: Sequence[Estimated], cell_um2: float) -> Floats:
    densities = np.array([region.density for region in regions], float)
    return np.asarray(np.minimum(densities * cell_um2 / 1e4, 100))
