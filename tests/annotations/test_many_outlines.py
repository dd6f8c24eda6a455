"""The quick way through a GeoJSON of nuclei gives what the general reader gives, faults too."""

import gzip
import json
import random
import uuid

import numpy as np
import pytest
import shapely

from slidemeter.annotations import outlines
from slidemeter.annotations.drawings import read_plain_geojson
from slidemeter.errors import InputError


def ring(x, y, radius=6):
    angles = np.linspace(0, 2 * np.pi, 9)[[*range(8), 0]]
    return np.column_stack([x + radius * np.cos(angles), y + radius * np.sin(angles)]).round(2)


def polygon(*rings):
    return {"type": "Polygon", "coordinates": [each.tolist() for each in rings]}


def cell(chance, x, y):
    """As QuPath writes one."""
    measurements = {"Area µm^2": chance.uniform(1, 99), "Mean": -chance.random() / 1e6}
    properties = {"objectType": "cell", "classification": {"name": "Tumor", "color": [200, 0, 0]}}
    return {
        "type": "Feature",
        "id": str(uuid.UUID(int=chance.getrandbits(128))),
        "geometry": polygon(ring(x, y, 9)),
        "nucleusGeometry": polygon(ring(x, y, chance.uniform(3, 7))),
        "properties": properties | {"measurements": measurements},
    }


def varied(chance, x, y):
    feature, own = cell(chance, x, y), ring(x, y)
    apart = [[own.tolist()], [ring(x + 14, y, chance.choice([1, 5])).tolist()]]
    shapes = [
        polygon(own, ring(x, y, 2)),
        polygon(own[:-1]),
        polygon(own[[0, 4, 2, 6, 0]]),
        polygon(own + np.pi),
        polygon(ring(40, 40)),
        polygon(ring(x, y, 0.1)),
        {"type": "MultiPolygon", "coordinates": apart},
        {"type": "GeometryCollection", "geometries": [polygon(own), polygon(own + 3)]},
        {"type": "MultiLineString", "coordinates": [own.tolist()]},
        {"type": "Point", "coordinates": [x, y]},
        None,
    ]
    properties = [
        {"classification": chance.choice(["Stroma", "Ignore*", outlines.EDGE_CLASS, None])},
        {"objectType": chance.choice(["tile", "detection"])},
        {"name": f'"coordinates": [[[{x}\\', "measurements": [{"name": "a", "value": np.nan}]},
    ]
    if chance.random() < 0.4:
        feature["nucleusGeometry"] = chance.choice(shapes)
    if chance.random() < 0.4:
        feature["properties"] |= chance.choice(properties)
    return feature


def as_annotation(feature):
    properties = feature["properties"] | {"objectType": "annotation"}
    return {"geometry": feature["nucleusGeometry"], "properties": properties}


IGNORED = {"geometry": polygon(ring(150, 30, 40)), "properties": {"classification": "Ignore*"}}


def text_of(seed):
    chance = random.Random(seed)
    features = [varied(chance, 30 * (i % 9) + 20, 30 * (i // 9) + 20) for i in range(40)]
    features = [*(features if seed % 3 else map(as_annotation, features)), IGNORED]
    features.append({"geometry": polygon(ring(100, 100, 70))})
    whole = features if seed % 2 else {"type": "FeatureCollection", "features": features, "n": {}}
    return json.dumps(whole, indent=chance.choice([None, 1]), ensure_ascii=False).encode()


def outcome(path):
    try:
        nuclei = outlines.read_nuclei(path)
    except InputError as error:
        return str(error)
    shapes, kept = outlines.rasterised(nuclei.drawings, (0.9, 1.1), (5, 7))
    arrays = shapely.to_wkb(nuclei.drawings[:]), nuclei.marked_on_edge, shapes.runs, kept
    return nuclei.notes, nuclei.traits.round(6).tolist(), [each.tolist() for each in arrays]


def assert_both_ways_agree(path, monkeypatch):
    quick = outcome(path)
    with monkeypatch.context() as general:
        general.setattr(outlines, "read_plain_geojson", lambda path: None)
        assert quick == outcome(path)


def test_cells_are_parsed_once_and_keep_their_own_nuclei(tmp_path):
    cells = [cell(random.Random(x), 20 * x, 50) for x in range(1, 300)]
    (path := tmp_path / "cells.geojson.gz").write_bytes(gzip.compress(json.dumps(cells).encode()))
    drawings = read_plain_geojson(path)
    assert len(drawings.features) == 1
    assert drawings[:].tolist() == [shapely.geometry.shape(c["nucleusGeometry"]) for c in cells]


@pytest.mark.parametrize("seed", range(12))
def test_odd_features_are_read_alike(seed, tmp_path, monkeypatch):
    monkeypatch.setattr(outlines, "AT_ONCE", 7)
    (path := tmp_path / "a.geojson").write_bytes(text_of(seed))
    assert len(read_plain_geojson(path)) == 42
    assert_both_ways_agree(path, monkeypatch)


@pytest.mark.parametrize("seed", range(3))
def test_damaged_files_are_read_or_refused_alike(seed, tmp_path, monkeypatch):
    chance, text, path = random.Random(seed), text_of(seed), tmp_path / "a.geojson"
    for _ in range(60):
        at, put = chance.randrange(len(text)), bytes([chance.choice(b'[]{}",:.-0 9e\\\0\1')])
        end = None if chance.random() < 0.9 else -chance.randrange(1, 500)
        path.write_bytes(text[:at] + put + text[at + chance.randrange(3) : end])
        assert_both_ways_agree(path, monkeypatch)
