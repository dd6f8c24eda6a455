"""The typed record, its notes and its published schema."""

import json
import tarfile
from pathlib import Path

import jsonschema
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import slidemeter
from slidemeter.assays.json_schema import result_schema
from slidemeter.results.objects import ObjectWriter, StoredObjects, point_schema
from slidemeter.results.record import Record

ROOT = Path(__file__).parents[2]
SCHEMA = json.loads((ROOT / "docs/result.schema.json").read_text())


@pytest.fixture(scope="module")
def released():
    """Every `result.json` that version 0.1.0 wrote into the archive."""
    with tarfile.open(ROOT / "tests/released/31d4625.tar.xz") as archive:
        files = [each for each in archive if each.name.endswith("/result.json")]
        return [json.load(archive.extractfile(each)) for each in files]


def test_the_published_schema_is_current():
    jsonschema.Draft202012Validator.check_schema(SCHEMA)
    current = json.loads(json.dumps(result_schema()))
    assert current == SCHEMA, (
        "run: python -m slidemeter.assays.json_schema > docs/result.schema.json"
    )


def test_released_and_new_results_fit_the_schema(released, scored):
    assert {each["assay"] for each in released} == {
        "morphometry",
        "hemosiderin",
        "stils",
        "regions",
    }
    for stored in (*released, scored.document):
        jsonschema.validate(stored, SCHEMA)


@pytest.mark.parametrize(
    "damage",
    [
        {"status": "fine"},
        {"slide": {"name": "a"}},
        {"notes": [3]},
        {"quality": {}},
        {"regions": [{"name": "a"}]},
    ],
    ids=str,
)
def test_the_schema_and_the_reader_refuse_the_same(scored, tmp_path, damage):
    (tmp_path / "result.json").write_text(json.dumps(scored.document | damage))
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(scored.document | damage, SCHEMA)
    with pytest.raises(slidemeter.InputError, match="no readable"):
        slidemeter.load_result(tmp_path)


@pytest.mark.parametrize(
    "damage", [{"scores": {"area_sd_um2": "9"}}, {"heterogeneity": {}}], ids=str
)
def test_the_schema_knows_an_assays_own_keys(scored, damage):
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(scored.document | damage, SCHEMA)


def test_a_record_keeps_all_that_its_file_says(released, scored):
    def holds(now, then):
        if isinstance(then, dict):
            return all(key in now and holds(now[key], value) for key, value in then.items())
        if isinstance(then, list):
            return len(now) == len(then) and all(map(holds, now, then))
        return now == then

    for stored in released:
        written = Record.from_json(stored).as_json()
        assert holds(written | {"notes": stored["notes"]}, stored)
    assert json.loads(json.dumps(scored.record.as_json())) == scored.document


def test_a_note_has_its_text_where_it_always_was_and_a_code(scored):
    assert scored.document["notes"] == ["No tumour was marked."]
    assert scored.document["note_codes"] == ["unmarked"]


def test_released_notes_get_codes_and_lose_their_advice_on_the_command_line(released):
    texts = [text for stored in released for text in stored["notes"]]
    notes = [note for stored in released for note in Record.from_json(stored).notes]
    assert len(notes) == len(texts)
    assert any("--roi" in text for text in texts)
    assert not any("--" in note.text for note in notes)
    assert {"unmarked", "input.artefacts_unchecked", "uncoded"} <= {note.code for note in notes}


def test_text_and_lists_are_stored_as_they_are(tmp_path):
    names = np.array(["Ki-67⁺", "猫", "", "a"] * 3000)
    embedding = np.arange(3 * len(names), dtype=np.float32).reshape(-1, 3)
    ones = np.ones(len(names))
    columns = dict.fromkeys(("x", "y", "confidence"), ones) | {"on_edge": ones < 0}
    schema = point_schema(("class", "string"), ("embedding", pa.list_(pa.float32(), 3)))
    with ObjectWriter(tmp_path / "a", schema) as writer:
        writer.add(columns | {"class": names, "embedding": embedding}, None, 0)
    assert pq.read_table(tmp_path / "a")["class"].to_pylist() == names.tolist()
    with StoredObjects(tmp_path / "a") as objects:
        read = objects.columns(["class", "embedding"])
    assert (read["class"] == names).all()
    assert np.array_equal(read["embedding"], embedding)


def test_exports_are_named_in_python_as_on_the_command_line(crop, tmp_path):
    folder = slidemeter.score(crop(), out=tmp_path, export="GeoJSON, csv").folder
    assert {"objects.geojson", "objects.csv"} <= {path.name for path in folder.iterdir()}
