"""A study's statistics against R's survival, pROC, psych and lme4, on a cohort with many ties."""

import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import logit

from slidemeter import study

pytestmark = pytest.mark.integration
READERS = ["ann", "bo", "cy"]


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    random = np.random.default_rng(3)
    sd, age = random.normal(8.5, 2, 96).round(1), random.integers(3, 15, 96)
    death = random.exponential(40 * np.exp(0.4 * (8.5 - sd) + 0.1 * (9 - age)))
    end = random.uniform(6, 48, 96)
    dogs = pd.DataFrame({"dog": range(96), "sd": sd, "age": age})
    dogs["months"], dogs["died"] = np.ceil(np.minimum(death, end) / 3) * 3, (death <= end) * 1
    dogs["site"] = random.choice(["skin", "limb", "head"], 96, p=[0.6, 0.2, 0.2])
    dogs["grade"] = np.array(["low", "mid", "high"])[np.digitize(random.normal(sd), [7.5, 10])]
    for bias, reader in enumerate(READERS):
        dogs[reader] = random.normal(sd + bias / 2, 1.2).round(1)
    dogs.to_csv(path := tmp_path_factory.mktemp("r") / "dogs.csv", index=False)
    return study.read_table(path, "dog")


@pytest.fixture(scope="module")
def r(table):
    printed = subprocess.check_output(["Rscript", Path(__file__).with_suffix(".R"), table.path])
    lines = (line.replace("NA", "nan").split() for line in printed.decode().splitlines())
    return {name: list(map(float, values)) for name, *values in lines}


@pytest.fixture(scope="module")
def prognosis(table):
    cohort = study.read_cohort(
        table,
        *("dog", "months", "died"),
        markers=["sd", "ann"],
        estimates=["grade"],
        categories=["low", "mid", "high"],
        pools={"all": READERS},
        covariates=["age", "site"],
    )
    return study.assess_prognosis(cohort, cutoffs={"sd": [9], "all": [9]})


def ratios(model):
    terms = [model, *model["covariates"]]
    return [value for term in terms for value in (*term["hazard_ratio"].values(), term["p"])]


def near(values, rel=1e-5):
    return pytest.approx(values, rel=rel, nan_ok=True)


def test_cox(prognosis, r):
    own, _, pooled = prognosis["markers"]
    assert ratios(own["cox"]) == near(r["per_unit"])
    assert ratios(own["cutoffs"][0]["cox"]) == near(r["adjusted"])
    assert ratios(pooled["cox"]) == near(r["pooled_adjusted"])
    for marker, name in ((own, "hazard_ratio"), (pooled, "pooled_ratio")):
        (test,) = marker["cutoffs"]
        assert [*test["hazard_ratio"].values(), test["hazard_ratio_p"]] == near(r[name])


def test_survival_curves(prognosis, r):
    (test,) = prognosis["markers"][0]["cutoffs"]
    curve, keys = (
        test["kaplan_meier"]["positive"],
        ("times", "at_risk", "survival", "lower", "upper"),
    )
    assert np.array([curve[key] for key in keys], float).ravel() == near(r["kaplan_meier"])
    assert [*test["log_rank"].values()] == near(r["log_rank"])
    assert [*test["sensitivity_percent"].values()] == near(r["sensitivity"])


def test_auc(prognosis, r):
    """The variances are DeLong's. Student's t widens the intervals by up to that of the events."""
    widest = stats.t.ppf(0.975, min(prognosis["events"], 96 - prognosis["events"]) - 1)
    own, _, pooled = prognosis["markers"]
    (area, variance), found = r["auc"], own["auc"]
    assert found["value"] == near(area)
    assert 1.96 < (logit(found["upper"]) - logit(area)) * area * (1 - area) / variance**0.5 < widest
    (difference, variance), found = r["auc_difference"], prognosis["auc_differences"][0]
    assert found["value"] == near(difference)
    assert 1.96 < (found["upper"] - difference) / variance**0.5 < widest
    area, *ends = pooled["auc"].values()
    assert ([area], ends) == (near(r["pooled_auc"]), near(r["pooled_auc_bootstrap"], 0.03))


def test_markers_and_estimates(prognosis, r):
    (pair,), line = prognosis["correlations"], prognosis["estimates_against_markers"][0]
    assert [*pair["pearson"].values(), pair["spearman"]] == near(r["correlation"])
    assert [*line["slope"].values(), line["intercept"], line["r_squared"]] == near(r["regression"])
    assert [*line["levels"][1].values()][2:] == near(r["quartiles"])


def test_agreement(table, r):
    readings = study.read_readings(table, "dog", READERS)
    found = study.assess_agreement(readings, bins=[7, 10], resamples=100)
    model, kappa = found["crossed_model"], found["categories"]["bands"]["kappa"]["pairs"][0]
    assert [*model["icc_shrout_fleiss"].values()] == near(r["icc"])
    variances = [model[f"{kind}_variance"] for kind in ("case", "systematic", "residual")]
    assert variances == near(r["variances"], 1e-3)
    assert [*kappa["cohen"].values(), kappa["linear"], kappa["quadratic"]] == near(r["kappa"], 1e-3)
    assert [found["ranks"]["kendall_tau_b"], found["ranks"]["spearman"]] == near(r["ranks"])
    assert [found["overall"]["value"]] == near(r["limit"])
