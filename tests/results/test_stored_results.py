"""Results of every released format keep opening."""

import json
import shutil
from pathlib import Path

import pytest

import slidemeter
from slidemeter.results.objects import StoredObjects

STORED = Path(__file__).parents[1] / "stored"


def test_format_1():
    result = slidemeter.load_result(STORED / "result-1")
    assert result.scores["area_mean_um2"] == 26
    assert list(result.objects.area_um2) == [16, 36]
    with StoredObjects(result.folder / "objects.parquet") as objects:
        (part,) = objects.outlined()
    assert part.shapes.boxes().tolist() == [[10, 10, 26, 26], [40, 50, 64, 74]]


def test_a_later_format_asks_for_an_upgrade(tmp_path):
    path = shutil.copytree(STORED / "result-1", tmp_path / "a") / "result.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 99}))
    with pytest.raises(slidemeter.InputError, match="upgrade"):
        slidemeter.load_result(path.parent)
