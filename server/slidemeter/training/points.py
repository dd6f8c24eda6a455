"""Targets and losses for a network that marks cells' centres."""

import numpy as np
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

MAP_PX = 4
# The width of a centre's bell, for classed and for graded cells.
SIGMA_UM = 2.0, 5.0
Floats = NDArray[np.float64]


def point_targets(
    points: Floats, values: Floats, side_px: int, sigma_px: float, ignored: Floats | None = None
) -> NDArray[np.float32]:
    """Per map cell: the heat and its weight, and the nearest point's value and its weight.

    `points` are (x, y) pixel indices. Near an `ignored` one, only true centres count.
    """
    centres = np.arange(side_px // MAP_PX) * MAP_PX + (MAP_PX - 1) / 2

    def bells(at: Floats, sigma: float) -> Floats:
        x, y = (np.exp(-0.5 * ((centres - axis[:, None]) / sigma) ** 2) for axis in at.T)
        return np.concatenate(
            [np.zeros((1, len(centres), len(centres))), y[..., None] * x[:, None]]
        )

    near = ((points > -3 * sigma_px) & (points < side_px + 3 * sigma_px)).all(axis=1)
    each = bells(points[near], sigma_px)
    heat, value = each.max(axis=0), np.append(0, values[near])[each.argmax(axis=0)]
    weight = np.ones_like(heat)
    if ignored is not None:
        weight[(bells(ignored, 3 * sigma_px).max(axis=0) > 0.5) & (heat < 0.3)] = 0
    return np.dstack([heat, weight, value, heat * (heat > 0.2)]).astype(np.float32)


def heat_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Cross-entropy that all but ignores what is already right, which is most of the background."""
    heat, weight = targets[:, 0], targets[:, 1]
    entropy = functional.binary_cross_entropy_with_logits(logits[:, 0], heat, reduction="none")
    return (weight * entropy * (logits[:, 0].sigmoid() - heat) ** 2).sum() / (heat.sum() / 6 + 1)


def at_centres(losses: Tensor, targets: Tensor) -> Tensor:
    return (losses * targets[:, 3]).sum() / (targets[:, 3].sum() + 1)


def classed_loss(maps: Tensor, targets: Tensor) -> Tensor:
    """Labels say whether a cell is of the model's first class. The other classes count as one."""
    odds = maps[:, 1] - maps[:, 2:].logsumexp(1) if maps.shape[1] > 2 else maps[:, 1]
    wrong = functional.binary_cross_entropy_with_logits(odds, targets[:, 2], reduction="none")
    return heat_loss(maps, targets) + at_centres(wrong, targets)


def graded_loss(maps: Tensor, targets: Tensor) -> Tensor:
    # The scale's ends are open: bluer than grade 4 is still 4.
    grade, true = maps[:, 1], targets[:, 2]
    is_beyond = ((true == 0) & (grade < 0)) | ((true == 4) & (grade > 4))
    errors = functional.smooth_l1_loss(grade, true, reduction="none", beta=0.5)
    return heat_loss(maps, targets) + at_centres(errors * ~is_beyond, targets)


def moved(points: Floats, pose: Floats) -> Floats:
    return np.asarray(points @ pose[:, :2].T + pose[:, 2])
