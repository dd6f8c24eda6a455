"""Pixels in memory give the numbers that the same pixels give in a file."""

import pickle
import tempfile

import numpy as np
import pytest
import tifffile
from pandas.testing import assert_frame_equal
from PIL import Image, ImageCms
from skimage.measure import regionprops

import slidemeter
from slidemeter import InputError, ScaleError, UsageError
from slidemeter.slides import Box, open_slide
from slidemeter.slides.arrays import ArrayImage


@pytest.fixture(scope="module")
def rgb(drawn):
    return drawn.rgb[:530, :700]


@pytest.fixture(scope="module")
def labels(drawn):
    return drawn.labels[:530, :700]


def pixels_of(slide):
    return slide.levels[0].read(Box(0, 0, slide.height, slide.width))


def test_an_array_scores_as_its_file_does_and_leaves_nothing(rgb, tmp_path, monkeypatch):
    Image.fromarray(rgb).save(tmp_path / "a.png")
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    own, filed = (slidemeter.score(each, mpp=0.25) for each in (rgb, tmp_path / "a.png"))
    assert own.scores["count"] > 20
    assert own.scores == filed.scores
    assert_frame_equal(own.objects, filed.objects)
    assert not list(scratch.iterdir())
    assert pickle.loads(pickle.dumps(own)).overlay() == filed.overlay()


