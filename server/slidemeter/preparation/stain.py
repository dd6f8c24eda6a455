"""Which stain a slide has, from the hue and strength of its tissue."""

from concurrent.futures import Executor
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFilter

from slidemeter.preparation.coarse_map import CoarseMap, dilated
from slidemeter.slides import Box, Grid, Pixels, Scale, Slide

H_AND_E = "H&E"
IRON = "iron"
ROMANOWSKY = "Romanowsky"
OTHER = "other"
# What a user may state.
STAIN_NAMES = {"he": H_AND_E, "iron": IRON}
# Optical densities of haematoxylin and eosin (Ruifrok and Johnston, 2001), and their normal.
_HAEMATOXYLIN = (0.65, 0.70, 0.29)
_EOSIN = (0.07, 0.99, 0.11)
H_AND_E_DENSITIES = np.array([_HAEMATOXYLIN, _EOSIN, np.cross(_HAEMATOXYLIN, _EOSIN)])
MPP = 2.0
PATCH_PX = 192
MOST_PATCHES = 16
# Optical densities, summed over the three channels.
STAINED = 0.15
CLEAR = 0.3
STRONG = 0.6
TRAINED_GLASS = 243
LEAST_TINT = 12
LEAST_TINTED_SHARE = 0.005
SHEET_PX = 24
LEAST_STAINED_PX = 100
# A Romanowsky smear is dark, purple or blue cells that lie on bare glass, with no stroma between.
DARK = 1.2
SMEAR_LEAST_DARK = 0.27
SMEAR_MOST_EOSIN = 0.5
SMEAR_MOST_SOLID = 0.45
# Where they are azure, which haematoxylin seldom is, they may lie closer.
AZURE_MOST_REDNESS = -0.15
AZURE_LEAST_DARK = 0.45
AZURE_MOST_SOLID = 0.85
SOLID_PX = 10
SOLID_MOST_GAPS = 0.2


class Colours(NamedTuple):
    """Shares of the stained pixels, apart from the last two."""

    pink: float  # green is absorbed most: eosin, haematoxylin or a red counterstain
    strong_pink: float
    purple: float
    cyan: float  # iron's pigment
    brown: float
    dark: float
    eosin: float  # blue is absorbed more than red
    sheet: float  # in squares of 48 µm with no gap, as in a section
    cover: float  # the share of all pixels that are stained
    redness: float  # of the strongest pink, which is the nuclei: blue's share less red's


class Staining(NamedTuple):
    """A pale scrap can be H&E or iron, and with too little stain to judge it can be any.

    `glass` is the RGB of bare glass, where much of it is in sight.
    """

    possible: set[str]
    glass: tuple[float, ...] | None


def staining(
    slide: Slide, scale: Scale, tissue: CoarseMap, pool: Executor, unusable: CoarseMap | None = None
) -> Staining:
    grid = Grid(slide, scale, MPP)
    patches = read_patches(grid, tissue, PATCH_PX * MPP, pool, unusable)
    if not patches:
        return Staining({H_AND_E, IRON, OTHER}, None)
    sample = np.concatenate([patch[::2, ::2].reshape(-1, 3) for patch in patches])
    glass, lamp = _light(sample[sample.any(axis=1)] if sample.any() else sample)
    colours = colours_of(patches, lamp)
    if not colours:
        return Staining({H_AND_E, IRON, OTHER}, glass)
    possible = judged(colours)
    is_smear = possible == {H_AND_E} and _is_smear(colours, patches, lamp)
    return Staining({ROMANOWSKY} if is_smear else possible, glass)


def is_colourless(overview: Pixels, tissue: CoarseMap) -> bool:
    """Whether next to none of what passes for tissue absorbs green, as both of H&E's stains do."""
    step = len(overview) // 500 + 1
    red, green, blue = overview[::step][tissue.cells[::step]].astype(np.int16).T
    return bool(len(green) and (red + blue - 2 * green >= LEAST_TINT).mean() < LEAST_TINTED_SHARE)


def white_balance(glass: tuple[float, ...] | None) -> list[int] | None:
    """Pillow's table that makes glass the grey of the cytology models' data, unless it is that.

    A tint would read as pigment, or hide it. Padding, which is brighter, becomes glass too.
    """
    if glass is None:
        return None
    gains = TRAINED_GLASS / np.array(glass)
    if np.ptp(gains) < 0.01 and np.abs(gains - 1).max() < 0.03:
        return None
    return list(map(int, np.minimum(np.outer(gains, np.arange(256)) + 0.5, TRAINED_GLASS + 4).flat))


def _light(sample: Pixels) -> tuple[tuple[float, ...] | None, NDArray[np.float64]]:
    """The glass, and the level from which densities are taken. Pure white may be only padding."""
    for pixels in (sample[sample.min(axis=1) < 254], sample):
        if len(pixels) > len(sample) / 20:
            red, green, blue = top = np.percentile(pixels, 90, axis=0)
            near = pixels[(np.abs(pixels - top) <= 8).all(axis=1)]
            # A lamp is warm or cool. Only a stain is pink.
            is_a_lamp = top.min() > 170 and np.ptp(top) < 45 and green >= min(red, blue) - 3
            if is_a_lamp and len(near) > len(pixels) / 4:
                return tuple(np.median(near, axis=0).tolist()), np.percentile(near, 99, axis=0) + 1
    lamp = np.percentile(sample, 99.5, axis=0) + 1
    return None, lamp if lamp.min() >= 170 and np.ptp(lamp) <= 25 else np.full(3, lamp.max())


