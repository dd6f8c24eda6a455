"""Random crops that vary as labs do: in pose, size, stain, focus and compression."""

import cv2
import numpy as np
from numpy.typing import NDArray

from slidemeter.preparation.stain import H_AND_E_DENSITIES as _STAINS

_UNMIX = np.linalg.inv(_STAINS)
_DENSITY = -np.log((np.arange(256, dtype=np.float32) + 4) / 259)

Pixels = NDArray[np.uint8]


def restain(rgb: Pixels, random: np.random.Generator) -> Pixels:
    strength = np.exp(random.uniform([-0.4, -0.6, -0.5], [0.4, 0.6, 0.5]))
    strength *= np.exp(random.uniform(-0.3, 0.45))
    stains = _STAINS + random.normal(0, 0.07, (3, 3))
    density = cv2.transform(
        cv2.LUT(rgb, _DENSITY ** np.float32(np.exp(random.uniform(-0.25, 0.25)))),
        (_UNMIX @ np.diag(strength) @ stains).T,
    )
    lamp = (259 * random.uniform(0.88, 1.05) * random.uniform(0.96, 1.04, 3)).astype(np.float32)
    return np.asarray(np.clip(np.exp(-density) * lamp - 4, 0, 255), np.uint8)


def degrade(rgb: Pixels, random: np.random.Generator) -> Pixels:
    focus = random.random()
    if focus < 0.3:
        rgb = np.asarray(cv2.GaussianBlur(rgb, (0, 0), random.uniform(0.3, 1.1)))
    elif focus < 0.65:
        amount = random.uniform(0.2, 1.5)
        blurred = cv2.GaussianBlur(rgb, (0, 0), 1.0)
        rgb = np.asarray(cv2.addWeighted(rgb, 1 + amount, blurred, -amount, 0))
    if random.random() < 0.25:
        noise = random.standard_normal(rgb.shape, np.float32) * random.uniform(1, 7)
        rgb = np.clip(rgb + noise, 0, 255).astype(np.uint8)
    return compressed(rgb, 45, random) if random.random() < 0.5 else rgb


def posed(
    mpp: float,
    centre: NDArray[np.float64],
    side_px: int,
    crop_mpp: float,
    random: np.random.Generator | None,
    log_zooms: tuple[float, float] = (-0.15, 0.15),
) -> NDArray[np.float64]:
    """The affine map to a square around `centre`: with `random`, turned, mirrored and zoomed."""
    if random is None:
        return np.column_stack(
            [np.eye(2) * mpp / crop_mpp, (side_px - 1) / 2 - centre * mpp / crop_mpp]
        )
    angle = (
        random.uniform(0, 2 * np.pi) if random.random() < 0.7 else random.integers(4) * np.pi / 2
    )
    rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    zoom = np.exp(random.uniform(*log_zooms) + random.uniform(-0.05, 0.05, 2))
    linear = np.diag(mpp / crop_mpp * zoom * [random.choice([-1, 1]), 1]) @ rotation
    return np.column_stack([linear, (side_px - 1) / 2 - linear @ centre])


def blurred_for(rgb: Pixels, mpp: float, crop_mpp: float) -> Pixels:
    """As averaging down would blur it, since a warp only interpolates."""
    if crop_mpp < 1.05 * mpp:
        return rgb
    return np.asarray(cv2.GaussianBlur(rgb, (0, 0), 0.3 * crop_mpp / mpp))


def compressed(rgb: Pixels, least_quality: int, random: np.random.Generator) -> Pixels:
    quality = [cv2.IMWRITE_JPEG_QUALITY, int(random.integers(least_quality, 96))]
    _, encoded = cv2.imencode(".jpg", rgb[..., ::-1], quality)
    return np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR_RGB))
