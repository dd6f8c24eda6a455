"""Training crops of iron-stained cytospins. Nothing here changes how blue a cell is by much."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from slidemeter.evaluation.marked import Floats, MarkedImage
from slidemeter.slides import Pixels
from slidemeter.training.augment import compressed, posed
from slidemeter.training.points import SIGMA_UM, moved, point_targets

MPP, SIDE_PX = 1.0, 128
DECOY_VARIANTS, DECOYS_PER_MM2, FRAME_UM = 4, 250, (18, 40)
MOST_PASTED, PASTED_APART_UM = 9, 19
_GLASS = (243, 243, 243)


class Cutout(NamedTuple):
    """One cell, as the share of light that it lets through, fading to 1 at its box."""

    transmittance: NDArray[np.float32]
    mpp: float
    grade: float


def cutout(rgb: Pixels, glass: Floats, mpp: float, grade: float) -> Cutout:
    y, x = np.meshgrid(*(np.linspace(-1, 1, size) for size in rgb.shape[:2]), indexing="ij")
    kept = np.clip((1 - np.hypot(x, y)) / 0.15, 0, 1)[..., None]
    return Cutout((1 + kept * (np.minimum(rgb / glass, 1.02) - 1)).astype(np.float32), mpp, grade)


class Cytospins:
    """The fields' drawn frames were painted over, so decoy frames are painted elsewhere too."""

    def __init__(self, fields: Sequence[MarkedImage], extra: Sequence[Cutout] = ()) -> None:
        random = np.random.default_rng(0)
        self._fields = fields
        self._variants = [
            [_with_decoys(field, random) for _ in range(DECOY_VARIANTS)] for field in fields
        ]
        self._cutouts = [*extra, *(each for field in fields for each in _lone_cells(field))]
        grades = np.array([each.grade for each in self._cutouts], int)
        rarity = np.bincount(grades)[grades] ** -0.5
        self._chances = rarity / rarity.sum()

    def crop(self, random: np.random.Generator) -> tuple[Pixels, NDArray[np.float32]]:
        index = int(random.integers(len(self._fields)))
        field, rgb = self._fields[index], self._variants[index][random.integers(DECOY_VARIANTS)]
        pose = posed(
            field.mpp, random.uniform(0.12, 0.88, 2) * rgb.shape[1::-1], SIDE_PX, MPP, random
        )
        light = _warped(rgb, pose, _GLASS).astype(np.float32)
        points, grades = moved(field.points - 0.5, pose), field.values
        for chosen in random.choice(
            len(self._cutouts), random.integers(MOST_PASTED), p=self._chances
        ):
            cell, place = self._cutouts[chosen], random.uniform(2, SIDE_PX - 2, 2)
            if np.hypot(*(points - place).T).min(initial=np.inf) > PASTED_APART_UM / MPP:
                centre = (np.array(cell.transmittance.shape[1::-1]) - 1) / 2
                placing = posed(cell.mpp, centre, SIDE_PX, MPP, random)
                placing[:, 2] += place - (SIDE_PX - 1) / 2
                light *= _warped(cell.transmittance, placing, (1, 1, 1))
                points, grades = np.vstack([points, place]), np.append(grades, cell.grade)
        ignored = moved(field.ignored - 0.5, pose)
        return _varied(light, random), point_targets(
            points, grades, SIDE_PX, SIGMA_UM[1] / MPP, ignored
        )


def _warped(
    image: NDArray[np.generic], pose: Floats, beyond: tuple[int, ...]
) -> NDArray[np.float32]:
    return np.asarray(cv2.warpAffine(image, pose, (SIDE_PX, SIDE_PX), borderValue=beyond))  # type: ignore[arg-type]


def _varied(light: NDArray[np.float32], random: np.random.Generator) -> Pixels:
    lamp = random.uniform(0.95, 1.04) * random.uniform(0.993, 1.007, 3)
    light = np.asarray(243 * (light / 243) ** random.uniform(0.92, 1.08) * lamp, np.float32)
    # The warp has blurred it, so sharpening is the more common.
    amount = random.uniform(-0.6, 1.2)
    light += amount * (light - cv2.GaussianBlur(light, (0, 0), 0.9))
    light += random.standard_normal(light.shape, np.float32) * random.uniform(0, 2)
    rgb = np.clip(light + 0.5, 0, 255).astype(np.uint8)
    return compressed(rgb, 70, random) if random.random() < 0.3 else rgb


def _with_decoys(field: MarkedImage, random: np.random.Generator) -> Pixels:
    """Half are centred on something stained, as the true frames are."""
    rgb = field.read_rgb()
    painted = np.zeros(rgb.shape[:2], np.uint8)
    stained = np.argwhere(rgb.min(axis=2) <= np.percentile(rgb.min(axis=2), 3))[:, ::-1]
    for _ in range(round(DECOYS_PER_MM2 * painted.size * field.mpp**2 / 1e6)):
        anywhere = random.uniform(0, rgb.shape[1::-1])
        centre = random.choice(stained) if random.random() < 0.5 else anywhere
        half = random.uniform(*FRAME_UM) / field.mpp / 2
        corners = [(centre + sign * half).astype(int).tolist() for sign in (-1, 1)]
        cv2.rectangle(painted, corners[0], corners[1], 255, int(random.integers(1, 3)))
    return np.asarray(cv2.inpaint(rgb, painted, 2, cv2.INPAINT_TELEA))


def _lone_cells(field: MarkedImage) -> list[Cutout]:
    """Those that are whole, and share their box with no other macrophage."""
    assert field.box_px is not None
    rgb, cells = field.read_rgb(), []
    glass, marks = np.percentile(rgb, 75, axis=(0, 1)), np.vstack([field.points, field.ignored])
    for centre, size, grade in zip(field.points, field.box_px, field.values, strict=True):
        (left, top), (right, bottom) = np.round([centre - size / 2, centre + size / 2]).astype(int)
        is_whole = min(left, top) > 1 and right < rgb.shape[1] - 1 and bottom < rgb.shape[0] - 1
        if is_whole and (np.hypot(*(marks - centre).T) < 0.75 * size.max()).sum() == 1:
            cells.append(cutout(rgb[top:bottom, left:right], glass, field.mpp, grade))
    return cells
