from dataclasses import replace
from itertools import combinations, permutations

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats
from sklearn.metrics import cohen_kappa_score

from slidemeter.errors import InputError
from slidemeter.study import Readings, assess_agreement
from slidemeter.study.statistics.variance import crossed_model
from support import simulated_studies as simulated


def drawn(seed, cases=40, readers=6, missing=0.25):
    random = np.random.default_rng(seed)
    scores = random.uniform(20, 70, (cases, 1)) + random.normal(0, 3, readers)
    scores = np.round(scores + random.normal(0, 4, scores.shape))
    return np.where(random.random(scores.shape) < missing, np.nan, scores)


def assess(scores, **options):
    return assess_agreement(Readings.of(scores), resamples=200, **options)


def limit_by_hand(rows):
    squares = [(a - b) ** 2 for row in rows for a, b in permutations(row[np.isfinite(row)], 2)]
    return 2 * np.sqrt(np.mean(squares))


@pytest.mark.parametrize(("scale", "scaled"), [("linear", abs), ("sqrt", np.sqrt), ("log", np.log)])
def test_limits_pool_ordered_pairs_in_bins_of_unscaled_means(scale, scaled):
    scores = np.vstack([drawn(1), [39, 41, *[np.nan] * 4]])
    low = np.nanmean(scores, axis=1) <= 40
    limits = assess(scores, bins=[40, 500], scale=scale)["limits_of_agreement"]
    expected = [limit_by_hand(scaled(scores[rows])) for rows in (low, ~low)]
    assert [each["value"] for each in limits] == [*map(pytest.approx, expected), None]


def test_the_two_estimators_agree_when_nothing_is_missing():
    scores = drawn(2, missing=0)
    assert assess(scores, method="htt-2021")["overall"]["value"] == pytest.approx(
        limit_by_hand(scores)
    )


def test_the_bias_has_obuchowski_and_rockettes_variance():
    scores, slide_of = drawn(3, missing=0), np.arange(40) // 4
    own = scores.mean(axis=1) + np.random.default_rng(0).normal(0, 3, 10)[slide_of]
    errors = (own[:, None] - scores).reshape(10, 4, 6).mean(axis=1)
    covariance = np.cov(errors.T)[np.triu_indices(6, 1)].mean() / 10
    parts = errors.mean(axis=0).var(ddof=1) / 6, covariance
    margin = np.sqrt(stats.t.ppf(0.975, [5, 9]) ** 2 @ parts)
    readings = Readings.of(np.column_stack([scores, own]), slide_of)
    bias = assess_agreement(readings, algorithm="7")["algorithm"]["overall"]["bias"]
    assert bias["upper"] - bias["value"] == pytest.approx(margin)


def test_a_limit_that_is_all_bias_has_the_interval_of_a_chi_square():
    noise = np.random.default_rng(0).normal(0, 0.001, (40, 4))
    limit = assess_agreement(replace(Readings.of(noise + np.array([0, 3, 4, 9])), range=(0, 999)))
    ends = limit["overall"]["value"] * np.sqrt(3 / stats.chi2.ppf([0.975, 0.025], 3))
    assert [limit["overall"][end] for end in ("lower", "upper")] == pytest.approx(ends, rel=0.01)


def test_the_seed_moves_only_the_intervals():
    first, again, other = (assess(drawn(4), seed=seed)["overall"] for seed in (1, 1, 2))
    assert first == again != other
    assert first["value"] == other["value"]


