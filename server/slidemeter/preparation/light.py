"""The light in which an image was taken, and how the image would look in a scanner's."""

from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from slidemeter.preparation.coarse_map import CoarseMap, Mask, dilated
from slidemeter.preparation.stain import TRAINED_GLASS, read_patches
from slidemeter.preparation.surround import SMEAR_UM, Surround, extremes, find_surround
from slidemeter.results.notes import DARK_SURROUND, LIGHT_CORRECTED, Note
from slidemeter.slides import Grid, Pixels, Scale, Slide
from slidemeter.slides.slide import Retouch

Colour = NDArray[np.float64]

# Scanners' glass lies within these, and their pixels are left as they are.
WHITE_DARKEST = 210
WHITE_MOST_TINT = 12
# Brighter than this in every channel is padding, or glass that the camera has clipped.
PURE_WHITE = 254
# Glass is the brightest colour, if this share of the field is within so many levels of it.
GLASS_SHARE = 0.1
GLASS_SPREAD = 5
# A lamp is warm or cool, and only a stain is pink. Mountant may be, a little, but is very even.
LAMP_MOST_PINK = 4
GLASS_MOST_PINK = 20
PINK_GLASS_SHARE = 0.25
# Without glass, the light is sought in the gaps between cells.
GAP_MPP = 1.0
GAP_PATCH_UM = 96.0
GAP_PERCENT = 0.5
# Gaps hold a little stain, so their blue over red must be out of this range, or they this dim.
CLEAN_BLUENESS = (0.92, 1.07)
CLEAN_PINK_BLUENESS = (0.84, 1.12)
CLEAN_GAP_DARKEST = 200
# Between a warm lamp's red and its blue, green lies about here, on a logarithmic scale.
GREEN_FROM_RED = 0.35
DARKEST_BRIGHTFIELD = 64
DARKEST_LAMP = 70
UNDEREXPOSED_LEAST_SHARE = 0.4
LEAST_LAMP_BALANCE = 0.25
MOST_SCATTERED_CELLS = 200
MOST_SAMPLED = 20_000


@dataclass(frozen=True)
class Light:
    """`lamp` is the RGB of an image's white, if that is far from a scanner's.

    `glass` is what the `surround` is shown as. An image that `is_dark` cannot be brightfield.
    """

    lamp: tuple[int, ...] | None = None
    surround: Surround | None = None
    glass: tuple[int, ...] = (TRAINED_GLASS,) * 3
    is_dark: bool = False

    def on(self, slide: Slide) -> Slide:
        """The slide in white light, with glass for its surround."""
        steps = []
        if self.surround:
            steps.append(Retouch(self._cleared, SMEAR_UM))
        if self.lamp:
            steps.append(Retouch(lambda rgb, *_: self._balanced(rgb)))
        return replace(slide, retouches=(*slide.retouches, *steps))

    def on_overview(self, overview: Pixels) -> Pixels:
        if self.surround:
            overview = self.surround.as_glass(overview, np.array(self.glass, np.uint8))
        return self._balanced(overview) if self.lamp else overview

    def notes(self, image: str) -> list[Note]:
        notes = []
        if self.lamp:
            text = f"The light in '{image}' is tinted or dim (RGB {self.lamp}), and was made white."
            notes.append(Note(LIGHT_CORRECTED, text))
        if self.surround:
            share = f"{max(self.surround.dark.cells.mean(), 0.01):.0%} of '{image}'"
            notes.append(Note(DARK_SURROUND, f"{share} is dark, and was taken to hold no tissue."))
        return notes

    def _cleared(self, rgb: Pixels, y_um: NDArray[np.float64], x_um: NDArray[np.float64]) -> Pixels:
        assert self.surround
        if (is_dark := self.surround.pixels_in(rgb, y_um, x_um)) is not None:
            rgb = rgb.copy()
            rgb[is_dark] = self.glass
        return rgb

    def _balanced(self, rgb: Pixels) -> Pixels:
        assert self.lamp
        gains = max(TRAINED_GLASS, *self.lamp) / np.array(self.lamp)
        table = np.minimum(np.outer(gains, np.arange(256)) + 0.5, 255).astype(int)
        return np.asarray(Image.fromarray(rgb).point(table.ravel().tolist()))


