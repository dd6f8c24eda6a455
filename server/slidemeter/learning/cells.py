"""Fitting a cell classifier, by linear discriminant analysis, and cross-validating it."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from slidemeter.errors import UsageError
from slidemeter.learning.classifier import Accuracy, CellClassifier
from slidemeter.results.objects import TUMOUR, Columns, Objects

LEAST_LABELS = 5
FOLDS = 5
MOST_UNCORRECTED = 2000
# For a call, the 95% intervals of the tumour nuclei kept and of the others left out start above it.
LEAST_SURE_PERCENT = 70
# How far the covariance is drawn towards a sphere, since tens of nuclei cannot settle all of it.
SHRINKAGE = 0.1
# Sums of levels times multiples of this are exact, so a class does not depend on the batch.
_WEIGHT_STEP = 2.0**-20


class Examples(NamedTuple):
    """Some nuclei's embeddings, their classes, and a number for the image that each lies in."""

    embeddings: NDArray[np.uint8]
    classes: NDArray[Any]
    images: NDArray[Any]

    def where(self, wanted: Any) -> "Examples":
        return Examples(*(column[wanted] for column in self))

    @staticmethod
    def joined(parts: Sequence["Examples"]) -> "Examples":
        return Examples(*map(np.concatenate, zip(*parts, strict=True)))


def refit(objects: Objects, rows: NDArray[np.intp], classes: Sequence[str]) -> Columns:
    """Every object's `class` and `class_probability`, once a reviewer gave `rows` these `classes`.

    An object that was drawn by hand has an embedding of zeros. It teaches nothing, and keeps its
    class. Raises `UsageError` if there are no embeddings, or too few labels.
    """
    if not {"embedding", "class"} <= {*objects.names}:
        raise UsageError("this result has no embeddings; score the slide again")
    stored = objects.columns(("embedding", "class", "class_probability", "crop"))
    labelled, uncorrected = split(stored, rows, classes)
    columns = fit(labelled, uncorrected).classed(stored)
    is_drawn = ~stored["embedding"].any(axis=1)
    for name, column in columns.items():
        column[is_drawn] = stored[name][is_drawn]
    return columns


def split(
    stored: Columns, rows: NDArray[np.intp], classes: Sequence[str]
) -> tuple[Examples, Examples]:
    """These rows with the given classes, and an even sample of the others with the stored ones."""
    every = Examples(stored["embedding"], stored["class"], stored["crop"])
    labelled = every.where(rows)._replace(classes=np.array(classes, object))
    sample = np.arange(0, len(every.classes), len(every.classes) // MOST_UNCORRECTED + 1)
    others = every.where(np.setdiff1d(sample, rows))
    own, rest = (each.where(each.embeddings.any(axis=1)) for each in (labelled, others))
    return own, rest


def fit(labelled: Examples, uncorrected: Examples | None = None) -> CellClassifier:
    """Raises `UsageError` if the labels are too few. Every class is held equally likely.

    Corrections alone would teach the opposite of the network. So they come with `uncorrected`
    nuclei, which together weigh as much as they do, and a class is as likely as it is heavy.
    """
    counts = Counter(labelled.classes.tolist())
    found = ", ".join(f"{count} '{name}'" for name, count in counts.most_common()) or "none"
    if uncorrected is None and (len(counts) < 2 or min(counts.values()) < LEAST_LABELS):
        raise UsageError(
            f"teaching takes two or more classes, with {LEAST_LABELS} nuclei of each and better "
            f"30; there are {found}"
        )
    if uncorrected is not None and len(labelled.classes) < LEAST_LABELS:
        raise UsageError(f"a refit takes {LEAST_LABELS} corrected nuclei; there are {found}")
    if uncorrected is not None and len({*counts, *uncorrected.classes}) < 2:
        raise UsageError("a refit takes two classes, and all these nuclei have one")
    return _fitted(labelled, uncorrected)


def cross_validate(labelled: Examples, uncorrected: Examples | None = None) -> Accuracy:
    """Holds out whole images if each class is on several, as neighbouring nuclei are alike."""
    classes, names = labelled.classes, np.unique(labelled.classes).tolist()
    folds, held_out = np.unique(labelled.images, return_inverse=True)[1] % FOLDS, "images"
    if any(len(np.unique(folds[classes == name])) < 2 for name in names):
        folds[np.argsort(classes, kind="stable")] = np.arange(len(classes)) % FOLDS
        held_out = "nuclei"
    given = np.full(len(classes), "", object)
    for fold in np.unique(folds):
        test, taught = labelled.where(folds == fold), labelled.where(folds != fold)
        if len({*taught.classes, *(uncorrected.classes if uncorrected else ())}) > 1:
            classed = _fitted(taught, uncorrected).classed({"embedding": test.embeddings})
            given[folds == fold] = classed["class"]
    return Accuracy(
        held_out,
        {name: int((classes == name).sum()) for name in names},
        {name: int((given[classes == name] == name).sum()) for name in names},
        int((given[classes != TUMOUR] == TUMOUR).sum()),
    )


def doubt_about(classifier: CellClassifier) -> str | None:
    """Why it has not been shown to tell tumour nuclei from the others, if so."""
    if not (accuracy := classifier.accuracy):
        return "the cell classifier has not been cross-validated"
    tumour, kept = accuracy.labelled.get(TUMOUR, 0), accuracy.right.get(TUMOUR, 0)
    others = sum(accuracy.labelled.values()) - tumour
    shares = (kept, tumour), (left_out := others - accuracy.wrongly_tumour, others)
    if all(0 < n <= of and wilson_percent(n, of)[0] >= LEAST_SURE_PERCENT for n, of in shares):
        return None
    return (
        f"the cell classifier kept {kept:,} of {tumour:,} tumour nuclei and left out {left_out:,} "
        f"of {others:,} others when cross-validated, which does not show {LEAST_SURE_PERCENT}% "
        "for both"
    )


def wilson_percent(right: int, count: int) -> tuple[float, float]:
    """Wilson's 95% interval of a share."""
    z = 1.96
    middle = right + z**2 / 2
    half = z * (right * (count - right) / count + z**2 / 4) ** 0.5
    return 100 * (middle - half) / (count + z**2), 100 * (middle + half) / (count + z**2)


def _fitted(labelled: Examples, uncorrected: Examples | None) -> CellClassifier:
    parts = [part for part in (labelled, uncorrected) if part and len(part.classes)]
    levels, classes, _ = Examples.joined(parts)
    shares = np.concatenate([np.full(len(part.classes), 1 / len(part.classes)) for part in parts])
    names, codes = np.unique(classes, return_inverse=True)
    members = (codes == np.c_[: len(names)]) * shares
    totals = members.sum(axis=1)
    means = members @ levels / totals[:, None]
    deviations = levels - means[codes]
    covariance = (deviations.T * shares) @ deviations / shares.sum()
    # Levels are rounded, so they are never surer than this, even where the examples are all alike.
    sphere = np.eye(len(covariance)) * max(covariance.diagonal().mean(), 1.0)
    weights = np.linalg.solve((1 - SHRINKAGE) * covariance + SHRINKAGE * sphere, means.T).T
    weights = np.round(weights / _WEIGHT_STEP) * _WEIGHT_STEP
    offsets = -(weights * means).sum(axis=1) / 2 + (np.log(totals) if uncorrected else 0)
    return CellClassifier(
        classes=tuple(names.tolist()),
        weights=tuple(map(tuple, weights.tolist())),
        offsets=tuple(offsets.round(6).tolist()),
    )
