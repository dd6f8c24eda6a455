"""Attention pooling (Ilse et al., 2018): from each tile's two logits to a slide's probability."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

# In a map of bytes, the steps to one unit of the attention's logit.
_LEVELS_PER_LOGIT = 16


def relative_attention(logits: NDArray[Any]) -> Floats:
    """Each tile's weight, where 1 is what it would have if all were alike."""
    weights = np.exp(logits.astype(float) - logits.max(initial=-np.inf))
    return np.asarray(weights * len(weights) / weights.sum())


def probability_of(attention_logits: NDArray[Any], evidence: NDArray[Any]) -> float:
    """The tiles' evidence is in log odds, and is averaged by their attention."""
    return float(from_log_odds(np.mean(relative_attention(attention_logits) * evidence)))


def from_log_odds(log_odds: Any) -> Floats:
    return np.asarray(np.exp(-np.logaddexp(0, -log_odds)))


def as_levels(logits: NDArray[Any]) -> NDArray[np.uint8]:
    """Attention as a map stores it: 255 is the highest in the image."""
    below = _LEVELS_PER_LOGIT * (logits.max(initial=-np.inf) - logits)
    return np.asarray(np.rint(255 - below).clip(0, 255), np.uint8)


def from_levels(levels: NDArray[np.uint8]) -> Floats:
    return relative_attention(levels / _LEVELS_PER_LOGIT)
