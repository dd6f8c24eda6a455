"""Teachers and students against the labels of their held-out patients."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

import slidemeter_kernels as kernels
from recipes.atlas import Atlas
from recipes.cells import labels
from recipes.cells.networks import CLASSES, GROWTH_STEPS, SIDE_PX, NucleusNet
from recipes.cells.teachers import Corpus
from recipes.datasets import Sample
from recipes.intervals import with_interval
from recipes.prediction import predicted
from slidemeter.assays.pairing import paired
from slidemeter.evaluation.matching import Tally, match, pooled

THRESHOLDS = 0.5, 0.6
MATCH_UM = 4.0
_OF_TEACHER_CLASS = np.array([0, 1, 1, 2, 3])


def held_out_figures(
    corpus: Corpus, fold: int, outlines: Atlas, classes: Atlas
) -> dict[str, float]:
    """A quick look, without the pipeline: outline F1 by set, and class F1 at the true centres."""
    tallies: dict[str, list[Tally]] = {}
    confusion = np.zeros((len(CLASSES),) * 2)
    for index, sample in enumerate(corpus.samples):
        if sample.fold != fold:
            continue
        if sample.source in labels.OUTLINED_SETS and sample.labels is not None:
            maps = outlines.image(index)[..., :2].permute(2, 0, 1).cpu().numpy()
            shapes = kernels.separate_instances(maps, THRESHOLDS, 2, GROWTH_STEPS)
            found = np.zeros(sample.labels.shape, np.int32)
            kernels.paint(shapes, np.arange(1, len(shapes) + 1), found)
            tallies.setdefault(sample.source, []).append(match(found, sample.labels).tally)
        if codes := labels.dot_codes(sample):
            cells = classes.image(index).cpu().numpy().astype(int)
            places = (sample.dots[:, ::-1] * sample.mpp / classes.mpps[index]).astype(int)
            shares = cells[*places.clip(0, np.subtract(cells.shape[:2], 1)).T]
            if shares.shape[1] == len(labels.TEACHER_CLASSES):
                shares = shares @ np.eye(len(CLASSES))[_OF_TEACHER_CLASS]
            true = _OF_TEACHER_CLASS[np.argmax(labels.LIKELIHOODS, 1)[codes]]
            np.add.at(confusion, (true, shares.argmax(1)), np.take(labels.WEIGHTS, codes) > 0)
    f1 = 2 * confusion.diagonal() / np.maximum(confusion.sum(0) + confusion.sum(1), 1)
    figures = {name: pooled(each).f1 for name, each in tallies.items()}
    return {
        k: round(float(v), 3) for k, v in (figures | dict(zip(CLASSES, f1, strict=True))).items()
    }


def student_figures(corpus: Corpus, fold: int, network: NucleusNet) -> dict[str, float]:
    def predictor(rgb: torch.Tensor) -> list[torch.Tensor]:
        outlines, cells = network(rgb)
        return [outlines.sigmoid(), cells[:, : len(CLASSES)].sigmoid()]

    turns = [int(each.fold == fold and each.mpp < 0.75) for each in corpus.samples]
    return held_out_figures(corpus, fold, *predicted(corpus.images, turns, predictor, SIDE_PX))


def true_classes(sample: Sample) -> Any:
    """The name among `CLASSES` of each of a sample's dots, or "" where it has none."""
    codes = labels.dot_codes(sample)
    names = np.take(CLASSES, _OF_TEACHER_CLASS[np.argmax(labels.LIKELIHOODS, 1)[codes]])
    return np.where(np.take(labels.WEIGHTS, codes) > 0, names, "")


def class_counts(sample: Sample, found: Any, name: str) -> tuple[int, int, int]:
    """Of one class: the cells that are right, then found plus labelled, over all and over pairs.

    `found` has the pipeline's objects. One that pairs with a dot of no class counts neither way.
    """
    true, ours = true_classes(sample), found["class"].to_numpy()
    first, second = paired(found[["x", "y"]].to_numpy(), sample.dots + 0.5, MATCH_UM / sample.mpp)
    is_ours, is_true, is_known = ours[first] == name, true[second] == name, true[second] != ""
    over_all = (ours == name).sum() - (is_ours & ~is_known).sum() + (true == name).sum()
    return (
        int((is_ours & is_true).sum()),
        int(over_all),
        int((is_ours & is_known).sum() + is_true.sum()),
    )


def class_figures(samples: Sequence[Sample], found: Sequence[Any]) -> Iterator[str]:
    for name in CLASSES[:3]:
        rows = [
            (s.patient, *class_counts(s, own, name)) for s, own in zip(samples, found, strict=True)
        ]
        over_all = with_interval([(patient, 2 * right, both) for patient, right, both, _ in rows])
        over_pairs = with_interval([(patient, 2 * right, both) for patient, right, _, both in rows])
        yield f"{name} F1 {over_all}; among cells that were found, {over_pairs}"
