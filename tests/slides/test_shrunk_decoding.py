"""A level that its codec shrinks shows what the whole level does, in the same place."""

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageFile
from scipy import ndimage

from slidemeter import InputError
from slidemeter.slides import Box, Grid, Scale, jpeg, open_slide

SCALE = Scale(0.25, 0.25, "")
CODECS = {
    "jpeg": {"compression": "jpeg", "compressionargs": {"level": 95, "outcolorspace": "rgb"}},
    "jpeg2000": {"compression": "jpeg2000", "compressionargs": {"reversible": True}},
}


def written(rgb, path, codec):
    tifffile.imwrite(path, rgb, tile=(240, 240), photometric="rgb", **CODECS[codec])
    return path


def of_streams(rgb, path, codec, encode):
    """`encode` is given each tile's pixels, without padding, and its number."""
    corners = [(y, x) for y in range(0, len(rgb), 240) for x in range(0, rgb.shape[1], 240)]
    tiles = (rgb[y : y + 240, x : x + 240].copy() for y, x in corners)
    layout = {"shape": rgb.shape, "dtype": rgb.dtype, "tile": (240, 240), "photometric": "rgb"}
    tifffile.imwrite(path, map(encode, tiles, range(len(corners))), compression=codec, **layout)
    return path


def j2k(pixels, **options):
    return imagecodecs.jpeg2k_encode(pixels, codecformat="j2k", **options)


def whole(path, mpp):
    grid = Grid(open_slide(path), SCALE, mpp)
    return grid, grid.read(Box(0, 0, grid.height, grid.width))


@pytest.mark.parametrize("factor", [2, 4, 8])
def test_a_shrunk_jpeg_is_the_mean_of_each_square(drawn, tmp_path, factor):
    path = written(drawn.rgb[:515, :701], tmp_path / "a.tif", "jpeg")
    grid, found = whole(path, 0.25 * factor)
    expected = np.asarray(Image.fromarray(tifffile.imread(path)).reduce(factor))
    assert grid.level.width == 701 // factor
    assert np.abs(found[:-1, :-1] - expected[:-1, :-1].astype(int)).mean() < 0.5
    # The last column is half padding in the file, which must not darken it.
    assert abs(found[:, -1].mean() - expected[:, -1].mean()) < 5


@pytest.mark.parametrize("codec", CODECS)
@pytest.mark.parametrize("mpp", [0.47, 0.5, 0.53, 1.0])
def test_a_spot_keeps_its_place(tmp_path, codec, mpp):
    y, x = np.mgrid[:480, :480] + 0.5
    spot = 200 * np.exp(-((y - 131.3) ** 2 + (x - 340.8) ** 2) / 300)
    rgb = np.rint(np.dstack([spot] * 3)).astype(np.uint8)
    grid, found = whole(written(rgb, tmp_path / "a.tif", codec), mpp)
    centre = (np.array(ndimage.center_of_mass(found[..., 1])) + 0.5) * mpp / 0.25
    assert grid.level.width < 480
    assert centre == pytest.approx([131.3, 340.8], abs=0.1)


def test_jpeg_2000_of_one_resolution_is_decoded_whole(drawn, tmp_path):
    arguments = {"reversible": True, "resolutions": 1}
    rgb, path = drawn.rgb[:480, :480], tmp_path / "a.tif"
    tifffile.imwrite(path, rgb, tile=(240, 240), compression="jpeg2000", compressionargs=arguments)
    expected = np.asarray(Image.fromarray(rgb).reduce(2))
    assert np.abs(whole(path, 0.5)[1] - expected.astype(int)).max() <= 1


def test_a_real_jpeg_2000_slide_is_halved(data):
    path = data / "slides/scanner/tcga-cr-7395-jp2k.svs"
    grid, box = Grid(open_slide(path), SCALE, 0.5), Box(800, 800, 1100, 1100)
    stored = open_slide(path).levels[0].read(Box(*(2 * side for side in box)))
    expected = np.asarray(Image.fromarray(stored).reduce(2)).astype(int)
    assert grid.level.width == 4443 // 2
    assert np.abs(grid.read(box) - expected).mean() < 0.2 * expected.std()


@pytest.mark.parametrize("codec", CODECS)
def test_a_cut_tile_is_refused(drawn, tmp_path, codec, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)  # as many a notebook does
    path = written(drawn.rgb[:480, :480], tmp_path / "a.tif", codec)
    with tifffile.TiffFile(path, mode="r+") as tiff:
        *others, last = tiff.pages.first.databytecounts
        tiff.pages.first.tags["TileByteCounts"].overwrite([*others, last // 20])
    with pytest.raises(InputError, match="x=240, y=240"):
        whole(path, 0.5)


UNUSUAL_TILES = {
    "lossless": ("jpeg", lambda rgb, n: imagecodecs.jpeg8_encode(rgb, lossless=True)),
    "4:2:0": ("jpeg", lambda rgb, n: imagecodecs.jpeg8_encode(rgb, 98, subsampling="420")),
    "4:2:2": ("jpeg", lambda rgb, n: imagecodecs.jpeg8_encode(rgb, 98, subsampling="422")),
    "signed": ("jpeg2000", lambda rgb, n: j2k(rgb.view(np.int8))),
    "deep": ("jpeg2000", lambda rgb, n: j2k(rgb.astype(np.uint16))),
    "one without wavelets": ("jpeg2000", lambda rgb, n: j2k(rgb, resolutions=1 if n == 1 else 2)),
    "narrow": ("jpeg2000", lambda rgb, n: j2k(rgb)),
}


@pytest.mark.parametrize("kind", UNUSUAL_TILES)
def test_unusual_tiles_shrink_to_what_they_show(tmp_path, kind):
    y, x = np.mgrid[:261, :483]
    waves = np.dstack([np.sin(x / 19), np.sin(y / 17), np.sin((x + y) / 31)])
    rgb = np.rint(130 + 100 * waves).astype(np.uint8)
    found = whole(of_streams(rgb, tmp_path / "a.tif", *UNUSUAL_TILES[kind]), 0.5)[1]
    errors = np.abs(found - np.asarray(Image.fromarray(rgb).reduce(2)).astype(int))
    assert errors[:, :240].mean() < 1 + (":" in kind)
    assert errors.max() < 20


def test_a_grey_tile_among_coloured_ones_is_refused(drawn, tmp_path):
    def encode(rgb, number):
        return j2k(rgb[..., 0].copy() if number == 1 else rgb)

    path = of_streams(drawn.rgb[:240, :480], tmp_path / "a.tif", "jpeg2000", encode)
    with pytest.raises(InputError, match="x=240, y=0"):
        whole(path, 0.5)


def test_a_lossless_jpeg_is_checked_at_its_whole_size(drawn):
    stream = imagecodecs.jpeg8_encode(drawn.rgb[:480, :480, 0].copy(), lossless=True)
    jpeg.check(stream)
    with pytest.raises(ValueError, match="end of"):
        jpeg.check(stream[: len(stream) // 2])


@pytest.mark.parametrize("mpp", [0.25, 0.5])
def test_a_jpeg_2000_tile_that_ends_in_zeros_is_refused(drawn, tmp_path, mpp):
    def encode(rgb, number):
        stream = j2k(rgb)
        return stream[:2000].ljust(len(stream), b"\0") if number == 1 else stream

    path = of_streams(drawn.rgb[:240, :480], tmp_path / "a.tif", "jpeg2000", encode)
    with pytest.raises(InputError, match="x=240, y=0"):
        whole(path, mpp)
