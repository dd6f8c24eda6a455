"""Clean tissue that is as dark as a fold: thick sections, strong haematoxylin, lymphoid aggregates.

Crops are at 1 µm/px, and are worked on as optical densities.
"""

from functools import cache

import cv2
import numpy as np
from numpy.typing import NDArray

from slidemeter.slides import Pixels

Floats = NDArray[np.float32]
Random = np.random.Generator

AGGREGATE_SHARE = 0.17
STRONG_NUCLEI_SHARE = 0.15
THICK_SHARE = 0.2
SHEETS = 24
SHEET_PX = 256
_HAEMATOXYLIN = np.array([0.65, 0.7, 0.29], np.float32)
_EOSIN = np.array([0.07, 0.99, 0.11], np.float32)


def perhaps_darkened(rgb: Pixels, random: Random) -> Pixels:
    density = -np.log((rgb + np.float32(2)) / 257)
    if random.random() < AGGREGATE_SHARE:
        density = _with_aggregate(density, random)
    if random.random() < STRONG_NUCLEI_SHARE:
        excess = np.maximum(density[..., :1] - np.percentile(density[::4, ::4, 0], 25), 0)
        density += excess * _HAEMATOXYLIN * float(random.uniform(0.4, 2))
    if random.random() < THICK_SHARE:
        density = _thicker(density, random)
    return np.asarray(np.clip(257 * np.exp(-density) - 2, 0, 255), np.uint8)


def _thicker(density: Floats, random: Random) -> Floats:
    """Stain fills every gap, evenly over the whole crop. The darkest tissue is left as it is."""
    dye = _HAEMATOXYLIN * float(random.uniform(0.1, 1)) + _EOSIN * float(random.uniform(0.25, 1))
    kept = float(random.uniform(0.6, 1.1))
    green = float(density[::4, ::4, 1].mean())
    # Any more than the tissue's own density would look like ink.
    room = float(np.clip(random.uniform(1.1, 2.1) - kept * green, 0, 1.1 * green))
    return np.asarray(density * kept + dye * (room / dye[1]), np.float32) if room else density


def _with_aggregate(density: Floats, random: Random) -> Floats:
    """Packed lymphocytes in place of part of the tissue. Its edge is ragged, cell by cell."""
    side = len(density)
    shade, cells = _sheet(int(random.integers(SHEETS)))
    top, left = random.integers(SHEET_PX - side, size=2)
    window = np.s_[top : top + side, left : left + side]
    shade, cells = shade[window], cells[window]
    coarse = random.standard_normal((int(random.integers(2, 6)),) * 2, np.float32)
    field = cv2.resize(coarse, (side, side), interpolation=cv2.INTER_CUBIC) + random.uniform(
        -0.5, 1
    )
    is_kept = field + random.normal(0, random.uniform(0.05, 0.4), cells.max() + 1)[cells] > 0
    cover = cv2.GaussianBlur(is_kept.astype(np.float32), (0, 0), 0.6)[..., None]
    usual = density[::4, ::4].mean((0, 1))
    between = usual * float(random.uniform(0.5, 1.5))
    dye = _HAEMATOXYLIN * random.uniform(0.8, 1.2, 3).astype(np.float32)
    packed = between + shade[..., None] * dye * float(random.uniform(0.9, 2.6))
    return np.asarray(density + cover * (packed - density), np.float32)


@cache
def _sheet(seed: int) -> tuple[Floats, NDArray[np.int32]]:
    """Round nuclei side by side: their darkness, and the cell that each pixel belongs to."""
    random, zoom = np.random.default_rng(seed), 4
    spacing_px, side = zoom * random.uniform(5.2, 8), zoom * SHEET_PX
    shade, elsewhere = np.zeros((side, side), np.float32), np.ones((side, side), np.uint8)
    places = np.empty((0, 2))
    for place in random.uniform(0, side - 1, (round(5 * (side / spacing_px) ** 2), 2)):
        if np.square(places - place).sum(1).min(initial=np.inf) > (0.75 * spacing_px) ** 2:
            places = np.vstack([places, place])
            axes = np.minimum(zoom * random.uniform(2.1, 3.3, 2), 0.55 * spacing_px).astype(int)
            darkness = float(random.uniform(0.65, 1.15))
            cv2.ellipse(
                shade,
                place.astype(int).tolist(),
                axes.tolist(),
                random.uniform(0, 180),
                0,
                360,
                darkness,
                -1,
            )
            elsewhere[int(place[1]), int(place[0])] = 0
    cells = cv2.distanceTransformWithLabels(elsewhere, cv2.DIST_L2, 3)[1][::zoom, ::zoom]
    small = cv2.resize(shade, (SHEET_PX, SHEET_PX), interpolation=cv2.INTER_AREA)
    grain = 1 + 0.1 * random.standard_normal(small.shape, np.float32)
    soft = cv2.GaussianBlur(small * grain, (0, 0), random.uniform(0.3, 0.7))
    return np.asarray(soft), np.asarray(cells)
