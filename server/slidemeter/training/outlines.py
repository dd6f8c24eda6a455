"""Outlined nuclei as a network learns from them: targets, crops and the loss."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from slidemeter.evaluation.nuclei import LARGE_UM2
from slidemeter.slides import Pixels
from slidemeter.training.augment import degrade, restain

# A core is a nucleus less a rim: this share of its half-width, within these bounds in pixels.
RIM_SHARE = 0.35
RIM_BOUNDS_PX = 2.0, 6.0
CONTACT_WINDOW_PX = 9
CONTACT_WEIGHT = 1.5
LARGE_WEIGHT = 0.5
# The weight of keeping a nucleus's class and embedding as they were.
KEEPING_WEIGHT = 0.05
CELL_PX = 4
Floats = NDArray[np.float32]


@dataclass(frozen=True)
class Outlines:
    """`maps` is (rows, columns, 4), where 255 is 1: foreground, core, contact, and known."""

    rgb: Pixels
    labels: NDArray[np.int32]
    maps: Pixels
    mpp: float

    @cached_property
    def areas_px(self) -> NDArray[np.int64]:
        return np.bincount(self.labels.ravel())

    @cached_property
    def centres(self) -> NDArray[np.float64]:
        """(x, y) by label."""
        sums = [np.bincount(self.labels.ravel(), a.ravel()) for a in np.indices(self.labels.shape)]
        return np.column_stack(sums[::-1]) / np.maximum(self.areas_px, 1)[:, None]

    @cached_property
    def large(self) -> NDArray[np.intp]:
        return np.flatnonzero(self.areas_px[1:] * self.mpp**2 > LARGE_UM2) + 1


def outlined(
    rgb: Pixels, labels: NDArray[np.integer], mpp: float, known: NDArray[np.bool_] | None = None
) -> Outlines:
    core = np.zeros(labels.shape, bool)
    for label, box in enumerate(ndimage.find_objects(labels), start=1):
        if box is None:
            continue
        around = tuple(slice(max(side.start - 1, 0), side.stop + 1) for side in box)
        depth = ndimage.distance_transform_edt(labels[around] == label)
        rim = np.clip(RIM_SHARE * depth.max(), *RIM_BOUNDS_PX)
        core[around] |= depth > min(rim, 0.7 * depth.max())
    foreground = labels > 0
    highest = ndimage.maximum_filter(labels, CONTACT_WINDOW_PX)
    lowest = ndimage.minimum_filter(
        np.where(foreground, labels, labels.max() + 1), CONTACT_WINDOW_PX
    )
    everywhere = np.ones_like(core)
    maps = np.dstack([foreground, core, highest > lowest, everywhere if known is None else known])
    return Outlines(rgb, labels.astype(np.int32), maps.astype(np.uint8) * np.uint8(255), mpp)


def crop(
    example: Outlines,
    centre: NDArray[np.float64],
    side_px: int,
    mpp: float,
    random: np.random.Generator | None,
) -> tuple[Pixels, Floats]:
    """The targets are foreground, core, and their weight."""
    pose = _random_pose(example, centre, 2 * side_px, mpp / 2, random)

    def warped(source: NDArray[np.integer], method: int, border: int) -> NDArray[np.uint8]:
        flags, size = method | cv2.WARP_INVERSE_MAP, (2 * side_px, 2 * side_px)
        return np.asarray(cv2.warpAffine(source, pose, size, flags=flags, borderMode=border))

    def halved(fine: NDArray[np.uint8]) -> NDArray[np.uint8]:
        return np.asarray(cv2.resize(fine, (side_px, side_px), interpolation=cv2.INTER_AREA))

    rgb = halved(warped(example.rgb, cv2.INTER_LINEAR, cv2.BORDER_REFLECT))
    rgb = rgb if random is None else degrade(restain(rgb, random), random)
    maps = halved(warped(example.maps, cv2.INTER_LINEAR, cv2.BORDER_REFLECT)) / np.float32(255)
    labels = warped(example.labels, cv2.INTER_NEAREST, cv2.BORDER_CONSTANT)[::2, ::2]

    areas_um2 = example.areas_px * (mpp / 2) ** 2 / abs(np.linalg.det(pose[:, :2]))
    is_large = (areas_um2 > LARGE_UM2)[labels] & (labels > 0)
    weight = maps[..., 3] * (1 + CONTACT_WEIGHT * maps[..., 2] + LARGE_WEIGHT * is_large)
    targets = [maps[..., :2], weight]
    return rgb, np.dstack(targets).astype(np.float32)


def _random_pose(
    example: Outlines,
    centre: NDArray[np.float64],
    side_px: int,
    mpp: float,
    random: np.random.Generator | None,
) -> NDArray[np.float64]:
    """The affine map from crop to image. It enlarges more than it shrinks: big nuclei are rare."""
    angle, zoom, flip = 0.0, np.ones(2), 1
    if random is not None:
        angle = random.uniform(0, 2 * np.pi)
        zoom = np.exp(random.uniform(-0.25, 0.4) + random.uniform(-0.1, 0.1, 2))
        flip = random.choice([-1, 1])
    rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    linear = rotation @ np.diag(mpp / example.mpp / zoom * [flip, 1])
    size = np.array(example.labels.shape[::-1])
    margin = np.minimum(0.45 * side_px * mpp / example.mpp / zoom.mean(), size / 2)
    centre = np.clip(centre, margin, size - margin)
    return np.column_stack([linear, centre - linear @ [side_px / 2, side_px / 2]])


def outline_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Cross-entropy plus soft Dice. A packed plane is held near the base's, which follows it."""
    maps, weight = targets[:, :2], targets[:, 2:3]
    entropy = functional.binary_cross_entropy_with_logits(logits[:, :2], maps, weight=weight)
    known, pixels = weight.clamp(max=1), (0, 2, 3)
    predicted = logits[:, :2].sigmoid() * known
    dice = (2 * (predicted * maps).sum(pixels) + 1) / ((predicted + maps * known).sum(pixels) + 1)
    loss = entropy + 0.5 * (1 - dice.mean())
    if logits.shape[1] == 2:
        return loss
    side = logits.shape[-1] // CELL_PX
    drift = (
        (logits[:, 2] - logits[:, 3]).square().reshape(len(logits), -1, side, CELL_PX**2).mean(3)
    )
    in_nuclei = functional.avg_pool2d(maps[:, 0], CELL_PX)
    return loss + KEEPING_WEIGHT * (drift * in_nuclei).sum() / (in_nuclei.sum() + 1)
