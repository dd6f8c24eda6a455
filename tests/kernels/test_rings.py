"""Rings lifted out of GeoJSON, against Python's JSON parser and Shapely."""

import json

import numpy as np
import pytest
import shapely

from slidemeter_kernels import RingLifter, _geojson


def lifted(text, piece_bytes=2**20):
    lifter, text = RingLifter(is_list=True), text.encode()
    pieces = (text[start : start + piece_bytes] for start in range(0, len(text), piece_bytes))
    return [left for batch in lifter.features(pieces) for left in batch], lifter


def as_text(rings, **options):
    return json.dumps([{"coordinates": [[*ring, ring[0]]]} for ring in rings], **options)


def test_a_ring_is_lifted_if_it_is_valid_and_repeats_no_corner():
    random = np.random.default_rng(0)
    rings = [random.integers(5, size=(random.integers(3, 8), 2)).tolist() for _ in range(20_000)]
    is_valid = shapely.is_valid([shapely.Polygon([*ring, ring[0]]) for ring in rings])
    repeats = np.array([any(p == ring[i - 1] for i, p in enumerate(ring)) for ring in rings])
    is_lifted = np.array([RingLifter.RING in left for left in lifted(as_text(rings))[0]])
    assert 2000 < is_lifted.sum() < 18_000
    np.testing.assert_array_equal(is_lifted, is_valid & ~repeats)


@pytest.mark.parametrize("decimals", [0, 2, 3, 7])
@pytest.mark.parametrize("indent", [None, "\t"])
def test_points_and_traits_are_exactly_those_of_a_parser_and_shapely(decimals, indent, monkeypatch):
    monkeypatch.setattr(_geojson, "_PIECE_BYTES", 100)
    random, angles = np.random.default_rng(decimals), np.linspace(0, 6, 12)
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    rings = circle * random.uniform(20, 40, (200, 12, 1)) + random.uniform(-9e6, 9e6, (200, 1, 2))
    text = as_text(rings.round(decimals).tolist(), indent=indent)
    polygons = shapely.polygons([each["coordinates"][0] for each in json.loads(text)])
    left, lifter = lifted(text, piece_bytes=37)
    assert (len({*left}), json.loads(lifter.outside)) == (1, [{}] * 200)
    every = np.arange(200)
    points = lifter.rings.outlines(every).points
    np.testing.assert_array_equal(points, shapely.get_coordinates(polygons))
    traits = shapely.bounds(polygons), shapely.area(polygons), shapely.length(polygons)
    np.testing.assert_allclose(lifter.rings.traits(every), np.column_stack(traits), rtol=1e-14)


@pytest.mark.parametrize(
    "corner",
    ["1e1,0", "010,0", "10.,0", "10,0,0", "10", '"10",0', "NaN,0", "10000001,0", "9.123456789,0"],
)
def test_what_is_unusual_stays_as_it_is(corner):
    feature = f'{{"coordinates":[[[0,0],[{corner}],[0,9],[0,0]]],"id":"PathCellObject"}}'
    assert lifted(f"[{feature}]")[0] == [feature.encode()]
