"""Each layout gives back the pixels that were written."""

import numpy as np
import pytest
import tifffile
from PIL import Image

from slidemeter import InputError, ScaleError, UsageError
from slidemeter.slides import Box, Grid, Scale, find_slides, open_slide, resolve_scale
from slidemeter.slides.vips import write_pyramid
from support.inputs import write_tiff

# ImageJ's tables for a red, a green and a blue channel.
RAMPS = np.eye(3, dtype="u1")[..., None] * np.arange(256, dtype="u1")


@pytest.fixture
def rgb(drawn):
    return drawn.rgb[:301, :415]


def pixels_of(path, level=0):
    level = open_slide(path).levels[level]
    return level.read(Box(0, 0, level.height, level.width))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"rowsperstrip": 7, "compression": "lzw"},
        {"rowsperstrip": 7, "compression": "zstd"},
        {"tile": (64, 128), "compression": "zlib", "predictor": True},
        {"tile": (64, 64), "compression": "zstd", "bigtiff": True},
        {"tile": (64, 64), "compression": "jpeg2000", "compressionargs": {"reversible": True}},
        {"tile": (64, 64), "byteorder": ">"},
    ],
    ids=str,
)
def test_lossless_tiff(tmp_path, rgb, options):
    assert np.array_equal(pixels_of(write_tiff(tmp_path / "a.tif", rgb, **options)), rgb)


@pytest.mark.parametrize("tile", [None, (64, 64)])
def test_separate_planes(tmp_path, rgb, tile):
    planes = np.moveaxis(rgb, 2, 0)
    path = write_tiff(tmp_path / "a.tif", planes, tile=tile, photometric="rgb", planarconfig=2)
    assert np.array_equal(pixels_of(path), rgb)


def test_sixteen_bits(tmp_path, rgb):
    path = write_tiff(tmp_path / "a.tif", rgb.astype(np.uint16) * 257, photometric="rgb")
    assert np.array_equal(pixels_of(path), rgb)


@pytest.mark.parametrize("suffix", ["png", "jpg"])
def test_plain_images_match_pillow(tmp_path, rgb, suffix):
    Image.fromarray(rgb).save(path := tmp_path / f"a.{suffix}", subsampling=0)
    assert np.abs(pixels_of(path) - np.asarray(Image.open(path), int)).max() <= 2


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_transparent_is_glass(tmp_path, rgb, suffix):
    rgba = np.dstack([rgb, np.full(rgb.shape[:2], 255, np.uint8)])
    rgba[:100] = 0
    Image.fromarray(rgba).save(path := tmp_path / f"a.{suffix}")
    assert (pixels_of(path)[:100] == 255).all()
    assert np.array_equal(pixels_of(path)[100:], rgb[100:])


def test_an_unwritten_tile_is_glass(tmp_path, rgb):
    tiles = iter([rgb[:64, :64], None])
    tifffile.imwrite(tmp_path / "a.tif", tiles, shape=(64, 128, 3), dtype="u1", tile=(64, 64))
    assert np.array_equal(pixels_of(tmp_path / "a.tif")[:, :64], rgb[:64, :64])
    assert (pixels_of(tmp_path / "a.tif")[:, 64:] == 255).all()


def test_ome_pyramid_in_sub_directories(tmp_path, rgb):
    sizes = {"PhysicalSizeX": 250, "PhysicalSizeY": 250}
    units = {"PhysicalSizeXUnit": "nm", "PhysicalSizeYUnit": "nm"}
    with tifffile.TiffWriter(path := tmp_path / "a.ome.tif") as tiff:
        tiff.write(rgb, tile=(64, 64), subifds=1, metadata=sizes | units)
        tiff.write(rgb[::2, ::2], tile=(64, 64), subfiletype=1)
    assert np.array_equal(pixels_of(path, 1), rgb[::2, ::2])
    assert resolve_scale(open_slide(path).stated_scale, None).mpp == 0.25


@pytest.mark.parametrize("name", ["a[page=1].tif", "a.tif[0]", "é 🔬.png", "-a"])
def test_a_name_is_only_a_name(tmp_path, rgb, name):
    assert np.array_equal(pixels_of(write_tiff(tmp_path / name, rgb)), rgb)


@pytest.mark.parametrize("tile", [None, (64, 64)])
def test_a_replaced_file_gives_its_new_pixels(tmp_path, rgb, tile):
    for pixels in (rgb, 255 - rgb):
        assert np.array_equal(pixels_of(write_tiff(tmp_path / "a.tif", pixels, tile=tile)), pixels)


def test_the_coarsest_level_that_suffices_is_used(tmp_path, drawn):
    write_pyramid(drawn.rgb[:1024, :1024], tmp_path / "a.tif", 0.25)
    slide = open_slide(tmp_path / "a.tif")
    scale = resolve_scale(slide.stated_scale, None)
    assert [Grid(slide, scale, mpp).level.width for mpp in (0.4, 0.5, 1.5)] == [1024, 512, 256]


@pytest.mark.parametrize("mpp", [0.17, 0.25, 0.41, 0.55])
def test_resampling_does_not_depend_on_the_box(tmp_path, rgb, mpp):
    grid = Grid(open_slide(write_tiff(tmp_path / "a.tif", rgb)), Scale(mpp, mpp, "test"), 0.5)
    whole, part = Box(-8, -8, grid.height + 8, grid.width + 8), Box(13, 37, 90, grid.width + 3)
    assert np.array_equal(grid.read(whole)[part.within(whole)], grid.read(part))


