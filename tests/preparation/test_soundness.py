"""Damage that decodes without an error is still named, and black that is no damage passes."""

import numpy as np
import pytest
import tifffile
from PIL import Image

import slidemeter
from slidemeter import InputError
from slidemeter.evaluation.labelled import read_labelled_folder
from support.inputs import write_tiff
from support.photos import GLASS, framed

TILES = {"tile": (128, 128)}


@pytest.fixture
def rgb(drawn):
    return drawn.rgb[:1000, :1100].copy()


def write_pyramid(path, finest, *others):
    with tifffile.TiffWriter(path) as tiff:
        tiff.write(finest, subifds=len(others), **TILES)
        for level in others:
            tiff.write(level, subfiletype=1, **TILES)
    return path


def reduced(rgb, by):
    return np.asarray(Image.fromarray(rgb).reduce(by))


@pytest.mark.parametrize("layout", [TILES, {"rowsperstrip": 16}, {}], ids=str)
@pytest.mark.parametrize("kept", [0.2, 0.5, 0.93])
def test_a_preallocated_file_that_was_partly_copied(rgb, tmp_path, layout, kept):
    whole = (path := write_tiff(tmp_path / "a.tif", rgb, **layout)).read_bytes()
    path.write_bytes(whole[: int(kept * len(whole))].ljust(len(whole), b"\0"))
    with pytest.raises(InputError, match=r"damaged.*zeros"):
        slidemeter.score(path)


def test_a_bmp_that_was_partly_copied(rgb, tmp_path):
    Image.fromarray(rgb).save(path := tmp_path / "a.bmp")
    whole = path.read_bytes()
    path.write_bytes(whole[: len(whole) // 2].ljust(len(whole), b"\0"))
    with pytest.raises(InputError, match=r"damaged.*zeros"):
        slidemeter.score(path, mpp=0.25)


@pytest.mark.parametrize(
    "lost",
    [np.s_[512:], np.s_[256:384, 384:512], np.s_[384:640], np.s_[384:512, :256]],
    ids=["the last rows", "one tile", "rows between", "at the edge"],
)
def test_tiles_of_zeros(rgb, tmp_path, lost):
    rgb[lost] = 0
    with pytest.raises(InputError, match=r"damaged.*zeros"):
        slidemeter.score(write_tiff(tmp_path / "a.tif", rgb, **TILES))


def test_zeros_that_only_the_finest_level_has(rgb, tmp_path):
    coarse = reduced(rgb, 4)
    rgb[256:384, 384:512] = 0
    with pytest.raises(InputError, match=r"zeros in the midst of tissue, near x=4\d\d, y=2\d\d"):
        slidemeter.score(write_pyramid(tmp_path / "a.tif", rgb, coarse), mpp=0.25)


@pytest.mark.parametrize("layout", [TILES, {}], ids=str)
@pytest.mark.parametrize("margins", [((0, 300), (0, 0)), ((0, 280), (0, 180)), ((0, 0), (256, 0))])
def test_a_black_margin_is_no_damage(rgb, tmp_path, layout, margins):
    path = write_tiff(tmp_path / "a.tif", framed(rgb, 0, margins), **layout)
    assert slidemeter.score(path).status == "scored"


def test_nor_is_what_a_scanner_skipped_on_glass(rgb, tmp_path):
    rgb[256:768, 256:768], rgb[384:640, 384:640] = GLASS, 0
    path = write_pyramid(tmp_path / "a.tif", rgb, reduced(rgb, 4))
    assert slidemeter.score(path, mpp=0.25).status == "scored"


def test_nor_is_a_drop_of_opaque_ink(rgb, tmp_path):
    rgb[np.hypot(*np.ogrid[-500:500, -550:550]) < 170] = 0
    assert slidemeter.score(write_tiff(tmp_path / "a.tif", rgb)).status == "scored"


@pytest.mark.parametrize("level", [0, 1])
@pytest.mark.parametrize(
    "misplace",
    [np.flipud, lambda level: framed(reduced(level, 2), GLASS, ((0, 999), (0, 999)))],
    ids=["flipped", "padded"],
)
def test_a_level_that_shows_other_tissue(data, tmp_path, level, misplace):
    rgb = read_labelled_folder(data / "nuclei/monuseg")[1].read_rgb()
    levels = [reduced(rgb, 2), reduced(rgb, 4)]
    height, width, _ = levels[level].shape
    levels[level] = misplace(levels[level])[:height, :width]
    with pytest.raises(InputError, match=f"the {width} px wide level does not show the same"):
        slidemeter.score(write_pyramid(tmp_path / "a.tif", rgb, *levels), mpp=0.25)


def test_levels_that_are_subsampled_and_not_averaged_agree(rgb, tmp_path):
    path = write_pyramid(tmp_path / "a.tif", rgb, *(rgb[::n, ::n] for n in (2, 4, 8, 16, 32)))
    assert slidemeter.score(path, mpp=0.25).status == "scored"
