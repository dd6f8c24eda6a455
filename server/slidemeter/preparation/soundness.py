"""Damage that decodes without an error: tiles of zeros, and levels that disagree."""

import math
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

import slidemeter_kernels as kernels
from slidemeter.errors import InputError
from slidemeter.preparation.coarse_map import CoarseMap, Mask, dilated
from slidemeter.preparation.surround import extremes
from slidemeter.slides import Box, Grid, Pixels, Scale, Slide
from slidemeter.slides.grid import LEVEL_TOLERANCE
from slidemeter.slides.slide import Level, Retouch

LEAST_ZERO_CELLS = 4
# A scanner leaves glass around what it skips. Damage cuts through tissue on most of its edge.
TISSUE_DARKEST_BELOW = 215
LEAST_CUT_SHARE = 0.6
BRIGHT = 128
PROBES = 3
PROBE_CELLS = 12
MOST_CANDIDATES = 128
LEAST_CONTRAST = 5
MOST_DIFFERENCE = 8
LEAST_CORRELATION = 0.45


def check_for_zeros(stored: Pixels, balanced: Pixels, cell_um: float, scale: Scale) -> None:
    """Raise `InputError` if the overview has blocks of zeros in the midst of tissue."""
    if stored[..., 0].all():
        return
    is_zero = extremes(stored)[1] == 0
    parts = kernels.components(kernels.mask_runs(is_zero), connectivity=1)
    parts = parts.where(parts.areas() >= LEAST_ZERO_CELLS)
    for runs, corners in zip(
        np.split(parts.runs, parts.offsets[1:-1]), parts.boxes(), strict=False
    ):
        around = Box(*corners.tolist()).grown(2).clipped(whole := Box(0, 0, *is_zero.shape))
        part = np.zeros((around.height, around.width), bool)
        for row, start, stop in runs.tolist():
            part[row - around.top, start - around.left : stop - around.left] = True
        edge = balanced[around.within(whole)][dilated(part, 2) & ~dilated(part, 1)]
        is_cut = len(edge) and (edge.min(axis=1) < TISSUE_DARKEST_BELOW).mean() >= LEAST_CUT_SHARE
        if is_cut and _is_blocky(part) and _is_flanked(part):
            raise _zeros_at(corners[1] * cell_um, corners[0] * cell_um, scale)


def watching_for_zeros(
    slide: Slide, scale: Scale, overview: Pixels, cell_um: float, is_lit: Mask | None
) -> Slide:
    """The slide, which raises `InputError` on reading zeros where its overview is bright."""

    def watch(rgb: Pixels, y_um: NDArray[np.float64], x_um: NDArray[np.float64]) -> Pixels:
        # Three by three of these samples span a whole cell, which then cannot be bright.
        some = np.s_[:: math.ceil(cell_um / (np.abs(np.diff(x_um[:3])).max(initial=0) or cell_um))]
        if not rgb[some, some, 0].all():
            is_zero = np.pad(~rgb[some, some].any(axis=2), 1)
            rows, columns = np.nonzero(~dilated(~is_zero, 1)[1:-1, 1:-1])
            x, y = x_um[some][columns], y_um[some][rows]
            cells = CoarseMap(overview, cell_um).cell_at(x, y)
            is_bright = overview[cells].max(axis=1) > BRIGHT
            is_bright &= True if is_lit is None else is_lit[cells]
            if is_bright.any():
                raise _zeros_at(x[is_bright][0], y[is_bright][0], scale)
        return rgb

    return replace(slide, retouches=(Retouch(watch),)) if len(slide.levels) > 1 else slide


