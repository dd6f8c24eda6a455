"""A file that cannot be trusted gives its cause, and no result."""

import shutil

import numpy as np
import pytest
import tifffile
from PIL import Image

import slidemeter
from slidemeter import InputError
from slidemeter.slides import open_slide
from slidemeter.slides.fingerprint import Fingerprint
from support.inputs import names_in, write_tiff


def zero(path, start, count):
    with path.open("r+b") as file:
        file.seek(start)
        file.write(bytes(count))


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"", "empty"), (b"a,b\n1,2\n", "not a slide"), (b"II*\0" + b"\xff" * 99, "damaged")],
)
def test_not_an_image(tmp_path, content, cause):
    (tmp_path / "a.svs").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        slidemeter.score(tmp_path / "a.svs", mpp=0.25)


@pytest.mark.parametrize("suffix", ["tif", "png", "jpg", "bmp", "webp", "jp2"])
@pytest.mark.parametrize("kept", [0.3, 0.97])
def test_truncated(tmp_path, drawn, suffix, kept):
    Image.fromarray(drawn.rgb[:400, :400]).save(path := tmp_path / f"a.{suffix}")
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(InputError, match="truncated"):
        slidemeter.score(path, mpp=0.25)


@pytest.mark.parametrize("compression", ["jpeg", "zlib", "zstd"])
@pytest.mark.parametrize("place", [0, 0.5])
def test_one_damaged_tile_in_the_middle(tmp_path, drawn, compression, place):
    rgb = drawn.rgb[:768, :768]
    path = write_tiff(tmp_path / "a.tif", rgb, tile=(256, 256), compression=compression)
    with tifffile.TiffFile(path) as tiff:
        start, count = tiff.pages[0].dataoffsets[4], tiff.pages[0].databytecounts[4]
    zero(path, start + int(place * count), count // 2)
    with pytest.raises(InputError, match="damaged"):
        slidemeter.score(path, out=tmp_path / "out")
    assert names_in(tmp_path / "out") == []


def test_a_damaged_tile_of_a_real_slide(tmp_path, data):
    path = tmp_path / "a.svs"
    shutil.copyfile(data / "slides/scanner/CMU-1-Small-Region.svs", path)
    with tifffile.TiffFile(path) as tiff:
        zero(path, tiff.pages[0].dataoffsets[64] + 4096, 4096)
    with pytest.raises(InputError, match="tile at x=960, y=1440"):
        slidemeter.score(path)


@pytest.mark.parametrize("kept", [0.001, 0.25, 0.6, 0.8, 0.99])
@pytest.mark.parametrize("is_preallocated", [False, True])
def test_a_truncated_svs_is_named_so(tmp_path, data, kept, is_preallocated):
    whole = (data / "slides/scanner/CMU-1-Small-Region.svs").read_bytes()
    part = whole[: int(kept * len(whole))]
    (tmp_path / "a.svs").write_bytes(part.ljust(len(whole), b"\0") if is_preallocated else part)
    with pytest.raises(InputError, match=r"^the file is truncated"):
        open_slide(tmp_path / "a.svs")


def test_a_truncated_dicom_slide(tmp_path, data):
    whole = (data / "slides/derived/dicom-full/level-0.dcm").read_bytes()
    (tmp_path / "a.dcm").write_bytes(whole[: len(whole) // 2])
    with pytest.raises(InputError, match="damaged"):
        slidemeter.score(tmp_path / "a.dcm")


@pytest.mark.parametrize("tags", [("ImageWidth", "ImageLength"), ("TileWidth", "TileLength")])
def test_a_header_past_the_limits(tmp_path, tags):
    path = write_tiff(tmp_path / "a.tif", np.zeros((64, 64, 3), np.uint8), tile=(64, 64))
    with tifffile.TiffFile(path, mode="r+") as tiff:
        for tag in tags:
            tiff.pages[0].tags[tag].overwrite(1_600_000, dtype="I")
    with pytest.raises(InputError, match="over the limit"):
        open_slide(path)


@pytest.mark.parametrize("side", [16, 80])
def test_jpeg_tiles_of_another_size_than_the_header_says(tmp_path, drawn, side):
    path = write_tiff(tmp_path / "a.tif", drawn.rgb[:16, :32], tile=(32, 32), compression="jpeg")
    with tifffile.TiffFile(path, mode="r+") as tiff:
        for tag in ("TileLength", "ImageLength"):
            tiff.pages[0].tags[tag].overwrite(side)
    with pytest.raises(InputError, match="its size is not that in the header"):
        slidemeter.score(path)


def test_too_few_bits_a_channel(tmp_path):
    path = write_tiff(tmp_path / "a.tif", np.ones((64, 64, 3), np.uint8), compression="zstd")
    with tifffile.TiffFile(path, mode="r+") as tiff:
        tiff.pages[0].tags["BitsPerSample"].overwrite((3, 3, 3))
    with pytest.raises(InputError, match="3 bits a channel"):
        open_slide(path)


def test_a_png_whose_header_fails_its_checksum(tmp_path, drawn):
    Image.fromarray(drawn.rgb[:400, :400]).save(path := tmp_path / "a.png", dpi=(72, 72))
    zero(path, path.read_bytes().index(b"pHYs") + 4, 4)
    with pytest.raises(InputError, match="damaged"):
        slidemeter.score(path, mpp=0.25, colour="icc")


def test_greyscale_is_refused(tmp_path, drawn):
    with pytest.raises(InputError, match="RGB"):
        open_slide(write_tiff(tmp_path / "a.tif", drawn.rgb[:64, :64, 0]))


def test_a_file_that_changes_while_it_is_read(crop):
    with Fingerprint([crop()]) as fingerprint:
        crop(side=300)
        with pytest.raises(InputError, match="changed"):
            fingerprint.sha256()


def test_a_dicom_level_that_was_cut_short_is_not_passed_over(tmp_path, data):
    shutil.copyfile(data / "slides/derived/dicom-full/level-1.dcm", tmp_path / "level-1.dcm")
    (tmp_path / "level-0.dcm").write_bytes(bytes(100))
    with pytest.raises(InputError, match=r"level-0\.dcm is damaged"):
        open_slide(tmp_path)


def test_a_list_of_files_may_not_point_elsewhere(tmp_path):
    (tmp_path / "a.mrxs").write_bytes(b"preview")
    (tmp_path / "a").mkdir()
    (tmp_path / "a/Slidedat.ini").write_text("[DATAFILE]\nFILE_COUNT = 1\nFILE_0 = ../a.mrxs\n")
    (tmp_path / "b.svs").write_text(
        "[Virtual Microscope Specimen]\nNoLayers=1\nNoJpegColumns=1\nNoJpegRows=1\n"
        "ImageFile=a/../a.mrxs\n"
    )
    for name in ("a.mrxs", "b.svs"):
        with pytest.raises(InputError, match="outside the slide's folder"):
            open_slide(tmp_path / name)