@pytest.mark.parametrize("mpp", [None, 25400 / 72, 25400 / 96, 25400 / 300, 1000, 0.005])
def test_scale_is_never_guessed(tmp_path, rgb, mpp):
    stated = open_slide(write_tiff(tmp_path / "a.tif", rgb, mpp)).stated_scale
    with pytest.raises(ScaleError, match="give the true scale"):
        resolve_scale(stated, None)
    assert resolve_scale(stated, 0.3) == Scale(0.3, 0.3, "--mpp")


@pytest.mark.parametrize("mpp", [0, -1, float("nan"), float("inf")])
def test_an_impossible_scale_is_a_wrong_call(mpp):
    with pytest.raises(UsageError, match="plausible"):
        resolve_scale(None, mpp)


def test_a_folder_gives_no_picture_of_a_label(crop, tmp_path):
    slide, label = crop("a.tif"), crop("a_Label.tif", side=128)
    assert find_slides([tmp_path]) == [slide]
    assert find_slides([label]) == [label]


@pytest.mark.parametrize("suffix", ["bmp", "webp", "jp2", "j2k"])
def test_other_photos(tmp_path, rgb, suffix):
    Image.fromarray(rgb).save(path := tmp_path / f"a.{suffix}", lossless=True)
    assert np.array_equal(pixels_of(path), rgb)
    with pytest.raises(ScaleError):
        resolve_scale(open_slide(path).stated_scale, None)


@pytest.mark.parametrize(
    ("order", "options"),
    [
        ("RGB", {"ome": True}),
        ("RGB", {"ome": True, "tile": (64, 64), "compression": "zlib"}),
        ("BGR", {"ome": True, "metadata": {"Channel": {"Name": ["Blue", "Green", "Red"]}}}),
        ("GBR", {"ome": True, "metadata": {"Channel": {"Color": [16711935, 65535, -16776961]}}}),
        ("RGB", {"imagej": True, "metadata": {"mode": "composite"}}),
        ("BRG", {"imagej": True, "metadata": {"LUTs": [*RAMPS[[2, 0, 1]]]}}),
        ("RGB", {"planarconfig": "separate"}),
    ],
)
@pytest.mark.parametrize("scale", [np.uint8(1), np.uint16(257)])
def test_three_grey_channels_are_rgb(tmp_path, rgb, order, options, scale):
    planes = np.array([rgb[..., "RGB".index(channel)] for channel in order]) * scale
    metadata = {"axes": "CYX"} | options.get("metadata", {})
    options = options | {"metadata": metadata, "photometric": "minisblack"}
    tifffile.imwrite(tmp_path / "a.tif", planes, **options)
    assert np.array_equal(pixels_of(tmp_path / "a.tif"), rgb)


def test_a_pyramid_of_three_grey_channels_in_jpeg(tmp_path, rgb):
    options = {"tile": (64, 64), "compression": "jpeg", "photometric": "minisblack"}
    with tifffile.TiffWriter(path := tmp_path / "a.ome.tif") as tiff:
        tiff.write(np.moveaxis(rgb, 2, 0), subifds=1, metadata={"axes": "CYX"}, **options)
        tiff.write(np.moveaxis(rgb[::2, ::2], 2, 0), subfiletype=1, **options)
    assert np.abs(pixels_of(path, 1) - rgb[::2, ::2].astype(int)).mean() < 2


def test_three_focal_planes_are_not_colours(tmp_path, rgb):
    options = {"photometric": "minisblack", "metadata": {"axes": "ZYX"}}
    tifffile.imwrite(tmp_path / "a.ome.tif", np.moveaxis(rgb, 2, 0), **options)
    with pytest.raises(InputError, match="stack of planes"):
        open_slide(tmp_path / "a.ome.tif")


@pytest.mark.parametrize(
    ("standard", "habit"),
    [
        (b"\x03\x11\x00\x3f\x00", b"\x03\x11\x00\x00\x00"),
        (b"JFIF\x00\x01", b"JFIF\x00\x02"),
        (b"\xff\xdb", b"\x00\x00\xff\xdb"),
    ],
    ids=["scan header", "version", "padding"],
)
def test_a_cameras_odd_jpeg_header_is_harmless_and_hides_no_damage(tmp_path, rgb, standard, habit):
    Image.fromarray(rgb).save(plain := tmp_path / "plain.jpg")
    odd = plain.read_bytes().replace(standard, habit, 1)
    assert odd != plain.read_bytes()
    (tmp_path / "odd.jpg").write_bytes(odd)
    assert np.array_equal(pixels_of(tmp_path / "odd.jpg"), pixels_of(plain))
    (tmp_path / "odd.jpg").write_bytes(odd[:4000] + odd[8000:])
    with pytest.raises(InputError, match="damaged"):
        open_slide(tmp_path / "odd.jpg")


def test_the_real_examples_of_both(data):
    faults = data / "faults"
    phone, plain = (pixels_of(faults / f"phone-jpeg/{name}.jpg") for name in ("phone", "plain"))
    assert np.array_equal(phone, plain)
    channels = faults / "three-channels/channels.ome.tif"
    assert resolve_scale(open_slide(channels).stated_scale, None).mpp == 0.25
    plain = pixels_of(faults / "three-channels/plain.jpg")
    assert np.abs(pixels_of(channels) - plain.astype(int)).mean() < 4
