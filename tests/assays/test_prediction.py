import json
import subprocess
import sys

import jsonschema
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax

import slidemeter
from slidemeter.assays.json_schema import result_schema
from slidemeter.assays.registry import ASSAYS
from slidemeter.review.stored import StoredResult
from slidemeter_client.cli import main as client_main
from support.encoders import logits_by_colour, tile_of, tissue, write_predictor
from support.inputs import rectangle, run, write_features, write_tiff
from support.laboratory import Lis, in_background, notes, observations, validated
from support.review_api import Api, corners
from support.servers import Server, until

DARK = [(0, 1), (3, 4)]
PLACES = [(row, column) for row in range(4) for column in range(6)]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_predictor(
        tmp_path_factory.mktemp("models") / "dark", constants={"fewest_tiles": 20, "most_tiles": 23}
    )


@pytest.fixture(scope="module")
def section(drawn, tmp_path_factory):
    rgb = tissue(drawn, 4, 6, DARK)
    return write_tiff(tmp_path_factory.mktemp("slide") / "a.tif", rgb, 0.5), rgb


def pooled(tiles):
    logits, evidence = np.array([*map(logits_by_colour, tiles)]).T
    return pytest.approx(expit(softmax(logits) @ evidence), abs=1e-4)


def of_places(rgb, places):
    return pooled(tile_of(rgb, *place) for place in places)


def test_the_model_chooses_the_assay_and_needs_no_pytorch(section, model, tmp_path):
    script = "import sys, slidemeter.cli as c; sys.modules['torch'] = None; sys.exit(c.main())"
    options = "--model", model, "--out", tmp_path, "--export", "csv,geojson"
    command = sys.executable, "-c", script, "score", section[0], *options
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "Probability of <dark>, not validated" in printed
    result = slidemeter.load_result(tmp_path / "a")
    jsonschema.validate(result.document, result_schema())
    assert result.scores["label_probability"] == of_places(section[1], PLACES)

    tiles = pd.read_csv(tmp_path / "a/objects.csv")
    assert list(zip(tiles.y // 64, tiles.x // 64, strict=True)) == PLACES
    assert list(tiles.attention) == pytest.approx(24 * softmax(tiles.attention_logit), abs=1e-3)
    assert len(json.loads((tmp_path / "a/objects.geojson").read_text())["features"]) == 24
    report = (tmp_path / "a/report.html").read_text()
    for words in (
        "most attended tiles",
        "times · &lt;dark&gt;",
        "2 to 8 times",
        "It goes by colour.",
    ):
        assert words in report

    overlay = ASSAYS["prediction"].class_overlay(StoredResult(tmp_path / "a", {}).subject, 0)
    rows, columns = (tiles[["y", "x"]].to_numpy().T * 0.5 // overlay.cell_um).astype(int)
    assert list(overlay.cells[rows, columns]) == list(1 + np.digitize(tiles.attention, (0.5, 2, 8)))


def test_regions_and_crops_are_pooled_and_scored_alone(section, model, drawn, tmp_path):
    path, rgb = section
    roi = write_features(
        tmp_path / "r.json", rectangle(0, 0, 128, 128), rectangle(0, 192, 192, 256)
    )
    result = slidemeter.score(path, "prediction", model=model, roi=roi)
    first, second = [(0, 0), (0, 1), (1, 0), (1, 1)], [(3, 0), (3, 1), (3, 2)]
    assert result.scores["label_probability"] == of_places(rgb, first + second)
    by_part = [part.scores["label_probability"] for part in result.record.regions]
    assert by_part == [of_places(rgb, first), of_places(rgb, second)]
    assert "unusual_tile_count" in [note.code for note in result.record.notes]

    pale = tissue(drawn, 4, 6, index=25)
    crops = [write_tiff(tmp_path / "b.tif", pale, 0.5), path]
    result = slidemeter.score(crops, "prediction", model=model, case="both")
    tiles = [tile_of(each, *place) for each in (pale, rgb) for place in PLACES]
    assert result.scores["label_probability"] == pooled(tiles)
    assert "20 to 23 tiles, and may not hold for these 48" in str(result.record.notes)
    assert result.record.regions[0].scores["label_probability"] == of_places(pale, PLACES)


def test_no_tile_gives_no_probability(section, model, cytospin, tmp_path):
    small = write_tiff(tmp_path / "small.tif", section[1][:50], 0.5)
    result = slidemeter.score(small, "prediction", model=model, out=tmp_path)
    assert result.record.reason == "no whole tile of tissue was found"
    assert result.scores["label_probability"] is None
    assert (
        "wrong stain" in slidemeter.score(cytospin[0], "prediction", 0.5, model=model).record.reason
    )


def test_a_cut_off_gives_a_call(section, model, tmp_path):
    (file := tmp_path / "own.toml").write_text(
        'source = "a"\nspecies = "b"\ntumour = "c"\nscore = "label_probability"\n'
        '[model]\nmethod = "d"\nthresholds = [{ value = 0.3 }]'
    )
    result = slidemeter.score(section[0], "prediction", model=model, cutoffs=file)
    assert result.record.cutoffs.thresholds[0].call == "at or above"


@pytest.mark.parametrize(
    ("options", "cause"),
    [([], "has no model of its own"), (["--model", "nuclei"], "takes one of each: task slides")],
)
def test_it_needs_a_slide_model(section, tmp_path, capsys, options, cause):
    assert run("score", section[0], "--assay", "prediction", *options, "--out", tmp_path) == 2
    assert cause in capsys.readouterr().err


def test_the_server_review_and_hl7(section, model, tmp_path):
    path, rgb = section
    with (
        in_background(Lis()) as lis,
        Server(tmp_path, destinations=[lis.destination], models=[str(model)]) as server,
    ):
        job = Api(server).scored(path, assay="prediction", accession="S27-1")
        assert job.result["scores"]["label_probability"] == of_places(rgb, PLACES)
        highest = [cell["id"] for cell in job.get("/gallery/attended")["cells"][:2]]
        assert sorted(PLACES[id - 1] for id in highest) == DARK
        assert job.get("/overlay?left=0&top=0&right=384&bottom=256")["classes"]

        job.change("exclude", points=corners(0, 0, 384, 64))
        assert job.result["scores"]["label_probability"] == of_places(rgb, PLACES[6:])
        job.change("reject", ids=[PLACES.index(DARK[1]) + 1])
        signed = job.change("sign_off")
        until(lambda: len(lis.messages) == 2)
        assert client_main(list(map(str, ("fetch", job.id, *server.flags, "--out", tmp_path)))) == 0

    assert (tmp_path / "a/report.pdf").read_bytes().startswith(b"%PDF")
    assert "most attended tiles" in (tmp_path / "a/report.html").read_text()
    probability = signed["scores"]["label_probability"]
    assert probability == of_places(rgb, [each for each in PLACES[6:] if each not in DARK])
    found = observations(message := validated(lis.messages[1]))
    assert found["prediction.all_tissue.label_probability"] == (f"{probability:.3f}", "1", "F")
    assert "Probability of <dark>" in str(message)
    assert "It goes by colour." in notes(message)
