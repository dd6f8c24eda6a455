"""A DataFrame gives the figures of its file, and a notebook shows them."""

import numpy as np
import pandas as pd
import pytest

from slidemeter import InputError, UsageError, study


@pytest.fixture
def wide():
    random = np.random.default_rng(0)
    scores = random.uniform(10, 80, (30, 1)) + random.normal(0, 4, (30, 4))
    scores[random.random(scores.shape) < 0.1] = np.nan
    cases = pd.Index(np.arange(30), name="slide")
    return pd.DataFrame(scores.round(1), cases, ["ann", "bo", "cy", "<model>"])


@pytest.fixture
def dogs():
    random = np.random.default_rng(1)
    marker = random.normal(8, 2, 60).round(2)
    months = random.exponential(40 * np.exp(0.5 * (8 - marker))).round(1)
    return pd.DataFrame(
        {
            "dog": np.arange(60.0),
            "months": months.clip(max=36),
            "died": months < 36,
            "sd": marker.astype(np.float32),
            "grade": pd.Categorical(np.where(random.normal(marker) > 8, "high", "low")),
            "age": pd.array([None, *random.integers(3, 14, 59)], "Int64"),
        }
    )


def test_agreement_is_that_of_the_file_in_either_layout(wide, tmp_path):
    wide.to_csv(path := tmp_path / "wide.csv")
    long = wide.stack().dropna().rename_axis(["slide", "name"]).to_frame("score")
    filed, own, stacked = (
        study.assess_agreement(readings, algorithm="<model>", bins=np.array([40]), margin=5)
        for readings in (
            study.read_readings(study.read_table(path, "slide"), "slide", list(wide)),
            study.read_readings(wide, "slide", wide.columns),
            study.read_readings(long, "slide", "name", "score"),
        )
    )
    assert filed == own == stacked


def test_prognosis_is_that_of_the_file(dogs, tmp_path):
    dogs.to_csv(path := tmp_path / "dogs.csv", index=False)
    asked = {"markers": "sd", "estimates": ["grade"], "categories": ("low", "high")}
    cohorts = [
        study.read_cohort(table, "dog", "months", "died", covariates=["age"], **asked)
        for table in (dogs, study.read_table(path, "dog"))
    ]
    own, filed = (study.assess_prognosis(each, cutoffs={"sd": np.int64(9)}) for each in cohorts)
    assert own == filed
    assert "17" in cohorts[0].cases


def test_columns_may_be_numbered(wide):
    readings = study.read_readings(pd.DataFrame(wide.to_numpy()), None, [0, 1])
    (found,) = study.assess_accuracy(readings, 0)["comparisons"]
    assert found["bias"] == pytest.approx((wide["bo"] - wide["ann"]).mean())


def test_no_table_hides_another_of_its_kind(wide):
    readings = study.read_readings(wide, "slide", ["ann", "bo"])
    report = study.Report(study.assess_accuracy(readings, "ann", cutoff=50, bins=[30, 60]))
    assert sum(title.startswith("Confusion") for title in report.tables) == 2


def test_a_frame_is_checked_as_a_file_is(wide):
    wide.iloc[3, 1] = 999
    with pytest.raises(InputError, match=r"DataFrame.*line 3: bo is 999"):
        study.read_readings(wide, "slide", ["ann", "bo"])
    assert study.read_readings(study.read_table(wide, missing=999), "slide", ["ann", "bo"])
    with pytest.raises(InputError, match="no column wsi, only slide, ann"):
        study.read_table(wide, "wsi")
    with pytest.raises(InputError, match="no row"):
        study.read_table(wide[:0])


def test_a_wrong_argument_is_named(wide):
    readings = study.read_readings(wide, "slide", ["ann", "bo"])
    for call, cause in [
        (lambda: study.assess_agreement(wide), "what `read_readings` makes"),
        (lambda: study.assess_prognosis(wide), "what `read_cohort` makes"),
        (lambda: study.assess_agreement(readings, margin="5"), "`margin` takes float"),
        (lambda: study.read_readings(wide, wide.index, "ann"), "`case` takes str"),
        (lambda: study.read_readings("wide.csv", "slide", "ann"), "what `read_table` gives"),
        (lambda: study.read_table(wide.to_numpy()), "a path or a pandas DataFrame"),
        (lambda: study.Report(wide), "what an `assess_` function gives"),
    ]:
        with pytest.raises(UsageError, match=cause):
            call()


def test_a_report_shows_itself_and_gives_its_tables(wide, tmp_path):
    readings = study.read_readings(wide, "slide", wide.columns)
    figures = study.assess_agreement(readings, algorithm="<model>")
    report = study.Report(figures, readings)
    shown = report._repr_html_()
    assert shown.count("data:image/svg") == 6
    assert "<model>" not in shown
    assert "<style" not in shown
    limits = report.tables["Limits of agreement (pooled, linear scale)"]
    assert limits["Limit, upper"][0] == pytest.approx(figures["overall"]["upper"], abs=0.05)
    assert report.save(tmp_path) == tmp_path / "agreement.html"
    assert "data:image" not in study.Report(figures)._repr_html_()


def test_a_category_that_a_reader_never_used_keeps_its_rank(dogs):
    asked = {"markers": "sd", "estimates": "grade", "categories": ("low", "mid", "high")}
    figures = study.assess_prognosis(study.read_cohort(dogs, "dog", "months", "died", **asked))
    means = dogs.groupby("grade", observed=True)["sd"].mean()
    (relation,) = figures["estimates_against_markers"]
    assert relation["slope"]["value"] == pytest.approx((means["high"] - means["low"]) / 2, rel=1e-5)
    assert [each["at_least"] for each in figures["estimates"]] == ["high"]
    assert study.Report(figures)._repr_html_().count("data:image/svg") == 3
