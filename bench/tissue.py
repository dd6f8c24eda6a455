"""Square patches of tissue at 0.25 µm/px, which slides repeat. Without the data they are drawn."""

import math
from functools import cache
from itertools import cycle, islice

import numpy as np
from PIL import Image

from harness import DATA
from slidemeter.benchmark.synthetic import drawn_for
from slidemeter.evaluation.labelled import read_labelled_folder
from slidemeter.evaluation.marked import read_graded_fields
from slidemeter.slides.drawn import draw_tissue

PATCH_PX = 6144
COLON = DATA / "nuclei/consep"
SOURCE = "real" if COLON.is_dir() else "synthetic"


@cache
def patch(kind):
    """`cytospin` is iron-stained, and the others H&E. No model learnt from `unseen` or `fat`."""
    if kind in ("unseen", "fat") and SOURCE == "real":
        return _unseen(kind)
    if SOURCE == "synthetic":
        drawn = drawn_for("hemosiderin" if kind == "cytospin" else "morphometry")
        return _mosaic([drawn], len(drawn))
    if kind == "colon":
        return _mosaic([image.read_rgb() for image in read_labelled_folder(COLON)], 1000)
    if kind == "breast":
        paths = sorted((DATA / "stils/brca_m2c/images").iterdir())
        return _mosaic([_enlarged(np.asarray(Image.open(p))[:320, :320], 640) for p in paths], 640)
    fields = read_graded_fields(DATA / "hemosiderin/fields_recovered")[:36]
    return _mosaic([_enlarged(field.read_rgb(), 1024) for field in fields], 1024)


def _unseen(kind):
    """Whole Aperio tiles across, so that the tiles repeat."""
    if kind == "fat":
        fat = np.asarray(Image.open(DATA / "slides/artefacts/fat.png").convert("RGB"))
        half = np.hstack([fat := _enlarged(fat, 960), fat[:, ::-1]])
        return np.tile(np.vstack([half, half[::-1]]), (3, 3, 1))
    images = [each.read_rgb()[:960, :960] for each in read_labelled_folder(DATA / "nuclei/monuseg")]
    return _mosaic(images, 960)[:5760, :5760]


def nucleus_mask():
    """12 Mpx of labelled nuclei."""
    if SOURCE == "synthetic":
        return draw_tissue(4000, 3000).labels > 0
    masks = [image.read_values() > 0 for image in read_labelled_folder(COLON)[:12]]
    return np.block([masks[row : row + 4] for row in (0, 4, 8)])


def _enlarged(rgb, side):
    return np.asarray(Image.fromarray(rgb).resize((side, side)))


def _mosaic(images, side):
    across, images = math.ceil(PATCH_PX / side), cycle(images)
    rows = [np.hstack([*islice(images, across)]) for _ in range(across)]
    return np.vstack(rows)[:PATCH_PX, :PATCH_PX]