def test_copies_of_a_region_on_one_slide_do_not_narrow_the_interval():
    copies = Readings.of(np.repeat(drawn(5), 5, axis=0), np.arange(200) // 5)
    copied, plain = assess_agreement(copies, resamples=200)["overall"], assess(drawn(5))["overall"]
    assert (copied["lower"], copied["upper"]) == pytest.approx((plain["lower"], plain["upper"]))


@pytest.mark.parametrize(
    ("bias", "verdict"), [(0, "non-inferior"), (6.5, "inconclusive"), (25, "inferior")]
)
def test_the_verdict_follows_the_interval_of_the_difference(bias, verdict):
    scores = drawn(6, missing=0)
    own = scores.mean(axis=1) + bias
    document = assess(np.column_stack([scores, own]), algorithm="7", margin=2)
    overall = document["algorithm"]["overall"]
    limit = 2 * np.sqrt(np.mean((own[:, None] - scores) ** 2))
    assert overall["verdict"] == verdict
    assert overall["bias"]["value"] == pytest.approx(bias, abs=1e-9)
    assert overall["difference"]["value"] == pytest.approx(limit - limit_by_hand(scores))
    assert document["overall"]["value"] == pytest.approx(limit_by_hand(scores))


def test_a_verdict_needs_a_margin_and_three_readers():
    scores = drawn(7, readers=3, missing=0)
    assert assess(scores, algorithm="3")["algorithm"]["overall"]["verdict"] is None
    assert (
        assess(scores, algorithm="3", margin=999)["algorithm"]["overall"]["verdict"]
        == "inconclusive"
    )


def test_a_reader_left_out_is_judged_as_an_algorithm_is_on_the_cases_they_scored():
    scores = drawn(8)
    left_out = assess(scores, bins=[45])["left_out"][2]
    as_algorithm = assess(scores, bins=[45], algorithm="3")["algorithm"]
    for one, other in zip(left_out["bins"], as_algorithm["bins"], strict=True):
        assert one["difference"]["value"] == pytest.approx(other["difference"]["value"])
    others = np.delete(scores, 2, axis=1)[np.isfinite(scores[:, 2])]
    assert left_out["overall"]["between_readers"]["value"] == pytest.approx(limit_by_hand(others))


def test_variances_with_missing_readings_match_regression_and_are_near_reml():
    scores = drawn(9, cases=25)
    long = pd.DataFrame(scores).stack().dropna().rename_axis(["case", "reader"])
    long, model = long.reset_index(name="score"), crossed_model(scores)
    assert model["residual_variance"] == pytest.approx(
        smf.ols("score ~ C(case) + C(reader)", long).fit().scale
    )
    terms = {"case": "0 + C(case)", "reader": "0 + C(reader)"}
    mixed = smf.mixedlm("score ~ 1", long, groups=np.ones(len(long)), vc_formula=terms)
    reml = mixed.fit(method="nm").vcomp
    assert [model["case_variance"], model["systematic_variance"]] == pytest.approx(reml, rel=0.15)


def test_taking_out_the_readers_biases_removes_only_systematic_variance():
    raw = drawn(10, missing=0)
    conditions = {"raw": Readings.of(raw), "level": Readings.of(raw - raw.mean(axis=0))}
    variance = assess_agreement(conditions)["conditions"]["variance"]
    assert variance["systematic"]["reduction_percent"] == pytest.approx(100)
    assert variance["residual"]["reduction_percent"] == pytest.approx(0, abs=1e-6)


def test_kappas_and_ranks_match_other_libraries():
    scores = drawn(11)
    document = assess(scores, bins=[35, 50])
    frame, kappa = pd.DataFrame(scores), document["categories"]["bands"]["kappa"]
    bands = [
        np.digitize(frame[[a, b]].dropna().T, [35, 50], right=True)
        for a, b in combinations(frame, 2)
    ]
    for key, weights in (("light", None), ("linear", "linear"), ("quadratic", "quadratic")):
        assert kappa[key] == pytest.approx(
            np.mean([cohen_kappa_score(*b, weights=weights) for b in bands])
        )
    shared = np.triu(frame.notna().astype(int).T @ frame.notna(), 1)
    for key, method in (("spearman", "spearman"), ("kendall_tau_b", "kendall")):
        assert document["ranks"][key] == pytest.approx(
            np.average(frame.corr(method), weights=shared)
        )


def test_consensus_band_agreement_and_uncertainty_by_hand():
    document = assess(
        np.array([[70, 80, 90], [75, 75, 75], [10, 20, 60], [50, 74, 101]]), cutoff=75
    )
    calls = document["categories"]["cutoff"]
    assert [(c["at_least"], c["cases"]) for c in calls["consensus"]] == [
        ("3 of 3", 2),
        ("2 of 3", 4),
    ]
    assert calls["same_percent"]["value"] == pytest.approx(100 * 8 / 12)
    assert calls["specific_percent"][1]["value"] == pytest.approx(100 * 8 / (8 + 4))
    # The sorted errors begin -25, -20, -10 and end 10, 26, 30.
    assert document["uncertainty_interval"] == pytest.approx(
        {"cutoff": 75, "lower": 56, "upper": 99.4}
    )


def test_not_evaluable_differs_from_not_read():
    readings = Readings.of([[1, 2, np.nan], [np.nan, np.nan, np.nan], [3, np.nan, 4]])
    seen = np.array([[1, 1, 0], [1, 1, 0], [1, 1, 1]], bool)
    assert assess_agreement(readings)["evaluable"] is None
    shares = assess_agreement(replace(readings, seen=seen))["evaluable"]["between_readers"]
    assert shares["same_percent"]["value"] == pytest.approx(100 * 3 / 5)


def test_slide_means_skip_missing_scores():
    means = Readings.of([[1, np.nan], [3, 8], [5, np.nan]], np.array([0, 0, 1])).slide_means()
    np.testing.assert_array_equal(means.scores, [[2, 8], [5, np.nan]])


def test_identical_scores_give_no_interval_and_no_icc():
    document = assess(np.full((8, 3), 5.0), bins=[10])
    assert [document["overall"][key] for key in ("value", "lower", "upper")] == [0, None, None]
    assert document["crossed_model"] is document["categories"]["bands"]["kappa"]["light"] is None


def test_zero_has_no_logarithm():
    with pytest.raises(InputError, match="2 gave 1 the score 0, which has no log; try"):
        assess(np.array([[1.0, 0.0], [2, 3]]), scale="log")


@pytest.mark.parametrize(
    ("design", "runs"),
    [
        ("clustered_readers", 600),
        ("crossed_readers", 600),
        ("two_raters", 1000),
        ("markers", 1000),
        ("lifetimes", 400),
        ("pooled_readers", 600),
    ],
)
def test_intervals_cover_the_truth(design, runs):
    found = simulated.coverage_percent(getattr(simulated, design), runs)
    assert found
    assert all(92 <= percent <= 98 for percent in found.values()), found


@pytest.mark.parametrize("design", [{"reader_sd": 0}, {"unevenness": 0.3}, {"bias": 8}])
def test_four_readers_intervals_are_neither_too_wide_nor_too_narrow(design):
    found = simulated.coverage_percent(simulated.clustered_readers, 500, readers=4, **design)
    assert all(92 <= percent <= 98 for percent in found.values()), found


def test_a_verdict_on_part_of_the_cases_says_so():
    scores = drawn(0, missing=0)
    assert "no score for" not in str(assess(scores, algorithm="1", margin=5)["notes"])
    scores[10:, 0] = np.nan
    assert "no score for 30 of the 40" in str(assess(scores, algorithm="1", margin=5)["notes"])


def test_slide_means_of_different_cases_get_a_warning():
    scores, slide_of = drawn(0, missing=0), np.arange(40) // 4
    scores[:4, 0] = scores[4] = np.nan
    assert not Readings.of(scores, slide_of).slide_means().notes
    scores[8, 1:] = np.nan
    assert "on 1 of 10 slides" in Readings.of(scores, slide_of).slide_means().notes[0]
