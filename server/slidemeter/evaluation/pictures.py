"""What was found, drawn over what was labelled."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from slidemeter.evaluation.labelled import LabelledImage
from slidemeter.evaluation.matching import Matching
from slidemeter.slides import Pixels

SIDE_PX = 1000
RIGHT = 0, 224, 90
WRONG = 255, 32, 32
MISSED = 255, 224, 0


def outlines(
    image: LabelledImage, found: NDArray[Any], labels: NDArray[Any], matching: Matching
) -> Pixels:
    """A large image shows only the square with the most mistakes."""
    rgb = image.read_rgb()
    is_right = np.isin(found, matching.found_ids)
    is_missed = ~np.isin(labels, matching.labelled_ids)
    wrong, missed = _rims(found) & ~is_right, _rims(labels) & is_missed
    rgb[_rims(found)], rgb[missed], rgb[wrong] = RIGHT, MISSED, WRONG
    starts = ([*range(0, n - SIDE_PX, SIDE_PX), max(n - SIDE_PX, 0)] for n in image.shape)
    tops, lefts = starts
    squares = [np.s_[y : y + SIDE_PX, x : x + SIDE_PX] for y in tops for x in lefts]
    return rgb[max(squares, key=lambda square: wrong[square].sum() + missed[square].sum())]


def rings(image: LabelledImage, radius_um: float, *groups: NDArray[Any]) -> Pixels:
    """`groups` are the (x, y) of the right, the wrong and the missed."""
    picture, zoom = _fitted(image.read_rgb())
    draw = ImageDraw.Draw(picture)
    for points, colour in zip(groups, (RIGHT, WRONG, MISSED), strict=True):
        for point in (points * zoom).tolist():
            draw.circle(point, radius_um / image.mpp * zoom, outline=colour, width=2)
    return np.asarray(picture)


def disagreement(image: LabelledImage, is_wrong: NDArray[np.bool_]) -> Pixels:
    rgb = image.read_rgb()
    rgb[is_wrong] = rgb[is_wrong] // 2 + np.array(MISSED) // 2
    return np.asarray(_fitted(rgb)[0])


def _fitted(rgb: Pixels) -> tuple[Image.Image, float]:
    zoom = SIDE_PX / max(rgb.shape[:2])
    height, width = (max(round(side * zoom), 1) for side in rgb.shape[:2])
    return Image.fromarray(rgb).resize((width, height)), zoom


def _rims(labels: NDArray[Any]) -> NDArray[np.bool_]:
    """Two pixels wide, as a page shows the picture at half its size."""
    around = np.pad(labels, 2)
    beside = around[:-4, 2:-2], around[4:, 2:-2], around[2:-2, :-4], around[2:-2, 4:]
    return np.asarray((labels > 0) & np.any([labels != each for each in beside], axis=0))
