"""Figures for the cards, with 95% intervals from resampling patients."""

from collections.abc import Sequence

import numpy as np

RESAMPLES = 2000


def with_interval(counts: Sequence[tuple[str, float, float]]) -> str:
    """The pooled ratio of rows of patient, numerator and denominator."""
    patients, parts, wholes = zip(*counts, strict=True)
    places = np.unique(patients, return_inverse=True)[1]
    part, whole = np.bincount(places, parts), np.bincount(places, wholes)
    picks = np.random.default_rng(0).integers(len(part), size=(RESAMPLES, len(part)))
    low, high = np.quantile(part[picks].sum(1) / whole[picks].sum(1).clip(1e-9), [0.025, 0.975])
    return f"{part.sum() / max(whole.sum(), 1e-9):.3f} ({low:.2f}–{high:.2f}), {len(part)} patients"
