"""A slide's tiles as a folder of images and masks, with an index."""

import csv
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import shapely
from PIL import Image

from slidemeter.annotations.classes import is_named
from slidemeter.annotations.geometry import polygonal
from slidemeter.annotations.outlines import filled
from slidemeter.files import locked, staging_in
from slidemeter.pipeline.detection import Progress
from slidemeter.pipeline.parallel import in_order
from slidemeter.pipeline.tiler import Origin, TiledSlide, Tiler
from slidemeter.sheets import SlideRow
from slidemeter.slides import Box, Grid, Pixels

ORIGIN_FILE = "tiles.json"
INDEX_FILE = "index.csv"
INDEX_COLUMNS = ("image", "mask", "x", "y", "width_px", "height_px", "mpp", "tissue_share")
TISSUE = 1
FIRST_CLASS = 2
_TILES_AHEAD_PER_THREAD = 3


def write_tiles(
    tiler: Tiler, row: SlideRow, folder: Path, progress: Progress
) -> tuple[Origin, bool]:
    """Make the folder, whole or not at all. Also returns whether it was there already."""
    if folder.exists():
        stored = file.read_bytes() if (file := folder / ORIGIN_FILE).is_file() else b""
        return tiler.unchanged(row, stored, folder), True
    with staging_in(folder.parent) as staging:
        with tiler.opened(row) as slide:
            _write(tiler, slide, staging.folder, progress)
        (staging.folder / ORIGIN_FILE).write_bytes(
            msgspec.json.format(msgspec.json.encode(slide.origin), indent=1)
        )
        with locked(folder.parent):
            if not folder.exists():  # another run may have made it meanwhile
                staging.publish(folder.name)
                return slide.origin, False
    return write_tiles(tiler, row, folder, progress)


def _write(tiler: Tiler, slide: TiledSlide, folder: Path, progress: Progress) -> None:
    frame, done = slide.frame, 0
    masks, size_px = _Masks(slide, tiler.tiling.roi_classes), frame.side_px * frame.level0_px
    (folder / "images").mkdir()
    (folder / "masks").mkdir()

    def write(grid: Grid, tile: tuple[Box, float]) -> list[object]:
        (box, share), recolour = tile, slide.area.recolour
        x, y = frame.corners_at_level0(np.array([box.left, box.top])).tolist()
        names, pixels = (f"images/{x}_{y}.png", f"masks/{x}_{y}.png"), grid.read(box)
        pictures = recolour(pixels) if recolour else pixels, masks.of(box)
        for name, picture in zip(names, pictures, strict=True):
            Image.fromarray(picture).save(folder / name, compress_level=1)
        return [*names, x, y, *size_px.round(2).tolist(), grid.mpp, round(share, 3)]

    with (folder / INDEX_FILE).open("w", newline="") as file:
        (index := csv.writer(file)).writerow(INDEX_COLUMNS)
        for corners in slide.in_parts():
            boxes = [tile.window for tile in frame.tiles(corners)]
            tiles = zip(boxes, slide.placer.tissue_shares(corners).tolist(), strict=True)
            work = partial(write, frame.grid.for_reading(boxes))
            ahead = _TILES_AHEAD_PER_THREAD * tiler.threads
            with closing(in_order(tiler.pool, work, tiles, ahead)) as written:
                for cells in written:
                    index.writerow(cells)
                    progress(done := done + 1, len(slide.corners))


class _Masks:
    """0 is glass and 1 tissue. A marked region has the place of its class, from 2."""

    def __init__(self, slide: TiledSlide, classes: Sequence[str]) -> None:
        self._frame, self._tissue, marking = (
            slide.frame,
            slide.area.clean,
            slide.frame.image.marking,
        )
        # The smaller of two regions lies on top.
        regions = sorted(marking.regions if marking else (), key=lambda region: -region.area.area)
        self._areas = shapely.STRtree([region.area for region in regions])
        self._codes = [
            FIRST_CLASS
            + next((i for i, c in enumerate(classes) if is_named(r.classification, c)), 0)
            for r in regions
        ]

    def of(self, box: Box) -> Pixels:
        rows, columns = np.ogrid[box.top : box.bottom, box.left : box.right]
        mpp, pixel_px = self._frame.grid.mpp, self._frame.level0_px
        mask = TISSUE * self._tissue.at((columns + 0.5) * mpp, (rows + 0.5) * mpp).astype(np.uint8)
        corners: Any = np.array([[box.left, box.top], [box.right, box.bottom]]) * pixel_px
        for index in np.sort(self._areas.query(shapely.box(*corners.flat))):
            part = polygonal(shapely.clip_by_rect(self._areas.geometries[index], *corners.flat))
            if not part.is_empty:
                moved = shapely.transform(part, lambda points: points - corners[0])
                mask[filled([moved], tuple(pixel_px), mask.shape)] = self._codes[index]
        return mask
