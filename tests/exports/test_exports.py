"""Each export, read by an independent library, says what `objects.parquet` says."""

import json
import re
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
import shapely
import tifffile
from skimage.measure import regionprops_table

import slidemeter
from support.inputs import rectangle, run, write_features, write_tiff

HOSTILE = '=1+1 <img src=x onerror=alert(1)>"#?;@.tif'


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.addresses, self.text = set(), [], ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("href", "src")]

    def handle_data(self, data):
        self.text += data


def polygons(folder, name="objects.geojson"):
    features = json.loads((folder / name).read_text())["features"]
    return features, np.array([shapely.geometry.shape(f["geometry"]) for f in features])


def test_labels(scored):
    labels = tifffile.imread(scored.folder / "labels.tif")
    found = regionprops_table(labels, properties=["label", "area", "centroid", "solidity"])
    assert labels.shape == (2200, 2400)
    assert np.array_equal(found["label"], scored.objects.id)
    assert np.array_equal(found["area"] / 16, scored.objects.area_um2)
    assert np.array_equal(found["solidity"], scored.objects.solidity)
    assert np.allclose(found["centroid-1"] + 0.5, scored.objects.x)


@pytest.mark.parametrize("mpp", [0.2, 0.37])
def test_labels_and_outlines_agree_at_other_scales(crop, tmp_path, mpp):
    folder = slidemeter.score(crop(), mpp=mpp, out=tmp_path, export="labels,geojson").folder
    labels, (_, areas) = tifffile.imread(folder / "labels.tif"), polygons(folder)
    y, x = np.indices(labels.shape) + 0.5 + 2e-3
    assert len(areas) > 30
    for id, area in enumerate(areas[:30], start=1):
        assert np.array_equal(shapely.contains_xy(area, x, y), labels == id)


def test_geojson(scored):
    features, areas = polygons(scored.folder)
    assert shapely.is_valid(areas).all()
    assert np.array_equal(shapely.area(areas) / 16, scored.objects.area_um2)
    assert np.allclose(shapely.get_coordinates(shapely.centroid(areas)), scored.objects[["x", "y"]])
    assert {feature["properties"]["objectType"] for feature in features} == {"detection"}


def test_geojson_of_many_ragged_objects(tmp_path):
    blocks = np.kron(
        np.arange(1, 150 * 120 + 1).reshape(150, 120), np.pad(np.ones((5, 5), "i4"), 1)
    )
    labels = (blocks * (np.random.default_rng(0).random(blocks.shape) < 0.8)).astype(np.int32)
    result = slidemeter.measure(
        write_tiff(tmp_path / "a.tif", labels), out=tmp_path, export="geojson,labels"
    )
    _, areas = polygons(result.folder)
    assert shapely.is_valid(areas).all()
    assert np.array_equal(shapely.area(areas), np.bincount(labels.ravel())[1:])
    assert np.array_equal(tifffile.imread(result.folder / "labels.tif"), labels)


def test_csv(scored):
    table = pd.read_csv(scored.folder / "objects.csv")
    objects = scored.objects.drop(columns="embedding", errors="ignore")
    pd.testing.assert_frame_equal(table, objects, check_dtype=False)


@pytest.mark.parametrize("name", ["labels.tif", "objects.geojson"])
def test_measuring_an_export_gives_the_same_scores(crop, tmp_path, name):
    path = crop(side=700)
    scored = slidemeter.score(path, out=tmp_path / "out", export="labels,geojson")
    for options in ({"mpp": 0.25}, {"image": path, "out": tmp_path / "out"}):
        classes = "Nucleus" if name == "objects.geojson" else ()
        measured = slidemeter.measure(scored.folder / name, classes=classes, **options)
        assert measured.scores == pytest.approx(scored.scores)


def test_a_case_exports_each_crop(crop, tmp_path):
    paths = [crop("a.tif"), crop("b.tif", 1)]
    result = slidemeter.score(paths, case="c", out=tmp_path, export="labels,geojson")
    for index, objects in result.objects.groupby("crop"):
        ids = np.unique(tifffile.imread(result.folder / f"labels-{index}.tif"))[1:]
        assert np.array_equal(ids, objects.id)
        assert len(polygons(result.folder, f"objects-{index}.geojson")[1]) == len(objects)


def test_the_report_gives_the_scores_and_their_limits(scored):
    page = Page(scored.folder / "report.html")
    for words in (
        f"{scored.scores['area_sd_um2']:.2f}",
        "all nuclei in all tissue, not a tumour score",
        "research use",
        scored.record.provenance.models[0].limits,
        "Heterogeneity map",
        "shape (not validated)",
        "No tumour was marked",
    ):
        assert words in page.text
    assert not re.search(r"--[a-z]", page.text)
    assert len(page.addresses) > 15
    assert all(address.startswith(("data:image/", "#")) for address in page.addresses)


def test_users_text_stays_text(crop, tmp_path):
    roi = write_features(tmp_path / "a.json", rectangle(0, 0, 400, 400, name="<script>a</script>"))
    folder = slidemeter.score(
        crop(HOSTILE), roi=roi, cutoffs="canine-mct", out=tmp_path / "a"
    ).folder
    assert run("score", crop(HOSTILE), crop(), "--out", tmp_path / "b") == 0
    for page in (Page(folder / "report.html"), Page(tmp_path / "b/index.html")):
        assert HOSTILE in page.text
        assert not page.tags & {"img", "script"}
    assert all(re.fullmatch(r"[\w./%-]+", address) for address in page.addresses)
    assert pd.read_csv(tmp_path / "b/summary.csv")["input"][0] == f"'{HOSTILE}"
