"""A case as a reader sees it: pixels in a frame of its own, and in assisted rounds the overlay."""

import time
from functools import lru_cache
from pathlib import Path

import numpy as np

from slidemeter.drawing.views import Window
from slidemeter.jobs.refusal import RefusalError
from slidemeter.readings.design import Case, Part
from slidemeter.review.decoders import Decoders
from slidemeter.review.edits import Edits
from slidemeter.review.overlay import overlay
from slidemeter.review.pictures import TILE_PX, as_jpeg
from slidemeter.review.pixels import Source, read_box
from slidemeter.review.rescoring import Revised
from slidemeter.review.sessions import IDLE_S
from slidemeter.review.stored import StoredResult
from slidemeter.slides import Box


class Frames:
    """For any thread. `folder` is the study's."""

    def __init__(self, decoders: Decoders) -> None:
        self._decoders = decoders
        self._used: float | None = None
        self._tiles = lru_cache(128)(self._tile)
        self._result = lru_cache(3)(lambda at: Revised(StoredResult(at, {}), Edits(), None))

    def forget(self) -> None:
        """Give back their memory, and let go of their files."""
        self._used = None
        self._tiles.cache_clear()
        self._result.cache_clear()
        self._decoders.end_idle()

    def close_idle(self) -> None:
        if self._used and time.monotonic() - self._used > IDLE_S:
            self.forget()

    def tile(self, folder: Path, case: Case, halvings: int, column: int, row: int) -> bytes:
        """At the top level, the whole frame is one tile. Between its parts it is black."""
        self._used = time.monotonic()
        return self._tiles(folder, case, halvings, column, row)

    def overlays(self, folder: Path, case: Case, view: Window, px: float) -> list[object]:
        """The model's objects and map in a `view` of the frame, of which `px` make a screen pixel.

        There is one for each part in view, in the pixels of that part's image.
        """
        return [each for part in case.parts if (each := self._overlay(folder, part, view, px))]

    def _overlay(self, folder: Path, part: Part, view: Window, px: float) -> object:
        (x, y), box, image = part.shift, part.box, part.image
        left, top = max(view.left - x, box.left), max(view.top - y, box.top)
        right, bottom = min(view.right - x, box.right), min(view.bottom - y, box.bottom)
        if left >= right or top >= bottom or not image.result:
            return None
        result = self._result(folder / image.result)
        kind, classes = result.stored.assay.objects, result.area.class_overlay(image.crop)
        is_near = bool(kind and px * image.mpp_x <= kind.shown_up_to_mpp)
        layers = overlay(result, image.crop, Window(left, top, right, bottom), is_near)
        return {
            "classes": layers["classes"],
            "objects": layers["objects"],
            "shift": part.shift,
            "box": (box.left, box.top, box.width, box.height),
            "shape_pixel_px": result.stored.images[image.crop].shape_pixel_px,
            "styles": [style._asdict() for style in kind.legend] if kind else [],
            "class_colours": dict(classes.legend) if classes else {},
        }

    def _tile(self, folder: Path, case: Case, halvings: int, column: int, row: int) -> bytes:
        top, left = row * TILE_PX, column * TILE_PX
        width, height = (-(-side >> halvings) for side in case.size_px)
        if halvings > ((max(case.size_px) - 1) // TILE_PX).bit_length() or (
            top >= height or left >= width
        ):
            raise RefusalError("NOT_FOUND", "the case has no such tile")
        tile, step = (
            Box(top, left, min(top + TILE_PX, height), min(left + TILE_PX, width)),
            2**halvings,
        )
        rgb = np.zeros((tile.height, tile.width, 3), np.uint8)
        for part in case.parts:
            (x, y), box = part.at, part.box
            ends = (-(-end // step) for end in (y + box.height, x + box.width))
            seen = Box(y // step, x // step, *ends).clipped(tile)
            if seen.height > 0 and seen.width > 0:
                across, down = box.left // step - x // step, box.top // step - y // step
                moved = Box(*map(sum, zip(seen, (down, across) * 2, strict=True)))
                source = Source(
                    tuple(folder / path for path in part.image.paths), part.image.sha256
                )
                rgb[seen.within(tile)] = self._decoders.call(read_box, source, step, moved)
        return as_jpeg(rgb)
