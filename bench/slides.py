"""The slides that are timed. Each is written once, and kept under build/."""

import math
import os
import shutil
from functools import partial

import numpy as np
from PIL import Image

import formats
from harness import WORK
from slidemeter.assays.morphometry.fields import FIELD_MM2
from slidemeter.benchmark.synthetic import side_px
from tissue import PATCH_PX, SOURCE, patch

# For trying the benchmark itself: every large area and count is divided by this.
SHRINK = float(os.environ.get("BENCH_SHRINK", 1))
READER_MM2 = 9 / SHRINK
SLIDE_MM2 = 25 / SHRINK
RESECTION_MM2 = 64 / SHRINK
CYTOSPIN_MM2 = 75 / SHRINK
REVIEW_MM2 = 160 / SHRINK
WHOLE_MM2 = 400 / SHRINK
FIELD_COUNT = math.ceil(500 / SHRINK)
FORMATS = {
    "TIFF": (".tif", formats.write_tiff),
    "JPEG SVS": (".svs", formats.write_svs),
    "RGB JPEG 2000 SVS": ("-jp2k.svs", formats.write_jpeg_2000_svs),
    "OME-TIFF": (".ome.tif", formats.write_ome),
    "DICOM": ("-dicom", formats.write_dicom),
    "PNG": ("-flat.png", formats.write_png),
}
KINDS = {"morphometry": "colon", "stils": "breast", "regions": "breast", "hemosiderin": "cytospin"}
ASSAY_MM2 = dict.fromkeys(KINDS, SLIDE_MM2) | {"hemosiderin": CYTOSPIN_MM2}


def slide_of(area_mm2, assay="morphometry", format="TIFF"):
    """Tissue that suits the assay, from edge to edge."""
    kind, (ending, write) = KINDS[assay], FORMATS[format]
    name, side = f"{kind}-{area_mm2:g}mm2{ending}", side_px(area_mm2)
    return _kept(name, lambda path: write(formats.Picture(patch(kind), side), path))


def resection(format="JPEG SVS"):
    """A lobed tumour in a rim of fat, with a cleft, on as much glass again."""

    def radius(x, y):
        return np.hypot(x - 0.5, y - 0.5) / (1 + 0.12 * np.sin(5 * np.arctan2(y - 0.5, x - 0.5)))

    def is_tissue(x, y):
        return (radius(x, y) < 0.4) & ((abs(x + 0.4 * y - 0.7) > 0.015) | (y > 0.5))

    def is_fat(x, y):
        return is_tissue(x, y) & (radius(x + 0.04, y + 0.02) > 0.33)

    (ending, write), side = FORMATS[format], side_px(RESECTION_MM2)
    picture = formats.Picture(patch("unseen"), side, is_tissue, patch("fat"), is_fat)
    return _kept(f"resection-{RESECTION_MM2:g}mm2{ending}", partial(write, picture))


def biopsy(assay="morphometry", format="JPEG SVS"):
    """Two slanting needle cores, which cover 2.4% of the largest slide."""

    def is_tissue(x, y):
        across = x - 0.2 * y
        return (abs(y - 0.5) < 0.2) & ((abs(across - 0.25) < 0.015) | (abs(across - 0.6) < 0.015))

    kind, (ending, write) = KINDS[assay], FORMATS[format]
    picture = formats.Picture(patch(kind), side_px(WHOLE_MM2), is_tissue)
    return _kept(f"{kind}-biopsy-{WHOLE_MM2:g}mm2{ending}", partial(write, picture))


def fields():
    """A folder of JPEG images as a camera gives them, each of other pixels and with no scale."""

    def write(folder):
        folder.mkdir()
        side = side_px(FIELD_MM2)
        corners = np.random.default_rng(0).integers(PATCH_PX - side, size=(FIELD_COUNT, 2))
        for number, (top, left) in enumerate(corners):
            field = patch("colon")[top : top + side, left : left + side]
            Image.fromarray(field).save(folder / f"field-{number:03}.jpg", quality=90)

    return _kept(f"{FIELD_COUNT}-fields", write)


def _kept(name, write):
    path = WORK / "slides" / SOURCE / name
    if not path.exists():
        unfinished = WORK / "unfinished"
        shutil.rmtree(unfinished, ignore_errors=True)
        for folder in (unfinished, path.parent):
            folder.mkdir(parents=True, exist_ok=True)
        write(unfinished / name)
        (unfinished / name).rename(path)
    return path
