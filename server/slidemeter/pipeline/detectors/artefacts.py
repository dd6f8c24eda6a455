"""From the artefact model's maps to a map of ink, folds, blur and edges."""

from collections.abc import Sequence
from concurrent.futures import Executor
from functools import partial
from itertools import chain

import numpy as np

import slidemeter_kernels as kernels
from slidemeter.clock import Clock
from slidemeter.inference.devices.cpu import Device
from slidemeter.inference.manifest import Model
from slidemeter.inference.manifest_file import load_model
from slidemeter.pipeline.detectors import classes
from slidemeter.pipeline.search import Engine, Search, planned
from slidemeter.pipeline.tiling import Tile
from slidemeter.preparation.artefacts import ON_GLASS, Artefacts
from slidemeter.preparation.coarse_map import ClassMap, CoarseMap, Mask, dilated
from slidemeter.preparation.surround import BLACK_BRIGHTEST, extremes
from slidemeter.slides import Box, Grid, Pixels, Scale, Slide

ARTEFACT_MODEL = "artefacts"
# A flaw is believed where clean tissue is less likely than this, over so much of its area.
SURE_BELOW = 0.05
LEAST_SURE_UM2 = {"ink": 1000, "fold": 2000, "blur": 4000, "edge": 500, ON_GLASS: 250}
DARK_SHARE = 0.35
GREY_SHARE = 0.75
GREY_TINT = 0.08
GREY_GAP_CELLS = 4
_SURE = 16


class ArtefactDetector:
    """Finds artefacts. Its small network always runs on the CPU, so the device changes nothing."""

    def __init__(self, pool: Executor, threads: int) -> None:
        self.model = load_model(ARTEFACT_MODEL)
        self._engine = Engine(Device([self.model], None), pool, threads, block_px=1)

    def find(self, slide: Slide, scale: Scale, wanted: CoarseMap, overview: Pixels) -> Artefacts:
        size_um = slide.width * scale.x, slide.height * scale.y
        grid = Grid(slide, scale, self.model.mpp)
        model, tiles = planned(grid, wanted, self.model, self._engine.device)
        search = Search(grid, tiles, model, self._engine, Clock())
        with search.answers(partial(_in_cores, model)) as batches:
            found = classes.class_map(model, chain.from_iterable(batches), wanted, size_um)
        codes = found.cells
        if scale.mpp > 1.05 * model.mpp:  # enlarging it has blurred it
            codes = codes * (codes % _SURE != model.classes.index("blur"))
        # Clean camera images can be as dark as tissue under black ink, so darkness is judged here.
        is_dark, is_grey = _dark_and_grey(overview, wanted, found)
        ink = model.classes.index("ink")
        codes = np.select([is_grey, is_dark & (codes == 0)], [ink + _SURE, ink], codes.astype(int))
        cells = _believed(codes.astype(np.uint8), found.cell_um, model.classes)
        y_um, x_um = ((np.arange(size) + 0.5) * wanted.cell_um for size in wanted.cells.shape)
        rows, columns = found.cell_at(x_um, y_um)
        # `take` keeps the rows contiguous, as they are in every other map.
        cells = cells.take(columns, axis=1)[rows]
        return Artefacts(ClassMap(cells, wanted.cell_um, model.classes[1:]))


def _in_cores(model: Model, tiles: Sequence[Tile], maps: Pixels) -> list[classes.TileClasses]:
    """A cell has 0 if it is clean, else its likeliest flaw's index, plus `_SURE` if that is so."""
    (tile,), (own,) = tiles, maps
    core, window = (
        Box(*(side // model.map_px for side in box)) for box in (tile.core, tile.window)
    )
    clean, *flaws = own[:, *core.within(window)]
    codes = (np.argmax(flaws, axis=0) + 1 + _SURE * (clean < 255 * SURE_BELOW)) * (clean < 128)
    return [classes.TileClasses(core, codes.astype(np.uint8), None)]


def _dark_and_grey(overview: Pixels, wanted: CoarseMap, found: ClassMap) -> tuple[Mask, Mask]:
    """Where the slide is dark, and where grey, against its own white. No stain makes grey."""
    y_um, x_um = ((np.arange(size) + 0.5) * found.cell_um for size in found.cells.shape)
    rows, columns = wanted.cell_at(x_um, y_um)
    darkest, brightest = extremes(overview.take(rows, axis=0).take(columns, axis=1))
    tint = brightest - darkest
    white = np.percentile(brightest, 99)
    is_seen = wanted.cells[rows].take(columns, axis=1) & (brightest > BLACK_BRIGHTEST)
    is_dim = is_seen & (brightest < GREY_SHARE * white)
    is_grey = dilated(~dilated(~(is_dim & (tint <= GREY_TINT * brightest)), 1), 1)
    if is_grey.any():  # strongly stained cells keep their tint under it
        is_grey |= is_dim & ~dilated(~dilated(is_grey, GREY_GAP_CELLS), GREY_GAP_CELLS)
    return is_seen & (brightest < DARK_SHARE * white), is_grey


def _believed(codes: Pixels, cell_um: float, names: Sequence[str]) -> Pixels:
    """Flawed areas of which enough is sure, and one cell around them, as a flaw fades out."""
    least_um2 = np.array([np.inf, *(LEAST_SURE_UM2[name] for name in names[1:])])
    ids, is_sure = kernels.label(codes), codes > _SURE
    weights = np.bincount(
        ids[is_sure], cell_um**2 / least_um2[codes[is_sure] - _SURE], ids.max() + 1
    )
    kinds = (codes % _SURE * (weights >= 1)[ids]).astype(np.uint8)
    grown = np.zeros_like(kinds)
    for kind in range(len(names) - 1, 0, -1):
        grown[dilated(kinds == kind, 1)] = kind
    return np.where(kinds > 0, kinds, grown)
