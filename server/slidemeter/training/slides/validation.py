"""Cross-validation by patient, of attention and of what it must do better than."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from slidemeter.learning.slide_labels import LabelledSlides, folds_of
from slidemeter.study.statistics.roc import auc
from slidemeter.training.slides.fitting import Bags, fitted, probabilities
from slidemeter.training.slides.network import Pooling

ATTENTION = "attention"
SHUFFLED = "shuffled"
TITLES = {
    ATTENTION: "Attention",
    "mean": "Mean pooling",
    "max": "Max pooling",
    SHUFFLED: "Attention, labels shuffled",
}
_POOLINGS: dict[str, Pooling] = {
    ATTENTION: "attention",
    "mean": "mean",
    "max": "max",
    SHUFFLED: "attention",
}


@dataclass(frozen=True)
class Validation:
    """Each slide's fold and, by method, its held-out probability and the AUC of those."""

    folds: NDArray[np.intp]
    probabilities: dict[str, NDArray[np.float64]]
    aucs: dict[str, dict[str, float]]


def cross_validated(
    slides: LabelledSlides, bags: Bags, count: int, seed: int, on_fit: Callable[[], object]
) -> Validation:
    patients, held_out, aucs = slides.patients, {}, {}
    for method, pooling in _POOLINGS.items():
        labels = slides.is_positive
        if method == SHUFFLED:
            labels = np.random.default_rng(seed).permutation(labels)
        folds, found = folds_of(labels, patients, count, seed), np.zeros(len(labels))
        for fold in np.unique(folds):
            network = fitted(pooling, bags, labels, np.flatnonzero(folds != fold), seed)
            found[folds == fold] = probabilities(network, bags, np.flatnonzero(folds == fold))
            on_fit()
        held_out[method], aucs[method] = found, auc(found, labels, patients)
    return Validation(folds_of(slides.is_positive, patients, count, seed), held_out, aucs)
