"""What assays ask of a map of tissue classes."""

from collections.abc import Sequence

import numpy as np

import slidemeter_kernels as kernels
from slidemeter.annotations.outlines import filled
from slidemeter.annotations.regions import Region
from slidemeter.preparation.coarse_map import ClassMap, Mask
from slidemeter.results.record import ImageRecord

TUMOUR_REACH_UM = 200.0
SMALLEST_TUMOUR_MM2 = 0.002


def associated_stroma(classes: ClassMap) -> Mask:
    return near_tumour(classes) & classes.of("stroma")


def near_tumour(classes: ClassMap) -> Mask:
    """The cells near a piece of tumour that is more than a speck."""
    pieces = kernels.components(kernels.mask_runs(classes.of("tumour")))
    pieces = pieces.where(pieces.areas() * classes.cell_um**2 / 1e6 >= SMALLEST_TUMOUR_MM2)
    tumour = np.zeros(classes.cells.shape, np.uint8)
    kernels.paint(pieces, np.ones(len(pieces)), tumour)
    return kernels.within_distance(tumour, TUMOUR_REACH_UM / classes.cell_um)


def region_cells(regions: Sequence[Region], image: ImageRecord, classes: ClassMap) -> Mask:
    """The map's cells whose centres lie in any of the regions, or all if there are none."""
    if not regions:
        return np.ones(classes.cells.shape, bool)
    areas = [region.area for region in regions]
    return filled(areas, image.size_px(classes.cell_um), classes.cells.shape)
