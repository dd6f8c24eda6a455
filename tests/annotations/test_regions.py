import json

import pytest

from slidemeter import InputError, UsageError
from slidemeter.annotations.outlines import read_nuclei
from slidemeter.annotations.regions import placed, read_regions
from support.inputs import rectangle, write_features

SQUARE = rectangle(0, 0, 10, 10)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("content", [{"features": [SQUARE]}, [SQUARE], SQUARE, SQUARE["geometry"]])
def test_each_way_of_saving(tmp_path, content, encoding):
    (tmp_path / "a.json").write_text(json.dumps(content), encoding)
    assert [region.area.area for region in read_regions(tmp_path / "a.json").regions] == [100]


def test_ignored_areas_detections_and_points_are_not_regions(tmp_path):
    path = write_features(
        tmp_path / "a.json",
        rectangle(0, 0, 10, 10, classification={"name": "Tumor"}),
        rectangle(0, 0, 5, 5, classification={"name": "Ignore*"}),
        rectangle(6, 6, 8, 8, objectType="detection"),
        {"type": "Feature", "geometry": {"type": "Point", "coordinates": [1, 1]}},
    )
    assert [(r.name, r.area.area) for r in read_regions(path).regions] == [("Tumor 1", 75)]


def test_an_outline_that_crosses_itself_keeps_both_loops(tmp_path):
    bow = {"type": "Polygon", "coordinates": [[[0, 0], [10, 10], [10, 0], [0, 10], [0, 0]]]}
    assert read_regions(write_features(tmp_path / "a.json", bow)).regions[0].area.area == 50


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "GeoJSON"),
        ("[]", "no annotation"),
        ("3", "not GeoJSON"),
        ('{"type": "Polygon", "coordinates": [[[0, 0], [NaN, 1], [1, 1]]]}', "coordinate"),
        ('{"type": "Polygon"}', "lacks"),
    ],
)
def test_a_faulty_file_names_its_cause(tmp_path, text, cause):
    (tmp_path / "a.json").write_text(text)
    with pytest.raises(UsageError, match=cause):
        read_regions(tmp_path / "a.json")


def test_regions_are_placed_from_qupaths_origin(tmp_path):
    marking = read_regions(write_features(tmp_path / "a.json", SQUARE))
    assert placed(marking, (5, 7), 100, 100).regions[0].area.bounds == (5, 7, 15, 17)
    with pytest.raises(InputError, match="outside"):
        placed(marking, (200, 0), 100, 100)


def test_a_frame_around_nuclei_is_not_one(tmp_path):
    features = rectangle(0, 0, 90, 90), rectangle(5, 5, 9, 9), rectangle(25, 5, 29, 9)
    assert len(read_nuclei(write_features(tmp_path / "a.json", *features)).drawings) == 2


def test_many_outlines_keep_their_order_and_each_is_checked(tmp_path):
    features = [rectangle(20 * i, 0, 20 * i + 10, 1 + i % 7) for i in range(2100)]
    features[1500]["geometry"]["coordinates"] = [[[0, 9], [8, 17], [8, 9], [0, 17], [0, 9]]]
    expected = [10 * (1 + i % 7) for i in range(2100)]
    nuclei = read_nuclei(write_features(tmp_path / "a.json", *features))
    assert [area.area for area in nuclei.drawings[:]] == [*expected[:1500], 32, *expected[1501:]]
    features[1100] = rectangle(0, 0, 1e9, 1)
    with pytest.raises(InputError, match="feature 1101"):
        read_nuclei(write_features(tmp_path / "a.json", *features))
