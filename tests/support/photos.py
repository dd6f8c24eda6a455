"""What a microscope's camera does to a clean image."""

import numpy as np

GLASS = 243
LIGHTS = {
    "filament": (1, 0.85, 0.58),
    "cream": (0.99, 0.95, 0.87),
    "blue": (0.84, 0.92, 1),
    "green": (0.9, 1, 0.88),
    "dim": (0.7, 0.7, 0.7),
    "dim and warm": (0.68, 0.6, 0.48),
}


def tinted(rgb, light):
    return np.clip(rgb * np.array(light) + 0.5, 0, 255).astype(np.uint8)


def framed(rgb, level, margins):
    """`margins` is one width, or ((top, bottom), (left, right))."""
    return np.pad(rgb, [*np.broadcast_to(margins, (2, 2)), (0, 0)], constant_values=level)


def through_eyepiece(rgb, surround, edge_px=4):
    """The largest disc of a square image, in a surround with a sensor's noise."""
    radius, rgb = len(rgb) / 2, framed(rgb, 0, 60)
    y, x = np.ogrid[: len(rgb), : len(rgb)]
    inward = radius - np.hypot(y - len(rgb) / 2, x - len(rgb) / 2)
    lit = np.clip(inward / edge_px, 0, 1)[..., None]
    noise = np.random.default_rng(0).normal(0, 1.5, rgb.shape)
    return tinted(rgb * lit + (np.array(surround) + noise) * (1 - lit), 1)
