"""Pictures of a scored image, for its report."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
from PIL import Image

from slidemeter.drawing.views import Layer, Window
from slidemeter.pages import jpeg_address, overlay_address
from slidemeter.preparation.coarse_map import ClassMap, CoarseMap
from slidemeter.preparation.tissue import Tissue
from slidemeter.results.record import ImageRecord
from slidemeter.slides import Box, Grid, Scale, Slide

THUMBNAIL_PX = 1000
SMALLEST_THUMBNAIL_PX = 400
_VEIL = ((0, 0, 0, 0), (110, 118, 130, 70))

ARTEFACT_COLOURS = {
    "ink": (255, 230, 0),
    "fold": (255, 120, 0),
    "blur": (0, 200, 255),
    "edge": (0, 230, 110),
    "on_glass": (90, 90, 90),
}


class Pictures:
    """Reads an image's pixels for its report.

    `opener` gives the slide. Without one, as for a bare mask, there are no layers. A stored
    result has only the map of its `tissue`, and no overview.
    """

    def __init__(
        self,
        image: ImageRecord,
        opener: Callable[[], Slide] | None,
        tissue: Tissue | CoarseMap | None,
        artefacts: ClassMap | None = None,
    ) -> None:
        self._image, self._opener = image, opener
        self._tissue = tissue.map if isinstance(tissue, Tissue) else tissue
        self._overview = tissue.overview if isinstance(tissue, Tissue) else None
        self._artefacts = artefacts
        self._slide: Slide | None = None

    @contextmanager
    def opened(self) -> Iterator[None]:
        self._slide = self._opener() if self._opener else None
        try:
            yield
        finally:
            self._slide = None

    def thumbnail(self) -> list[Layer]:
        """The whole image, and a veil over what is not tissue."""
        image, tissue, overview = self._image, self._tissue, self._overview
        if tissue and overview is not None and max(overview.shape) >= SMALLEST_THUMBNAIL_PX:
            reduction = math.ceil(max(overview.shape) / (1.5 * THUMBNAIL_PX))
            rgb = np.asarray(Image.fromarray(overview).reduce(reduction))
            layers = [self._placed(jpeg_address(rgb), rgb, tissue.cell_um * reduction)]
        else:
            halvings = math.ceil(math.log2(max(image.width_px, image.height_px) / THUMBNAIL_PX))
            layers = self.view(Window.whole(image), image.mpp * 2 ** max(halvings, 0))
        if tissue and not tissue.cells.all():
            glass = ~tissue.cells
            layers.append(
                self._placed(overlay_address(glass.view(np.uint8), _VEIL), glass, tissue.cell_um)
            )
        if (flaws := self._artefacts) and tissue and flaws.cells.any():
            palette = [(0, 0, 0, 0), *((*ARTEFACT_COLOURS[name], 230) for name in flaws.classes)]
            y, x = np.ogrid[: len(flaws.cells), : flaws.cells.shape[1]]
            is_stripe = (x + y) // (max(flaws.cells.shape) // 100 + 1) % 2 == 0
            shown = flaws.cells * (tissue.cells & is_stripe)
            layers.append(self._placed(overlay_address(shown, palette), shown, flaws.cell_um))
        return layers

    def view(self, window: Window, mpp: float) -> list[Layer]:
        if self._slide is None:
            return []
        image = self._image
        grid = Grid(self._slide, Scale(image.mpp_x, image.mpp_y, image.mpp_source), mpp)
        x, y = image.mpp_x / mpp, image.mpp_y / mpp
        box = Box(
            math.floor(window.top * y),
            math.floor(window.left * x),
            math.ceil(window.bottom * y),
            math.ceil(window.right * x),
        ).clipped(Box(0, 0, grid.height, grid.width))
        if min(box.height, box.width) < 1:
            return []
        address = jpeg_address(grid.read(box))
        return [Layer(address, box.left / x, box.top / y, box.width / x, box.height / y)]

    def _placed(self, address: str, pixels: np.ndarray, pixel_um: float) -> Layer:
        height_um, width_um = (size * pixel_um for size in pixels.shape[:2])
        return Layer(address, 0, 0, width_um / self._image.mpp_x, height_um / self._image.mpp_y)
