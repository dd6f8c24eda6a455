"""The dark area around the lit field: an eyepiece's stop, or what a scanner left out."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

import slidemeter_kernels as kernels
from slidemeter.preparation.coarse_map import CoarseMap, Mask, dilated
from slidemeter.slides import Pixels

BLACK_BRIGHTEST = 15
# Stray light lifts a surround above black. Unlike tissue under black ink, it stays even and grey.
SURROUND_BRIGHTEST = 80
MOST_TINT = 20
# Or it has the colour of a warm or a cool lamp, whose green lies between its red and its blue.
LAMP_MOST_TINT = 45
LAMP_LEAST_BALANCE = 0.3
MOST_STEP = 3
LEAST_SHARE = 0.01
# A stop is out of focus. The surround starts to grow, and goes on, while a ring of cells is this
# much darker than the next.
EDGE_DIMMING = (0.92, 0.98)
MOST_EDGE_CELLS = 12
# How far compression and noise lift a pixel of the surround, and how far its edge is smeared.
NOISE = 20
SMEAR_UM = 0.5


@dataclass(frozen=True)
class Surround:
    """`dark` cells hold nothing of the field. `rim` cells, beside them, hold some of each.

    Up to the level `brightest` and this `tint`, a pixel in the rim belongs to the surround.
    """

    dark: CoarseMap
    rim: Mask
    brightest: int
    tint: int

    @property
    def is_lit(self) -> Mask:
        return np.asarray(~self.dark.cells & ~self.rim)

    def pixels_in(
        self, rgb: Pixels, y_um: NDArray[np.float64], x_um: NDArray[np.float64]
    ) -> Mask | None:
        """Which pixels are surround, given where their rows and columns lie, if any can be."""
        rows, columns = self.dark.cell_at(x_um, y_um)
        under = np.s_[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]
        if not (self.dark.cells[under].any() or self.rim[under].any()):
            return None
        dark, rim = (each[rows].take(columns, axis=1) for each in (self.dark.cells, self.rim))
        darkest, brightest = extremes(rgb[rim])
        dark[rim] = (brightest <= self.brightest) & (brightest - darkest <= self.tint)
        mpp = np.abs(np.diff(x_um[:3])).max()
        return dilated(dark, math.ceil(SMEAR_UM / mpp - 1e-6)) if mpp else dark

    def as_glass(self, overview: Pixels, glass: Pixels) -> Pixels:
        """The overview without it. A cell that is mostly lit gets the colour of those inside it."""
        is_inside = self.is_lit
        rows, columns = np.nonzero(self.rim)
        y = (rows[:, None, None] + np.arange(-1, 2)[:, None]).clip(0, len(overview) - 1)
        x = (columns[:, None, None] + np.arange(-1, 2)).clip(0, overview.shape[1] - 1)
        counts = is_inside[y, x].sum(axis=(1, 2))[:, None]
        inner = (overview[y, x] * is_inside[y, x, None]).sum(axis=(1, 2)) // np.maximum(counts, 1)
        is_lit = (counts > 0) & (overview[rows, columns] > inner / 2).all(axis=1, keepdims=True)
        cleared = overview.copy()
        cleared[self.dark.cells], cleared[rows, columns] = glass, np.where(is_lit, inner, glass)
        return cleared


def find_surround(overview: Pixels, cell_um: float) -> Surround | None:
    """What is dark and even and reaches the image's edge, and whatever is quite black besides."""
    frame = np.concatenate([overview[0], overview[-1], overview[:, 0], overview[:, -1]])
    if frame.max(axis=1).min() > SURROUND_BRIGHTEST and overview[..., 0].all():
        return None
    darkest, brightest = extremes(overview)
    tint = brightest - darkest
    is_dim = (brightest <= SURROUND_BRIGHTEST) & (tint <= LAMP_MOST_TINT)
    is_dim[is_dim] = _is_stray_light(overview[is_dim])
    dark = _reaching_the_edge(is_dim & _is_even(brightest), LEAST_SHARE * is_dim.size)
    dark |= _reaching_the_edge(brightest <= BLACK_BRIGHTEST, min(is_dim.shape) / 2)
    dark |= dilated(~dilated(brightest > 0, 1), 1)
    if not dark.any():
        return None
    level, most_tint = int(np.median(brightest[dark])), max(int(np.median(tint[dark])), MOST_TINT)
    dark |= dilated(dark, 2) & is_dim & (brightest <= level + 2 * MOST_STEP)
    dark = _with_soft_edge(dark, brightest)
    rim = dilated(dark, 1) & ~dark
    return Surround(CoarseMap(dark, cell_um), rim, level + NOISE, most_tint + NOISE)


def extremes(rgb: Pixels) -> tuple[Pixels, Pixels]:
    """Each pixel's darkest and brightest channel."""
    channels = np.ascontiguousarray(np.moveaxis(rgb, -1, 0))
    return channels.min(axis=0), channels.max(axis=0)


def _is_stray_light(colours: Pixels) -> Mask:
    darkest, brightest = extremes(colours)
    is_lamp = (darkest < colours[:, 1]) & (colours[:, 1] < brightest)
    is_lamp &= darkest >= LAMP_LEAST_BALANCE * brightest
    return np.asarray(is_lamp | (brightest - darkest <= MOST_TINT))


def _is_even(levels: Pixels) -> Mask:
    """Whether a cell differs little from each of its four neighbours."""
    is_even = np.ones(levels.shape, bool)
    for lines, evens in ((levels, is_even), (levels.T, is_even.T)):
        is_alike = np.abs(np.diff(lines.astype(np.int16), axis=0)) <= MOST_STEP
        evens[1:] &= is_alike
        evens[:-1] &= is_alike
    return is_even


def _reaching_the_edge(mask: Mask, least_cells: float) -> Mask:
    parts = kernels.components(kernels.mask_runs(mask), connectivity=1)
    top, left, bottom, right = parts.boxes().T
    at_edge = (top == 0) | (left == 0) | (bottom == mask.shape[0]) | (right == mask.shape[1])
    kept = parts.where(at_edge & (parts.areas()[at_edge].sum() >= least_cells))
    found = np.zeros(mask.shape, np.uint8)
    kernels.paint(kept, np.ones(len(kept)), found)
    return found.view(bool)


def _with_soft_edge(dark: Mask, brightest: Pixels) -> Mask:
    """The surround, and the rings of cells beside it that are dimmed throughout."""
    once = dilated(dark, 1)
    outer, inner = once, _grown(once, 1)
    for step in range(2, MOST_EDGE_CELLS):
        further = _grown(inner, step)
        ring, following = brightest[inner & ~outer], brightest[further & ~inner]
        is_soft = outer is not once
        if not len(following) or ring.mean() >= EDGE_DIMMING[is_soft] * following.mean():
            break
        outer, inner = inner, further
    return dark if outer is once else inner


def _grown(mask: Mask, step: int) -> Mask:
    """By a cell. Every other step leaves out the corners, so that together they are near round."""
    if step % 2 == 0:
        return dilated(mask, 1)
    around = np.pad(mask, 1)
    return np.asarray(
        mask | around[2:, 1:-1] | around[:-2, 1:-1] | around[1:-1, 2:] | around[1:-1, :-2]
    )
