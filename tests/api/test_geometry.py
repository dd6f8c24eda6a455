"""Regions and outlines in memory, and a result's own as Shapely geometry."""

import json

import numpy as np
import pandas as pd
import pytest
import shapely

import slidemeter
from slidemeter import InputError, UsageError
from slidemeter.api.geometry import as_geojson

LEFT, RIGHT = shapely.box(0, 0, 1000, 2000), shapely.Point(1600, 1000).buffer(500)


class Described:
    def __init__(self, stored):
        self.__geo_interface__ = stored


def feature(geometry, **properties):
    return {"type": "Feature", "geometry": geometry.__geo_interface__, "properties": properties}


COLLECTION = {
    "type": "FeatureCollection",
    "features": [feature(LEFT, name="a"), feature(RIGHT, name="b")],
}


@pytest.fixture(scope="module")
def from_file(drawn, tmp_path_factory):
    (path := tmp_path_factory.mktemp("roi") / "roi.geojson").write_text(json.dumps(COLLECTION))
    return slidemeter.measure(drawn.labels, 0.25, roi=path)


@pytest.mark.parametrize(
    "roi",
    [
        {"a": LEFT, "b": RIGHT},
        pd.Series({"a": LEFT, "b": RIGHT}),
        pd.DataFrame({"geometry": [LEFT, RIGHT], "name": ["a", "b"], "class": [None, np.nan]}),
        pd.DataFrame({"geometry": [LEFT, RIGHT]}, index=["a", "b"]),
        COLLECTION,
        COLLECTION["features"],
        Described(COLLECTION),
    ],
)
def test_named_regions_score_as_their_file_does(roi, drawn, from_file):
    assert slidemeter.measure(drawn.labels, 0.25, roi=roi).regions == from_file.regions


def test_bare_geometry_and_a_box_are_regions(drawn, from_file):
    for roi in ([LEFT, RIGHT], np.array([LEFT, RIGHT]), (LEFT | RIGHT).geoms):
        assert slidemeter.measure(drawn.labels, 0.25, roi=roi).scores == from_file.scores
    boxed = slidemeter.measure(drawn.labels, 0.25, roi=LEFT.bounds)
    assert boxed.regions[0]["scores"] == from_file.regions[0]["scores"]


def test_score_takes_regions_with_classes(drawn):
    areas = [shapely.box(0, 0, 400, 400), shapely.box(0, 0, 100, 400)]
    roi = pd.DataFrame({"geometry": areas, "classification": [{"name": "Tumor"}, "Ignore*"]})
    result = slidemeter.score(drawn.rgb[:450, :450], mpp=0.25, roi=roi)
    assert result.regions[0]["area_mm2"] == pytest.approx(300 * 400 / 16e6)
    assert result.objects["x"].between(100, 400).all()


@pytest.mark.parametrize(
    ("roi", "cause"),
    [
        (shapely.Point(5, 5), r"^--roi roi\.geojson: it holds no annotation with an area"),
        ([LEFT, None], "None is among the geometries"),
        ((10, 10, 5, 20), "left, top, right, bottom"),
        ([(0, 0), (9, 0), (9, 9)], "a Shapely geometry"),
        ({"type": "Polygon"}, "lacks 'coordinates'"),
        ({"type": "FeatureCollection", "features": 3}, "damaged"),
        (pd.DataFrame({"x": [1]}), "not this DataFrame"),
    ],
)
def test_what_is_no_region_is_named(roi, cause):
    with pytest.raises(UsageError, match=cause):
        slidemeter.measure(np.eye(20, dtype=bool), 0.25, roi=roi)


def test_only_what_qupath_made_is_in_its_frame():
    written = as_geojson([LEFT, feature(LEFT, objectType="annotation")], (10, 20))
    own, from_qupath = shapely.from_geojson(written).geoms
    assert (own.bounds, from_qupath) == ((-10, -20, 990, 1980), LEFT)


def test_polygons_are_measured():
    nuclei = [shapely.Point(50 * n, 50).buffer(10 + n, 64) for n in range(1, 9)]
    found = slidemeter.measure(nuclei, mpp=0.25).objects
    assert sorted(found["area_um2"]) == pytest.approx(shapely.area(nuclei) / 16, rel=0.03)
    with pytest.raises(InputError, match="no outline with an area"):
        slidemeter.measure(shapely.centroid(nuclei), mpp=0.25)


def test_the_geometry_is_that_of_the_export_and_measures_the_same(scored, slide):
    rows = scored.with_geometry()
    exported = shapely.from_geojson((scored.folder / "objects.geojson").read_text()).geoms
    assert shapely.equals(rows["geometry"].to_numpy(), list(exported)).all()
    assert shapely.area([*rows["geometry"]]) / 16 == pytest.approx(rows["area_um2"].to_numpy())
    again = slidemeter.measure(rows.drop(columns="class", errors="ignore"), image=slide).objects
    assert sorted(again["area_um2"]) == pytest.approx(sorted(rows["area_um2"]))
    inside = rows[shapely.contains_xy(LEFT, rows["x"], rows["y"])]
    pd.testing.assert_frame_equal(scored.with_geometry(LEFT.bounds), inside)
    assert scored.with_geometry((-9, -9, -1, -1)).empty
