"""Every real file is read with its true colours and scale, or refused with its cause."""

import csv

import numpy as np
import openslide
import pytest
import tifffile
from PIL import Image

from slidemeter import InputError, ScaleError
from slidemeter.slides import Box, find_slides, open_slide, resolve_scale, slide_name

REFUSED = {
    "dicom/cmu1-wrong-photometric": "colour space",
    "dicom/cmu1-ybr-full": "colour space",
    "unreadable/Mirax2-Fluorescence-1.mrxs": "MRXS",
    "unreadable/fluorescence-rgb.czi": "CZI",
}


def reference_pixels(path):
    """By another library than the one that reads the file, where there is one."""
    if path.suffix in (".png", ".jpg"):
        image = Image.open(path).convert("RGBA")
    elif path.suffix == ".dcm" or path.name in ("CMU-1-Small-Region.svs", "cmu1-pyramid.tif"):
        slide = openslide.OpenSlide(path)
        image = slide.read_region((0, 0), 0, slide.dimensions)
    else:
        return tifffile.imread(path, key=0)[..., :3]
    return np.asarray(Image.alpha_composite(Image.new("RGBA", image.size, "white"), image))[..., :3]


def test_every_readable_file(data):
    with (data / "slides/index.csv").open() as index:
        rows = [
            r for r in csv.DictReader(index) if not r["file"].startswith(("unreadable", *REFUSED))
        ]
    rows = [row for row in rows if "level-1" not in row["file"] and "level-2" not in row["file"]]
    assert len(rows) > 25
    for row in rows:
        path = data / "slides" / row["file"]
        slide = open_slide(path)
        assert (slide.width, slide.height) == (float(row["width"]), float(row["height"])), path
        pixels = slide.levels[0].read(Box(0, 0, slide.height, slide.width))
        assert np.abs(pixels.astype(np.int16) - reference_pixels(path)).mean() < 1.5, path
        if row["mpp"] in ("", "0.00499"):
            with pytest.raises(ScaleError):
                resolve_scale(slide.stated_scale, None)
        else:
            mpp = resolve_scale(slide.stated_scale, None).mpp
            assert mpp == pytest.approx(float(row["mpp"]), rel=2e-3), path


@pytest.mark.parametrize(
    "name", ["tiff/cmu1-jp2k-34712.tiff", "derived/dicom-full", "derived/cmu1-pyramid.tif"]
)
def test_conversions_keep_the_colours_of_their_source(data, name):
    box = Box(1000, 900, 1500, 1400)
    source, converted = (
        open_slide(data / "slides" / each).levels[0].read(box).mean(axis=(0, 1))
        for each in ("scanner/CMU-1-Small-Region.svs", name)
    )
    assert np.abs(source - converted).max() < 2


@pytest.mark.parametrize(("name", "cause"), REFUSED.items())
def test_refused_files(data, name, cause):
    with pytest.raises(InputError, match=cause):
        open_slide(data / "slides" / name)


def test_a_dicom_series_is_one_slide_named_for_its_folder(data):
    (found,) = find_slides((data / "slides/derived/dicom-full").iterdir())
    assert slide_name(found) == "dicom-full"
