"""Where the tissue is. Doubt goes to tissue: glass costs time, but a lost cell moves a score."""

import math
from concurrent.futures import Executor
from typing import NamedTuple

import numpy as np
from PIL import Image

import slidemeter_kernels as kernels
from slidemeter.preparation.coarse_map import CoarseMap, Mask, dilated
from slidemeter.preparation.light import Light, find_light
from slidemeter.preparation.soundness import check_for_zeros, check_levels, watching_for_zeros
from slidemeter.preparation.surround import BLACK_BRIGHTEST, extremes
from slidemeter.slides import Box, Grid, Pixels, Scale, Slide

CELL_UM = 8.0
MAX_CELLS = 8_000_000
# Glass is bright and grey, and covers a fair part of the image.
GLASS_DARKEST = 170
GLASS_MOST_TINT = 20
GLASS_LEAST_SHARE = 0.01
# Otsu's threshold is held this far below the glass: alone, it parts dark tissue from pale.
THRESHOLD_BELOW_GLASS = (8, 20)
# An unpigmented macrophage is barely darker than glass, and losing one raises the score.
PALE_CELL_BELOW_GLASS = (3, 3)
CLOSING_UM = 16.0
LARGEST_HOLE_MM2 = 1.0
LARGEST_GAP_AT_EDGE_MM2 = 0.02
_READ_SIDE_PX = 2048


class Tissue(NamedTuple):
    """The map, the slide's colours in the same cells, and the `light`, which they are without."""

    map: CoarseMap
    overview: Pixels
    light: Light

    def fault(self) -> str | None:
        """Why the image cannot be a brightfield one, if it cannot."""
        cause = "the image is too dark for brightfield: fluorescence, or 12 bits stored as 16"
        return cause if self.light.is_dark else None

    def seen(self, slide: Slide, scale: Scale) -> Slide:
        """The slide as everything after the tissue map is to read it."""
        is_lit = self.light.surround.is_lit if self.light.surround else None
        watched = watching_for_zeros(slide, scale, self.overview, self.map.cell_um, is_lit)
        return self.light.on(watched)


def find_tissue(slide: Slide, scale: Scale, pool: Executor, is_cytology: bool = False) -> Tissue:
    """Map the tissue in white light. Raises `InputError` if the overview shows damage."""
    cells = slide.width * scale.x * slide.height * scale.y / CELL_UM**2
    cell_um = CELL_UM * 2 ** max(math.ceil(math.log(cells / MAX_CELLS, 4)), 0)
    stored = _read_whole(Grid(slide, scale, cell_um), pool)
    light = find_light(slide, scale, stored, cell_um, pool)
    overview = light.on_overview(stored)
    map = CoarseMap(tissue_cells(overview, cell_um, is_cytology), cell_um)
    if not light.is_dark:
        check_for_zeros(stored, overview, cell_um, scale)
        check_levels(slide, scale, stored, map, pool)
    return Tissue(map, overview, light)


def tissue_cells(
    overview: Pixels, cell_um: float, is_cytology: bool = False, marks: Mask | None = None
) -> Mask:
    """`marks`, such as a ring of ink, are not tissue and enclose none."""
    darkest, brightest = extremes(overview)
    scanned = brightest > BLACK_BRIGHTEST
    stained: Mask = scanned.copy() if marks is None else scanned & ~marks
    if (glass := glass_level(darkest, brightest)) is not None:
        nearest, furthest = PALE_CELL_BELOW_GLASS if is_cytology else THRESHOLD_BELOW_GLASS
        otsu = otsu_threshold(_histogram(darkest, scanned))
        stained &= darkest <= np.clip(otsu, glass - furthest, glass - nearest)
    if not stained.any():
        return stained
    radius = math.ceil(CLOSING_UM / cell_um)
    return _filled(~dilated(~dilated(stained, radius), radius), cell_um)


def otsu_threshold(histogram: np.ndarray) -> int:
    """The last level of the darker class."""
    below = np.cumsum(histogram, dtype=float)
    mass = np.cumsum(histogram * np.arange(len(histogram)), dtype=float)
    pairs = below * (below[-1] - below)
    return int(np.argmax((mass[-1] * below - mass * below[-1]) ** 2 / np.maximum(pairs, 1)))


def glass_level(darkest: Pixels, brightest: Pixels) -> int | None:
    is_glass = (darkest >= GLASS_DARKEST) & (brightest - darkest <= GLASS_MOST_TINT)
    histogram = _histogram(darkest, is_glass)
    # Pure white is padding where there is glass besides.
    for levels in (histogram[:254], histogram):
        if levels.sum() >= GLASS_LEAST_SHARE * darkest.size:
            return int(np.searchsorted(np.cumsum(levels), 0.75 * levels.sum()))
    return None


def _histogram(levels: Pixels, counted: Mask) -> np.ndarray:
    return np.array(Image.fromarray(levels).histogram(Image.fromarray(counted.view(np.uint8))))


def _filled(mask: Mask, cell_um: float) -> Mask:
    gaps = kernels.components(kernels.mask_runs(~mask), connectivity=1)
    top, left, bottom, right = gaps.boxes().T
    at_edge = (top == 0) | (left == 0) | (bottom == mask.shape[0]) | (right == mask.shape[1])
    largest = np.where(at_edge, LARGEST_GAP_AT_EDGE_MM2, LARGEST_HOLE_MM2)
    holes = gaps.where(gaps.areas() * cell_um**2 / 1e6 <= largest)
    kernels.paint(holes, np.ones(len(holes)), mask.view(np.uint8))
    return mask


def _read_whole(grid: Grid, pool: Executor) -> Pixels:
    whole = Box(0, 0, grid.height, grid.width)
    side = max(_READ_SIDE_PX * grid.width // grid.level.width, 1)
    pixels = np.empty((grid.height, grid.width, 3), np.uint8)

    def read(box: Box) -> None:
        pixels[box.within(whole)] = grid.read(box)

    boxes = [
        Box(top, left, top + side, left + side).clipped(whole)
        for top in range(0, grid.height, side)
        for left in range(0, grid.width, side)
    ]
    list(pool.map(read, boxes))
    return pixels
