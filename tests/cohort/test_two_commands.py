"""From a sheet of 96 dogs to a report on their prognosis."""

import json

import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from support.cohorts import write_cohort
from support.inputs import run


def test_a_sheet_and_a_study(tmp_path, capsys):
    sheet, out, report = write_cohort(tmp_path, 96), tmp_path / "results", tmp_path / "study"
    outcome = "--case", "case", "--time", "months", "--event", "died", "--marker", "area_sd_um2"
    assert run("score", "--sheet", sheet, "--out", out) == 0
    capsys.readouterr()
    assert run("study", "prognosis", out / "summary.csv", *outcome, "--out", report, "--json") == 0

    figures, crops = json.loads(capsys.readouterr().out), pd.read_csv(out / "regions.csv")
    (marker,), dogs = figures["markers"], pd.read_csv(sheet).groupby("case").first()
    assert (marker["cases"], marker["events"], len(crops)) == (96, sum(dogs.died == "yes"), 384)
    expected = roc_auc_score(dogs.died == "yes", crops.groupby("case").area_sd_um2.mean())
    assert marker["auc"]["value"] == pytest.approx(expected)
    assert expected > 0.7
    assert "area_sd_um2" in next(report.glob("*.html")).read_text()

    assert run("study", "prognosis", sheet, "--results", out, *outcome, "--json") == 0
    assert json.loads(capsys.readouterr().out) == figures