def judged(colours: Colours) -> set[str]:
    if colours.brown > 0.25 or (colours.pink < 0.1 and colours.sheet > 0.3):
        return {OTHER}
    is_dense = colours.sheet > 0.4 or colours.strong_pink > 0.5
    if colours.purple > 0.2 or (is_dense and colours.cyan < 0.15):
        return {H_AND_E}
    if colours.cyan > 0.03:
        return {IRON}
    if colours.purple > 0.08 or (colours.strong_pink > 0.35 and colours.cyan < 0.01):
        return {H_AND_E}
    is_sparse = colours.sheet < 0.15 and colours.cover < 0.35
    return {IRON} if colours.redness > 0.15 and is_sparse else {H_AND_E, IRON}


def _is_smear(colours: Colours, patches: list[Pixels], lamp: NDArray[np.float64]) -> bool:
    if colours.dark < SMEAR_LEAST_DARK or colours.eosin > SMEAR_MOST_EOSIN:
        return False
    in_solid = in_all = 0
    for patch in patches:
        is_stained = -np.log((patch + 1.0) / lamp).sum(axis=2) > STAINED
        gaps = Image.fromarray(~is_stained * np.uint8(255)).filter(ImageFilter.BoxBlur(SOLID_PX))
        is_solid = dilated(np.asarray(gaps) < 255 * SOLID_MOST_GAPS, SOLID_PX)
        is_stained &= patch.any(axis=2)
        in_solid, in_all = in_solid + (is_solid & is_stained).sum(), in_all + is_stained.sum()
    is_azure = colours.redness < AZURE_MOST_REDNESS and colours.dark > AZURE_LEAST_DARK
    return in_solid < (AZURE_MOST_SOLID if is_azure else SMEAR_MOST_SOLID) * in_all


def colours_of(patches: list[Pixels], lamp: NDArray[np.float64]) -> Colours | None:
    table = -np.log(np.minimum((np.arange(256) + 1) / lamp[:, None], 1)).astype(np.float32)
    densities, in_sheets, in_squares = [], 0, 0
    for patch in patches:
        density = np.array([table[channel][patch[..., channel]] for channel in range(3)])
        stained = (density.sum(axis=0) > STAINED) & (density.min(axis=0) < table[:, 15].min())
        densities.append(density[:, stained])
        rows, columns = (size // SHEET_PX for size in stained.shape)
        squares = stained[: rows * SHEET_PX, : columns * SHEET_PX]
        filled = squares.reshape(rows, SHEET_PX, columns, SHEET_PX).sum(axis=(1, 3))
        in_sheets += filled[filled > 0.9 * SHEET_PX**2].sum()
        in_squares += filled.sum()
    red, green, blue = np.concatenate(densities, axis=1)
    if len(red) < LEAST_STAINED_PX:
        return None
    total, pink = red + green + blue, (green > red) & (green > blue)
    nuclei = pink & (total >= np.percentile(total[pink], 90)) if pink.any() else ~pink
    return Colours(
        pink=pink.mean(),
        strong_pink=(pink & (total > STRONG)).mean(),
        purple=(pink & (total > STRONG) & (red > blue)).mean(),
        cyan=((red > 1.15 * green) & (green > blue) & (total > CLEAR)).mean(),
        brown=((blue > green) & (green > red) & (total > STRONG)).mean(),
        dark=(total > DARK).sum() / max((total > CLEAR).sum(), 1),
        eosin=((total > CLEAR) & (blue > red)).sum() / max((total > CLEAR).sum(), 1),
        sheet=in_sheets / max(in_squares, 1),
        cover=len(red) / max(sum(np.count_nonzero(patch[..., 0]) for patch in patches), 1),
        redness=float(np.median((blue - red)[nuclei] / total[nuclei])),
    )


def read_patches(
    grid: Grid, tissue: CoarseMap, side_um: float, pool: Executor, unusable: CoarseMap | None
) -> list[Pixels]:
    """Spread over the tissue. What is unusable is black, like what was never scanned."""

    def read(box: Box) -> Pixels:
        if unusable is None:
            return grid.read(box)
        y, x = np.ogrid[box.top : box.bottom, box.left : box.right]
        return np.asarray(grid.read(box) * ~unusable.at(x * grid.mpp, y * grid.mpp)[..., None])

    usable = replace(tissue, cells=tissue.cells & ~unusable.cells) if unusable else tissue
    return list(pool.map(read, _spread_patches(grid, usable, side_um)))


def _spread_patches(grid: Grid, tissue: CoarseMap, side_um: float) -> list[Box]:
    """Squares that are spread evenly over the tissue."""
    side = max(round(side_um / tissue.cell_um), 1)
    rows, columns = (np.arange(0, size, side) for size in tissue.cells.shape)
    by_row = np.array([tissue.cells[top : top + side].sum(axis=0) for top in rows])
    amounts = np.add.reduceat(by_row, columns, axis=1)
    marks = (np.arange(MOST_PATCHES) + 0.5) / MOST_PATCHES * amounts.sum()
    chosen = np.unique(np.searchsorted(np.cumsum(amounts), marks)) if amounts.any() else ()
    step, whole = round(side * tissue.cell_um / grid.mpp), Box(0, 0, grid.height, grid.width)
    corners = (divmod(int(index), len(columns)) for index in chosen)
    return [
        Box(r * step, c * step, (r + 1) * step, (c + 1) * step).clipped(whole) for r, c in corners
    ]