def check_levels(
    slide: Slide, scale: Scale, stored: Pixels, tissue: CoarseMap, pool: Executor
) -> None:
    """Raise `InputError` unless every level that may be read shows what level 0 does there."""
    finest, *others = slide.levels
    coarsest = tissue.cell_um * LEVEL_TOLERANCE / scale.mpp
    used = [level for level in others if min(slide.downsample(level)) <= coarsest]
    if not used or not (probes := _probes(stored, tissue.cells)):
        return

    def read(level: Level, box: Box) -> Pixels | None:
        grid = Grid(replace(slide, levels=[finest, level]), scale, tissue.cell_um)
        with suppress(InputError):  # a damaged tile counts only if the score needs it
            return grid.read(box)
        return None

    def agrees(level: Level, box: Box, expected: Pixels | None) -> bool | None:
        if expected is None or not expected.any() or (found := read(level, box)) is None:
            return None
        reduction, cell_px = slide.downsample(level)[0], tissue.cell_um / scale.x
        return _agree(expected, found) or _is_subsampled(finest, level, reduction, box, cell_px)

    expected = list(pool.map(partial(read, finest), probes))
    for level in used:
        answers = pool.map(partial(agrees, level), probes, expected)
        agreed = [answer for answer in answers if answer is not None]
        if 2 * sum(agreed) < len(agreed):
            raise InputError(
                f"the {level.width} px wide level does not show the same tissue as the finest, so "
                "the pyramid is damaged or misplaced; convert or scan the slide again"
            )


def _probes(overview: Pixels, tissue: Mask) -> list[Box]:
    """Squares of tissue with much contrast, far from the origin, where a wrong reduction shows."""
    side, half = PROBE_CELLS, PROBE_CELLS // 2
    places = np.argwhere(tissue[half:-half:half, half:-half:half]) * half
    places = places[:: len(places) // MOST_CANDIDATES + 1]
    contrasts = np.array([overview[y : y + side, x : x + side, 1].std() for y, x in places])
    best = np.argsort(-contrasts * (np.hypot(*places.T) + side))[:PROBES]
    corners = places[best[contrasts[best] >= LEAST_CONTRAST]].tolist()
    return [Box(y, x, y + side, x + side) for y, x in corners]


def _is_subsampled(finest: Level, level: Level, reduction: float, box: Box, cell_px: float) -> bool:
    """Whether a level keeps one pixel of each square, which can be far from the square's mean."""
    step = round(reduction)
    own = Box(*(int(side * cell_px / step) for side in box))
    own = own.clipped(Box(0, 0, finest.height // step, finest.width // step))
    if own.clipped(Box(0, 0, level.height, level.width)) != own or min(own.height, own.width) < 4:
        return False
    found, whole = level.read(own), finest.read(Box(*(side * step for side in own)))
    return any(_agree(whole[at::step, at::step], found) for at in (0, step // 2))


def _agree(expected: Pixels, found: Pixels) -> bool:
    """Whether two pictures are alike. One may be off by a pixel, as writers round differently."""
    inner = expected[1:-1, 1:-1, 1].astype(float)
    for shifted in sliding_window_view(found[..., 1], inner.shape).reshape(-1, inner.size):
        if min(inner.std(), shifted.std()) < LEAST_CONTRAST / 2:
            if np.abs(inner.ravel() - shifted).mean() < MOST_DIFFERENCE:
                return True
        elif np.corrcoef(inner.ravel(), shifted)[0, 1] >= LEAST_CORRELATION:
            return True
    return False


def _is_blocky(part: Mask) -> bool:
    """Whether it has few corners for its size, as tiles have, and opaque ink or pigment has not."""
    corners = np.count_nonzero(np.diff(np.diff(np.pad(part, 1).astype(np.int8), axis=0), axis=1))
    return bool(corners <= 4 + np.sqrt(part.sum()))


def _is_flanked(part: Mask) -> bool:
    """Whether most of it has the image on two opposite sides, which padding has not."""
    is_open = [
        np.logical_and.accumulate(part, axis)
        | np.flip(np.logical_and.accumulate(np.flip(part, axis), axis), axis)
        for axis in (0, 1)
    ]
    return bool((is_open[0] & is_open[1]).sum() < part.sum() / 2)


def _zeros_at(x_um: float, y_um: float, scale: Scale) -> InputError:
    return InputError(
        f"the image is damaged: it has only zeros in the midst of tissue, near "
        f"x={x_um / scale.x:.0f}, y={y_um / scale.y:.0f}; copy or scan the slide again"
    )