def find_light(
    slide: Slide, scale: Scale, overview: Pixels, cell_um: float, pool: Executor
) -> Light:
    surround = find_surround(overview, cell_um)
    is_lit = surround.is_lit if surround else None
    step = int(np.sqrt(len(overview) * overview.shape[1] / MOST_SAMPLED)) + 1
    cells = overview[::step, ::step].reshape(-1, 3)
    if is_lit is not None:
        cells = overview[is_lit][:: np.count_nonzero(is_lit) // MOST_SAMPLED + 1]
    if not _is_brightfield(cells, surround):
        return Light(is_dark=True)

    def gaps() -> Pixels:
        unusable = dilated(extremes(overview)[0] >= PURE_WHITE, 1)
        unusable = unusable if is_lit is None else unusable | ~is_lit
        return _sample(Grid(slide, scale, GAP_MPP), unusable, cell_um, pool)

    white, is_clean = _white(cells, gaps)
    glass = tuple(np.rint(white).astype(int).tolist())
    return Light(None if is_clean else glass, surround, glass)


def _is_brightfield(cells: Pixels, surround: Surround | None) -> bool:
    """Fluorescence is dim, or of one pure colour, or scattered over its dark background."""
    if not len(cells):
        return False
    typical, top = np.median(extremes(cells)[1]), _brightest(cells, 3)
    if typical < DARKEST_BRIGHTFIELD:  # which an underexposed photo is too, but evenly so
        is_even = min(typical, top.min()) >= UNDEREXPOSED_LEAST_SHARE * top.max()
        return bool(is_even and top.max() >= DARKEST_LAMP)
    if not surround:
        return True
    rim, lit = int(surround.rim.sum()), int(surround.is_lit.sum())
    return rim < max(lit, MOST_SCATTERED_CELLS) and _is_possible(top)


def _white(cells: Pixels, gaps: Callable[[], Pixels]) -> tuple[Colour, bool]:
    """The colour of bare glass, whether it is in sight or not, and whether it is a scanner's."""
    own = cells[extremes(cells)[0] < PURE_WHITE]
    has_pure_white = len(own) < 0.99 * len(cells)
    usual = np.full(3, 255.0 if has_pure_white else TRAINED_GLASS)
    if len(own) < 0.02 * len(cells):
        return usual, True
    top = _brightest(own, 3)
    near = _near(own, top, GLASS_SPREAD)
    is_glass, pinkness = len(near) >= GLASS_SHARE * len(own), min(top[0], top[2]) - top[1]
    glass = np.percentile(near, 60, axis=0) if is_glass else top
    if _is_white(top):
        return (usual if has_pure_white and not is_glass else glass), True
    is_even = len(_near(near, glass, 2)) >= PINK_GLASS_SHARE * len(own)
    most_pink = GLASS_MOST_PINK if is_even else LAMP_MOST_PINK
    if is_glass and pinkness <= most_pink and _is_possible(glass):
        return glass, False
    if has_pure_white and pinkness > LAMP_MOST_PINK:
        return usual, True
    return _white_of_gaps(gaps(), usual)


def _white_of_gaps(sample: Pixels, usual: Colour) -> tuple[Colour, bool]:
    """Eosin passes red and blue alike, so even stained gaps tell how warm the lamp is."""
    if not len(sample) or not _is_possible(top := _brightest(sample, GAP_PERCENT)):
        return usual, True
    red, green, blue = top
    is_pink = min(red, blue) - green > LAMP_MOST_PINK
    least, most = CLEAN_PINK_BLUENESS if is_pink else CLEAN_BLUENESS
    is_green = green - max(red, blue) > WHITE_MOST_TINT
    if least <= blue / red <= most and top.max() >= CLEAN_GAP_DARKEST and not is_green:
        return usual, True
    return np.array([red, max(green, red * (blue / red) ** GREEN_FROM_RED), blue]), False


def _sample(grid: Grid, unusable: Mask, cell_um: float, pool: Executor) -> Pixels:
    field = CoarseMap(~unusable, cell_um)
    patches = read_patches(grid, field, GAP_PATCH_UM, pool, CoarseMap(unusable, cell_um))
    pixels = np.concatenate([np.empty((0, 3), np.uint8), *(p.reshape(-1, 3) for p in patches)])
    return pixels[pixels[:, 0] > 0]


def _brightest(pixels: Pixels, percent: float) -> Colour:
    sums = pixels[:, 0].astype(np.uint16) + pixels[:, 1] + pixels[:, 2]
    return np.asarray(np.median(pixels[sums >= np.percentile(sums, 100 - percent)], axis=0))


def _near(cells: Pixels, colour: Colour, spread: int) -> Pixels:
    return cells[extremes(np.abs(cells - colour).astype(np.uint8))[1] <= spread]


def _is_white(colour: Colour) -> bool:
    return bool(colour.min() >= WHITE_DARKEST and np.ptp(colour) <= WHITE_MOST_TINT)


def _is_possible(lamp: Colour) -> bool:
    return bool(lamp.min() >= LEAST_LAMP_BALANCE * max(lamp.max(), DARKEST_LAMP))
