"""Ink, folds, blur and the edges of bubbles and coverslips, laid over clean tissue at 1 µm/px."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from recipes.artefacts.dark_tissue import perhaps_darkened
from slidemeter.slides import Pixels
from slidemeter.training.augment import compressed, restain

CLASSES = ("clean", "ink", "fold", "blur", "edge", "on_glass")
CLEAN, INK, FOLD, BLUR, EDGE, ON_GLASS = range(len(CLASSES))
UNSURE = 255
SIDE_PX = 160
# The mean green down to which clean tissue is stained more strongly.
DARKEST_CLEAN = 55
# Green, blue, black, red and orange felt pens, as they look on glass.
_PENS = (
    (30, 150, 120),
    (20, 110, 50),
    (25, 60, 190),
    (30, 120, 210),
    (35, 30, 35),
    (210, 25, 25),
    (225, 70, 40),
)
_Y, _X = np.indices((SIDE_PX, SIDE_PX), np.float32) - SIDE_PX / 2
Floats = NDArray[np.float32]
Random = np.random.Generator


def flawed_crop(
    images: Sequence[Pixels], is_section: bool, random: Random
) -> tuple[Pixels, Pixels]:
    """From images of one kind: pixels, and each one's class. A cytospin does not fold."""
    rgb, is_tissue = _clean(images, is_section, random)
    classes = np.full(is_tissue.shape, CLEAN, np.uint8)
    kind = random.choice(5, p=[0.3, 0.2, 0.24, 0.19, 0.07])
    depth_px = _depth_in_shape(random)
    if kind == INK:
        cover = np.clip(0.5 + depth_px / random.uniform(2, 60), 0, 1)
        rgb = _inked(rgb, cover * random.uniform(0.45, 1), random)
        classes[cover > 0.1] = UNSURE
        classes[cover > 0.5] = np.where(is_tissue, INK, ON_GLASS)[cover > 0.5]
    elif kind == FOLD and is_section:
        cover = np.clip(0.5 + depth_px / random.uniform(1, 8), 0, 1) * is_tissue
        rgb = _folded(rgb, cover, random)
        classes[cover > 0.5] = FOLD
    elif kind == BLUR:
        cover = np.clip(0.5 + depth_px / random.uniform(1, 40), 0, 1)
        has_detail = cv2.blur(np.abs(cv2.Laplacian(rgb[..., 1], -1, ksize=5)), (33, 33)) > 50
        soft = cv2.GaussianBlur(rgb, (0, 0), np.exp(random.uniform(0.0, 1.7)))
        rgb = rgb + (soft - rgb) * cover[..., None]
        classes[cover > 0.3] = UNSURE
        classes[(cover > 0.9) & is_tissue & has_detail] = BLUR
        classes[~is_tissue] = CLEAN
    elif kind == EDGE:
        rgb, is_line = _lined(rgb, random)
        classes[is_line] = np.where(is_tissue, EDGE, ON_GLASS)[is_line]
    rgb = rgb + random.standard_normal((SIDE_PX, SIDE_PX, 1), np.float32) * random.uniform(0, 1.5)
    pixels = np.clip(rgb, 0, 255).astype(np.uint8)
    return compressed(pixels, 60, random) if random.random() < 0.5 else pixels, classes


def _clean(
    images: Sequence[Pixels], is_section: bool, random: Random
) -> tuple[Floats, NDArray[np.bool_]]:
    """Two tissues may meet, and glass may show, so that no mere step in density reads as a flaw."""

    def tissue() -> Pixels:
        strength = random.uniform(1, 1.8) if is_section and random.random() < 0.35 else 1
        rgb = _crop(images, random)
        strength = max(
            min(strength, np.log(DARKEST_CLEAN / 255) / np.log(cv2.mean(rgb)[1] / 256)), 1
        )
        return np.asarray(cv2.LUT(rgb, (255 * (np.arange(256) / 255) ** strength).astype(np.uint8)))

    rgb, is_tissue = tissue(), np.ones((SIDE_PX, SIDE_PX), bool)
    if random.random() < 0.4:
        cv2.copyTo(tissue(), (_depth_in_shape(random) > 0).view(np.uint8), rgb)
    if is_section and random.random() < 0.7:
        rgb = np.asarray(
            cv2.addWeighted(
                rgb, share := random.uniform(0, 0.5), restain(rgb, random), 1 - share, 0
            )
        )
    if is_section:
        rgb = perhaps_darkened(rgb, random)
    shaded = rgb.astype(np.float32) * random.uniform(0.96, 1.03, 3).astype(np.float32)
    if random.random() < 0.3:
        is_tissue = _depth_in_shape(random) < 0
        shaded[~is_tissue] = random.uniform(215, 255) - random.uniform(0, 6, 3)
    if (sharpness := random.uniform(-0.5, 0.7)) > 0.3:
        shaded = np.asarray(cv2.GaussianBlur(shaded, (0, 0), sharpness))
    return shaded, is_tissue


