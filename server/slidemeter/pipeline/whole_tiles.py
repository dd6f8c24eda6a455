"""Where tiles lie that are taken whole: inside the image, in tissue, and clear of artefacts."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from slidemeter.pipeline.stages import OpenImage, SearchArea
from slidemeter.pipeline.tiling import Tile
from slidemeter.preparation.coarse_map import CoarseMap
from slidemeter.preparation.surround import extremes
from slidemeter.preparation.tissue import THRESHOLD_BELOW_GLASS, Tissue, glass_level
from slidemeter.slides import Box, Grid

# Rows of (left, top), in the pixels of a grid.
Corners = NDArray[np.int64]

# The tissue map includes the spaces that tissue encloses. Fat is wanted, but an empty tile is not.
LEAST_STAINED_SHARE = 0.05
# Random tiles are drawn in rounds, until enough of them have proved usable.
_ROUNDS = 50
_LEAST_DRAWS = 1000


class TileFrame(NamedTuple):
    """Square tiles of `side_px` on a grid over an image."""

    image: OpenImage
    grid: Grid
    side_px: int

    @property
    def level0_px(self) -> NDArray[np.float64]:
        """The width and height of one of the grid's pixels."""
        return np.array([self.grid.mpp / self.image.scale.x, self.grid.mpp / self.image.scale.y])

    def corners_at_level0(self, corners: Corners) -> Corners:
        return np.asarray(np.rint(corners * self.level0_px), np.int64)

    def centres(self, corners: Corners) -> dict[str, NDArray[np.float64]]:
        """As an object's `x` and `y`."""
        return dict(zip("xy", ((corners + self.side_px / 2) * self.level0_px).T, strict=True))

    def tiles(self, corners: Corners) -> list[Tile]:
        side = self.side_px
        boxes = (Box(top, left, top + side, left + side) for left, top in corners.tolist())
        return [Tile(box.top, box.left // side, box, box) for box in boxes]


class TilePlacer:
    """Chooses tiles, in raster order. In marked regions, a tile belongs where its centre lies."""

    def __init__(self, frame: TileFrame, area: SearchArea, tissue_share: float) -> None:
        self._frame, self._area, self._tissue_share = frame, area, tissue_share
        self._last = np.array([frame.grid.width, frame.grid.height]) - frame.side_px
        self._tissue = _Shares(area.clean, frame)
        self._stained = _Shares(_stained(area.tissue), frame)
        self._flaws = _Shares(area.unusable, frame) if area.unusable else None

    def on_grid(self, overlap_px: int = 0) -> Corners:
        """The grid is fixed to the slide's origin."""
        lefts, tops = (np.arange(0, n + 1, self._frame.side_px - overlap_px) for n in self._last)
        rows = (np.column_stack([lefts, np.full_like(lefts, top)]) for top in tops)
        return np.vstack([np.zeros((0, 2), np.int64), *map(self._usable, rows)])

    def at_random(self, count: int, seed: int) -> Corners:
        """Distinct tiles, centred anywhere in the tissue. Fewer, if there are hardly so many."""
        found: dict[tuple[int, int], None] = {}
        for drawn in self._draws(max(count, _LEAST_DRAWS), seed):
            found |= dict.fromkeys((top, left) for left, top in self._usable(drawn).tolist())
            if len(found) >= count:
                break
        return np.array(sorted([*found][:count]), np.int64).reshape(-1, 2)[:, ::-1]

    def tissue_shares(self, corners: Corners) -> NDArray[np.float64]:
        return self._tissue.under(corners)

    def _draws(self, count: int, seed: int) -> Iterator[Corners]:
        covered, frame = self._area.coverage.covered(), self._frame
        cells, random = np.flatnonzero(covered.cells), np.random.default_rng(seed)
        for _ in range(_ROUNDS if len(cells) else 0):
            rows, columns = np.unravel_index(random.choice(cells, count), covered.cells.shape)
            centres = np.column_stack([columns, rows]) + random.random((count, 2))
            corners = np.rint(centres * covered.cell_um / frame.grid.mpp - frame.side_px / 2)
            yield corners[((corners >= 0) & (corners <= self._last)).all(axis=1)].astype(np.int64)

    def _usable(self, corners: Corners) -> Corners:
        if self._area.fault:
            return corners[:0]
        is_usable = self._tissue.under(corners) >= self._tissue_share
        is_usable &= self._stained.under(corners) >= min(LEAST_STAINED_SHARE, self._tissue_share)
        if self._flaws:
            is_usable &= self._flaws.under(corners) == 0
        corners = corners[is_usable]
        return corners[self._area.coverage.holds(self._frame.centres(corners))]


def _stained(tissue: Tissue) -> CoarseMap:
    darkest, brightest = extremes(tissue.overview)
    if (glass := glass_level(darkest, brightest)) is None:
        return tissue.map
    return replace(tissue.map, cells=darkest <= glass - min(THRESHOLD_BELOW_GLASS))


class _Shares:
    """The share of a map's cells that are set, among those that a tile touches."""

    def __init__(self, map: CoarseMap, frame: TileFrame) -> None:
        self._cell_px, self._side_px = map.cell_um / frame.grid.mpp, frame.side_px
        self._size = np.array(map.cells.shape[::-1])
        self._sums: Any = np.pad(map.cells, (1, 0)).astype(np.int32)
        for axis in (0, 1):
            np.cumsum(self._sums, axis, out=self._sums)

    def under(self, corners: Corners) -> NDArray[np.float64]:
        first = np.minimum(corners // self._cell_px, self._size - 1)
        last = np.minimum(np.ceil((corners + self._side_px) / self._cell_px), self._size)
        (left, top), (right, bottom), sums = first.astype(int).T, last.astype(int).T, self._sums
        inside = sums[bottom, right] - sums[top, right] - sums[bottom, left] + sums[top, left]
        return np.asarray(inside / ((right - left) * (bottom - top)))
