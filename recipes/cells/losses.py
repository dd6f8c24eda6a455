"""Losses of the networks of nuclei. Targets may be soft."""

from torch import Tensor
from torch.nn import functional


def entropy(logits: Tensor, targets: Tensor) -> Tensor:
    return functional.binary_cross_entropy_with_logits(logits.float(), targets, reduction="none")


def weighted_mean(losses: Tensor, weights: Tensor) -> Tensor:
    """Over the pixels. Channels add up."""
    return (losses * weights).sum() / (weights.sum() + 10)


def outline_loss(logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """Cross-entropy plus a Dice term, for the foreground and the core."""
    shares, known, pixels = logits.float().sigmoid(), weights.clamp(max=1), (0, 2, 3)
    shared = (known * shares * targets).sum(pixels)
    dice = (2 * shared + 1) / ((known * (shares**2 + targets**2)).sum(pixels) + 1)
    return (entropy(logits, targets) * weights).mean() + 0.5 * (1 - dice.mean())