FORMS = {
    "fractions": lambda rgb: rgb / 255,
    "half floats": lambda rgb: (rgb / 255).astype(np.float16),
    "floats": lambda rgb: rgb.astype(np.float32),
    "wide integers": lambda rgb: rgb.astype(np.int64),
    "16 bits, high byte first": lambda rgb: (rgb * np.uint16(257)).astype(">u2"),
    "channels first": lambda rgb: np.moveaxis(rgb, 2, 0),
    "a batch of one": lambda rgb: np.moveaxis(rgb, 2, 0)[None] / np.float32(255),
    "by columns": np.asfortranarray,
    "a view with steps": lambda rgb: rgb[::-1].repeat(2, axis=1)[::-1, ::2],
    "opaque": lambda rgb: np.dstack([rgb / 255, np.ones(rgb.shape[:2])]),
    "PIL": Image.fromarray,
    "PIL with alpha": lambda rgb: Image.fromarray(rgb).convert("RGBA"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_pixels(form, rgb, tmp_path):
    ArrayImage.of(FORMS[form](rgb)).write(tmp_path / "a.tif")
    assert np.array_equal(tifffile.imread(tmp_path / "a.tif"), rgb)


@pytest.mark.parametrize("form", ["alpha", "16 bits", "palette"])
def test_what_must_be_converted_is_converted_as_in_a_file(form, rgb, tmp_path):
    random = np.random.default_rng(0)
    if form == "16 bits":
        given = random.integers(2**16, size=rgb.shape, dtype=np.uint16)
        tifffile.imwrite(path := tmp_path / "a.tif", given, photometric="rgb")
    else:
        alpha = random.integers(256, size=rgb.shape[:2], dtype=np.uint8)
        given = Image.fromarray(np.dstack([rgb, alpha]))
        given = given.quantize(64) if form == "palette" else given
        given.save(path := tmp_path / "a.png")
    assert np.array_equal(pixels_of(ArrayImage.of(given).as_slide()), pixels_of(open_slide(path)))


@pytest.mark.parametrize("size", [(1, 1), (3, 3), (17, 700), (530, 5), (100, 100)])
def test_any_size_can_be_read_back(size, rgb, tmp_path):
    ArrayImage.of(part := rgb[: size[0], : size[1]]).write(tmp_path / "a.tif")
    assert np.array_equal(pixels_of(open_slide(tmp_path / "a.tif")), part)


def test_a_pil_image_keeps_its_profile(rgb, tmp_path):
    image = Image.fromarray(rgb)
    image.info["icc_profile"] = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    ArrayImage.of(image).write(tmp_path / "a.tif")
    with tifffile.TiffFile(tmp_path / "a.tif") as tiff:
        assert tiff.pages.first.iccprofile == image.info["icc_profile"]


@pytest.mark.parametrize(
    ("form", "cause"),
    [
        (lambda rgb: rgb[..., 0], "greyscale"),
        (lambda rgb: rgb[..., :1], "greyscale"),
        (lambda rgb: Image.fromarray(rgb).convert("L"), "greyscale"),
        (lambda rgb: rgb > 100, "give a mask to `measure`"),
        (lambda rgb: rgb[..., :2], r"shape \(530, 700, 2\)"),
        (lambda rgb: rgb[:0], "no pixels"),
        (lambda rgb: (rgb - 128.0) / 60, "no normalisation"),
        (lambda rgb: rgb / 200, "white is unclear"),
        (lambda rgb: rgb * np.uint16(16), "white is unclear"),
        (lambda rgb: np.where(rgb > 200, np.nan, rgb), "NaN"),
        (lambda rgb: np.ma.masked_greater(rgb, 200), "masked"),
        (lambda rgb: rgb.astype(complex), "complex"),
    ],
)
def test_what_is_no_brightfield_image_is_named(form, cause, rgb):
    with pytest.raises(InputError, match=cause):
        slidemeter.score(form(rgb), mpp=0.25)


def test_a_scale_is_never_guessed(rgb, labels):
    image = Image.fromarray(rgb)
    image.info["dpi"] = 101_600, 101_600
    for call, given in [(slidemeter.score, image), (slidemeter.measure, labels)]:
        with pytest.raises(ScaleError, match="mpp="):
            call(given)


def test_arrays_are_the_crops_of_a_case(rgb, tmp_path):
    crops = {"left": rgb[:, :350], "../right": rgb[:, 350:]}
    named = slidemeter.score(crops, mpp=0.25, case=17, out=tmp_path)
    assert [each["name"] for each in named.regions] == ["left.tif", "_right.tif"]
    assert named.folder == tmp_path / "17"
    stacked = slidemeter.score(np.stack([*crops.values()]), mpp=0.25, case="17", out=tmp_path)
    assert (stacked.scores, stacked.folder) == (named.scores, named.folder)


@pytest.mark.parametrize("kind", ["u2", ">i4", "i8", "u8", "f2", "f8", "PIL"])
def test_a_label_image_is_measured_as_by_scikit_image(kind, labels):
    given = Image.fromarray(labels.astype("u2")) if kind == "PIL" else labels.T.astype(kind).T
    objects = slidemeter.measure(given, mpp=0.5).objects
    assert sorted(objects["area_um2"]) == sorted(each.area / 4 for each in regionprops(labels))


def test_a_boolean_mask_is_measured_as_its_file_is(rgb, labels, tmp_path):
    Image.fromarray(labels > 0).save(tmp_path / "mask.png")
    filed = slidemeter.measure(tmp_path / "mask.png", mpp=0.25)
    for given in (labels > 0, (labels > 0)[None], Image.fromarray(labels > 0)):
        assert_frame_equal(slidemeter.measure(given, 0.25, image=rgb).objects, filed.objects)
    classed = np.where(labels > 0, 1 + labels % 2, 0)
    found = slidemeter.measure(classed, mpp=0.25, classes=np.int64(2)).objects
    assert found["area_um2"].sum() == (classed == 2).sum() / 16


@pytest.mark.parametrize(
    ("form", "cause"),
    [
        (lambda labels: (labels > 0) * 0.9, "threshold it"),
        (lambda labels: np.stack([labels == 1, labels == 2, labels == 3]), "merge a stack"),
        (lambda labels: np.where(labels > 0, np.inf, 0), "infinite"),
    ],
)
def test_what_is_no_mask_is_named(form, cause, labels):
    with pytest.raises(InputError, match=cause):
        slidemeter.measure(form(labels), mpp=0.25)


@pytest.mark.parametrize("call", [slidemeter.score, slidemeter.measure])
def test_no_wrong_argument_gets_a_raw_error(call, rgb):
    keys = [*call.__kwdefaults__, "mpp", "path", "unknown" if call is slidemeter.score else "mpp"]
    for key in keys:
        for wrong in (object(), [[object()]], b"x", np.zeros((2, 2), complex)):
            given = {"path": rgb, "mpp": 0.25, key: wrong}
            with pytest.raises((UsageError, InputError)):
                call(**given)


def test_dir_lists_the_api():
    assert {"score", "measure", "load_result", "Result", "study"} <= {*dir(slidemeter)}
    assert "os" not in dir(slidemeter)
    assert all(getattr(slidemeter, name) for name in dir(slidemeter))
