"""What a notebook shows of a result."""

import numpy as np
import pytest
import shapely
from PIL import ImageColor
from scipy.ndimage import distance_transform_edt
from skimage.segmentation import find_boundaries

import slidemeter
from slidemeter import InputError, UsageError


@pytest.fixture(scope="module")
def measured(drawn):
    return slidemeter.measure(drawn.labels, 0.25, image=drawn.rgb)


def drawn_pixels(picture):
    colours = [ImageColor.getrgb(each) for each in picture.info["legend"].values()]
    return (np.asarray(picture)[:, :, None] == colours).all(axis=3).any(axis=2)


def test_an_overlay_has_the_boxs_pixels_and_its_outlines(measured, drawn):
    picture, part = measured.overlay((700, 300, 1300, 700), size_px=600), np.s_[300:700, 700:1300]
    lines, edges = drawn_pixels(picture), find_boundaries(drawn.labels)[part]
    assert np.array_equal(np.asarray(picture)[~lines], drawn.rgb[part][~lines])
    assert distance_transform_edt(~edges)[lines].max() <= 2
    assert distance_transform_edt(~lines)[edges].max() <= 2


def test_any_box_can_be_drawn(measured, drawn):
    assert measured.overlay((-50, -50, 10.5, 21)).size == (500, 1000)
    assert measured.overlay(shapely.box(0, 0, 5000, 0.1)).size == (1000, 1)
    dots = drawn_pixels(measured.overlay(size_px=200))
    y, x = (measured.objects[["y", "x"]].to_numpy() * dots.shape // drawn.labels.shape).T
    assert dots[y.astype(int), x.astype(int)].all()
    assert dots.mean() < 0.2
    for wrong in ({"box": (9000, 0, 9100, 50)}, {"box": "all"}, {"crop": 1}, {"size_px": 0}):
        with pytest.raises(UsageError):
            measured.overlay(**wrong)


def test_a_loaded_result_draws_the_same_on_the_image_that_it_is_given(scored, slide, drawn):
    loaded, box = slidemeter.load_result(scored.folder), (100, 100, 500, 400)
    assert loaded.overlay(box, image=slide) == scored.overlay(box)
    assert loaded.overlay(box, image=drawn.rgb) == scored.overlay(box)
    assert "overlay(image=...)" in loaded._repr_html_()
    with pytest.raises(InputError, match="the image is 9 x 9 px"):
        loaded.overlay(image=drawn.rgb[:9, :9])


def test_points_are_drawn_as_rings_and_given_as_points(cytospin):
    result = slidemeter.score(cytospin[0], "hemosiderin", roi=(0, 0, 600, 600))
    picture = result.overlay((0, 0, 700, 700))
    assert "marked region" in picture.info["legend"]
    assert len(picture.info["legend"]) > 2
    rows = result.with_geometry()
    assert np.array_equal(shapely.get_coordinates(rows["geometry"]), rows[["x", "y"]])


def test_the_display_has_the_findings_and_keeps_text_as_text(drawn, crop):
    regions = {"<script>": shapely.box(0, 0, 400, 400)}
    result = slidemeter.score(path := crop(), roi=regions)
    page = result._repr_html_()
    assert f"{result.scores['area_sd_um2']:.2f}" in page
    assert all(text in page for text in ("&lt;script&gt;", "research use only", "data:image/jpeg"))
    assert "<script" not in page
    path.unlink()
    assert "There is no picture" in result._repr_html_()


def test_a_result_with_no_score_shows_why():
    result = slidemeter.score(np.full((300, 300, 3), 245, np.uint8), mpp=0.25)
    assert "Not evaluable: no tissue was found" in result._repr_html_()
    assert result.with_geometry().empty