def _crop(images: Sequence[Pixels], random: Random) -> Pixels:
    rgb = images[int(random.integers(len(images)))]
    if random.random() < 0.3:
        zoom = np.exp(random.uniform(-0.3, 0.15))
        top, left = (int(random.integers(max(n - 240, 0) + 1)) for n in rgb.shape[:2])
        rgb = np.asarray(
            cv2.resize(
                rgb[top : top + 240, left : left + 240],
                None,
                fx=zoom,
                fy=zoom,
                interpolation=cv2.INTER_CUBIC,
            )
        )
    top, left = (int(random.integers(max(n - SIDE_PX, 0) + 1)) for n in rgb.shape[:2])
    part = rgb[top : top + SIDE_PX, left : left + SIDE_PX]
    lacking = (SIDE_PX - n for n in part.shape[:2])
    whole = cv2.copyMakeBorder(part, 0, next(lacking), 0, next(lacking), cv2.BORDER_REFLECT)
    return np.ascontiguousarray(np.rot90(whole[:: random.choice([-1, 1])], int(random.integers(4))))


def _across_curve(random: Random) -> Floats:
    """Each pixel's signed distance from a gently bent line."""
    angle = random.uniform(0, 2 * np.pi)
    cos, sin = float(np.cos(angle)), float(np.sin(angle))
    along, across = _X * cos + _Y * sin, _Y * cos - _X * sin
    return np.asarray(
        across + along**2 * float(random.normal(0, 0.002)) + float(random.uniform(-55, 55))
    )


def _depth_in_shape(random: Random) -> Floats:
    """How far each pixel lies inside a band, one side of a curve, or a shape that covers all."""
    across, chance = _across_curve(random), random.random()
    if chance < 0.4:
        return np.asarray(float(random.uniform(12, 60)) - np.abs(across))
    return across if chance < 0.8 else across + 500


def _inked(rgb: Floats, cover: Floats, random: Random) -> Floats:
    """Ink mostly filters the light, and some lies on top as paint does."""
    pen = np.clip(
        np.array(_PENS[random.integers(len(_PENS))]) + random.normal(0, 14, 3), 4, 245
    ).astype(np.float32)
    cover = cover[..., None].astype(np.float32)
    if random.random() < 0.7:
        return np.asarray(rgb * np.exp(np.log(pen / 245) * cover))
    return np.asarray(rgb + (pen - rgb) * cover)


def _folded(rgb: Floats, cover: Floats, random: Random) -> Floats:
    """The densities of further layers add to the tissue's own."""
    density = -np.log(np.minimum(rgb + 2, 245) / 245)
    shift = random.integers(5, SIDE_PX, 2) * (is_shifted := random.random() < 0.8)
    layers = np.roll(density, shift, (0, 1))
    if random.random() < 0.6:
        layers = cv2.GaussianBlur(layers, (0, 0), random.uniform(0.5, 2.5))
    return np.asarray(
        rgb * np.exp(layers * (cover[..., None] * -random.uniform(1 if is_shifted else 1.5, 2.5))),
        np.float32,
    )


def _lined(rgb: Floats, random: Random) -> tuple[Floats, NDArray[np.bool_]]:
    """A dark grey line, with shade on one side of it."""
    across, half_px = _across_curve(random), float(np.exp(random.uniform(0, 2.7)))
    light = 1 - float(random.uniform(0.5, 0.95)) * np.exp(-((across / half_px) ** 2))
    light *= 1 - float(random.uniform(0, 0.15)) * (across > 0)
    return np.asarray(rgb * light[..., None]), np.abs(across) < half_px + 10
