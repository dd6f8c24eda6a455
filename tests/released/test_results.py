"""Result folders, a cut-off file and model folders of release 31d4625.

Only the archive's own models run here, so a change to the shipped ones changes nothing.
"""

import json
from pathlib import Path

import pandas as pd
import pytest

import slidemeter
from support.comparing import assert_holds, without, without_bands
from support.inputs import run

SCORED_AGAIN = ["own_cutoffs", "stils", "regions"]
RESULTS = [
    "all_tissue",
    "marked",
    "case",
    "incomplete",
    "not_evaluable",
    "outlines",
    "hemosiderin",
    *SCORED_AGAIN,
]


def result_folder(out):
    (file,) = Path(out).glob("*/result.json")
    return file.parent


def json_in(folder, name="result.json"):
    return json.loads((folder / name).read_text())


@pytest.mark.parametrize("name", RESULTS)
def test_a_result_opens_whole(unpacked, name):
    folder = result_folder(unpacked / "scored" / name)
    stored, result = json_in(folder), slidemeter.load_result(folder)
    assert_holds(result.document, stored)
    assert result.status == stored["status"]
    assert_holds(result.scores, stored["scores"])
    assert_holds(result.regions, stored["regions"])
    objects = pd.read_parquet(folder / "objects.parquet").drop(columns="shape", errors="ignore")
    pd.testing.assert_frame_equal(result.objects[objects.columns], objects)


@pytest.mark.parametrize("name", SCORED_AGAIN)
def test_its_models_and_cutoffs_give_the_same_result_again(released, answers, name, monkeypatch):
    monkeypatch.setattr("slidemeter.slides.jpeg.FACTORS", ())  # the pixels that it decoded
    assert run(*answers["commands"][name].split(), "--out", "again") == 0
    earlier, now = result_folder(f"scored/{name}"), result_folder("again")
    stored = json_in(earlier)
    if name == "stils":
        assert {*stored.pop("notes")} < {*json_in(now)["notes"]}
        stored = without_bands(stored)
    assert_holds(json_in(now), without(stored, "format", "timing", "provenance"), 1e-9)
    assert_holds(json_in(now)["provenance"]["models"], stored["provenance"]["models"])
    objects = slidemeter.load_result(earlier).objects
    pd.testing.assert_frame_equal(slidemeter.load_result(now).objects[objects.columns], objects)
    for export in earlier.glob("*.geojson"):
        assert_holds(json_in(now, export.name), json_in(earlier, export.name), 1e-9)
    for export in earlier.glob("*.csv"):
        table = pd.read_csv(export)
        pd.testing.assert_frame_equal(pd.read_csv(now / export.name)[table.columns], table)


def test_a_rerun_replaces_its_result(released, answers):
    assert run(*answers["commands"]["regions"].split(), "--out", "scored/regions") == 0
    assert result_folder("scored/regions").name == "section"


def test_a_later_run_keeps_the_rows_of_its_summary(released):
    earlier = pd.read_csv("batch/summary.csv").set_index("input")
    options = "--model", "models/nuclei", "--no-quality", "--out", "batch"
    assert run("score", "slides/section.tif", *options) == 0
    now = pd.read_csv("batch/summary.csv").set_index("input")
    assert {*now.index} == {*earlier.index, "section.tif"}
    earlier.notes = earlier.notes.str.replace(
        "To score a.*--case", "No tumour was marked", regex=True
    )
    pd.testing.assert_frame_equal(now.loc[earlier.index, earlier.columns], earlier)


def test_studies_of_its_results_give_the_same_figures(released, answers, capsys):
    assert len(answers["studies"]) == 2
    for command, earlier in answers["studies"].items():
        assert run(*command.split(), "--json") == 0
        assert_holds(json.loads(capsys.readouterr().out), earlier, 1e-6)


def test_its_cutoff_file_still_knows_the_cases_that_gave_it(released, capsys):
    outcome = "--case", "dog", "--time", "months", "--event", "died", "--results", "cohort"
    assert run("study", "prognosis", "first.csv", *outcome, "--validate", "ours.toml") == 1
    assert "validate it on other cases" in capsys.readouterr().err
