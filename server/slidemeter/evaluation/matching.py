"""Detection accuracy: found objects against labelled ones."""

import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tifffile
from numpy.typing import NDArray

from slidemeter.evaluation.labelled import LabelledImage
from slidemeter.pipeline.folders import Destination
from slidemeter.pipeline.scorer import Scorer
from slidemeter.pipeline.settings import Settings


class Tally(NamedTuple):
    matched: int
    found: int
    labelled: int

    @property
    def f1(self) -> float:
        return 2 * self.matched / max(self.found + self.labelled, 1)


def match(found: NDArray[Any], labelled: NDArray[Any]) -> Tally:
    """Objects match at an IoU above 0.5, which gives each at most one partner."""
    found, labelled = found.ravel().astype(np.int64), labelled.ravel().astype(np.int64)
    found_px, labelled_px = np.bincount(found), np.bincount(labelled)
    both = (found > 0) & (labelled > 0)
    pairs, shared = np.unique(found[both] * len(labelled_px) + labelled[both], return_counts=True)
    union = found_px[pairs // len(labelled_px)] + labelled_px[pairs % len(labelled_px)] - shared
    counts = (2 * shared > union, found_px[1:], labelled_px[1:])
    return Tally(*(int(np.count_nonzero(each)) for each in counts))


def pooled(tallies: Iterable[Tally]) -> Tally:
    return Tally(*map(sum, zip(*tallies, strict=True)))


def through_pipeline(image: LabelledImage, model: Path | None = None) -> Tally:
    """Score the image's file as a user would, and match the exported label image."""
    settings = Settings(mpp=image.mpp, models=(model,) if model else (), exports=("labels",))
    with tempfile.TemporaryDirectory() as out, Scorer(settings) as scorer:
        scorer.score([image.image_path], destination=Destination(Path(out), "image"))
        return match(tifffile.imread(Path(out, "image", "labels.tif")), image.read_labels())
