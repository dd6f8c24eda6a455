"""sTILs against the High-Throughput Truthing project's experts, who set its one constant."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import shapely
from scipy.stats import spearmanr

from slidemeter.assays.stils.scoring import band_of
from slidemeter.evaluation.marked import rows_of
from slidemeter.pipeline.scorer import Scorer
from slidemeter.pipeline.settings import Settings

SIDE_PX = 384
CELL_AREAS_UM2 = np.arange(1.0, 500)


class Estimated(NamedTuple):
    """One region: the assay's scores, and each expert's sTILs."""

    name: str
    slide: str
    scores: dict[str, Any]
    experts: list[float]


def estimated_regions(
    data: Path, models: tuple[Path, ...], roi: Path | None = None
) -> list[Estimated]:
    folder, regions = data / "stils/htt_feedback", []
    readings = rows_of(folder / "labels.csv")
    for row in rows_of(folder / "index.csv"):
        with Scorer(Settings("stils", float(row["mpp"]), models=models, roi=roi)) as scorer:
            scores = scorer.score([folder / "images" / f"{row['id']}.jpg"]).scores
        experts = [float(r["stils"]) for r in readings if r["id"] == row["id"] and r["stils"]]
        regions.append(Estimated(row["id"], row["group"], scores, experts))
    return regions


def all_tumour(path: Path) -> Path:
    """Write a file that marks the whole of a region as tumour."""
    outline = shapely.box(0, 0, SIDE_PX, SIDE_PX).__geo_interface__
    properties = {"classification": {"name": "Tumor"}}
    path.write_text(json.dumps({"type": "Feature", "geometry": outline, "properties": properties}))
    return path


def fitted_cell_um2(regions: Sequence[Estimated]) -> float:
    """The area per lymphocyte with the least squared error against the experts' means."""
    densities, means = _compared(regions, "lymphocytes_per_mm2")
    percents = np.minimum(densities * CELL_AREAS_UM2[:, None] / 1e4, 100)
    return float(CELL_AREAS_UM2[np.square(percents - means).sum(1).argmin()])


def agreement(regions: Sequence[Estimated]) -> Iterator[str]:
    """A limit is twice the root of the mean squared difference."""
    for region in regions:
        mean = round(float(np.mean(region.experts)), 1) if region.experts else None
        own = {key: region.scores[key] for key in region.scores if "stils" in key or key == "band"}
        yield f"{region.name}: {len(region.experts)} experts, {mean}; {own}"
    ours, means = _compared(regions, "stils_percent")
    lower, upper = (_compared(regions, f"stils_{end}_percent")[0] for end in ("lower", "upper"))
    bands = _compared(regions, "band")[0]
    right = sum(band == band_of(mean) for band, mean in zip(bands, means, strict=True))
    yield (
        f"{len(ours)} regions: Spearman {spearmanr(ours, means).statistic:.2f}, limit "
        f"{2 * np.sqrt(np.mean(np.square(ours - means))):.1f}; the interval holds the mean in "
        f"{((lower <= means) & (means <= upper)).sum()}; "
        f"{np.count_nonzero(bands)} bands, {right} right"
    )


def _compared(regions: Sequence[Estimated], key: str) -> tuple[Any, Any]:
    """That score and the experts' mean, where two or more of them and the assay gave a value."""
    both = [r for r in regions if len(r.experts) > 1 and r.scores["stils_percent"] is not None]
    return np.array([r.scores[key] for r in both]), np.array([np.mean(r.experts) for r in both])
