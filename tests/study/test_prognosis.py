import json
import shutil
import tomllib

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score, roc_curve

import slidemeter
from slidemeter.assays.morphometry.scoring import LEAST_NUCLEI_FOR_CALL
from slidemeter.study.statistics import roc
from slidemeter.study.statistics.survival import compare_survival
from support.inputs import rectangle, run, write_features

COLUMNS = "--case dog --time months --event died"
DOGS = """dog,months,died,cause,sd,grade
a,3,yes,tumour,12,high
b,20,yes,Tumour.,9,low
c,5,yes,other,11,high
d,8,no,,4,low
e,30,no,NA,5,low
f,12,no,,10,mid
g,NA,no,,6,low
h,14,no,,NA,low"""


@pytest.mark.parametrize("seed", range(5))
def test_auc_and_cutoff_match_their_definitions(seed):
    random = np.random.default_rng(seed)
    event = np.arange(96) < 13
    values, other = np.round(random.normal(8, 2, (2, 96)) + 3 * event)
    area = roc_auc_score(event, values)
    assert roc.auc(values, event)["value"] == pytest.approx(area)
    assert roc.auc_difference(values, other, event)["value"] == pytest.approx(
        area - roc_auc_score(event, other)
    )
    steps = [values.min() + step * np.ptp(values) / 200 for step in range(200)]
    for wanted, found in ((76.9, 10), (53.8, 7), (100, 13)):
        expected = max(step for step in steps if np.sum(values[event] >= step - 1e-9) >= found)
        assert roc.cutoff_for(values, event, wanted) == pytest.approx(expected)


def test_other_deaths_are_censored_and_count_as_no_event(table, study):
    options = (
        "--cause cause=tumour --marker sd --cutoff 9 --estimate grade --categories low,mid,high"
    )
    document = study("prognosis", table(DOGS), f"{COLUMNS} {options}")
    (marker,) = document["markers"]
    assert (marker["cases"], marker["events"], marker["auc"]["value"]) == (6, 2, 0.75)
    (cutoff,) = marker["cutoffs"]
    shares = ("sensitivity", "specificity", "precision", "false_omission")
    assert [cutoff[f"{key}_percent"]["value"] for key in shares] == [100, 50, 50, 0]
    assert cutoff["kaplan_meier"]["positive"]["survival"] == pytest.approx([0.75, 0.75, 0.75, 0])
    assert cutoff["hazard_ratio"]["value"] is None
    assert cutoff["no_hazard_ratio_reason"] == "the negative group has no event"
    points = [(e["at_least"], e["specificity_percent"]["value"]) for e in document["estimates"]]
    assert points == [("mid", 60), ("high", 80)]
    assert "Censored as other causes: 1 'other'." in document["notes"]
    assert any("only 2 events" in note for note in document["notes"])


def test_a_horizon_drops_short_follow_up_and_later_events(table, study):
    document = study("prognosis", table(DOGS), f"{COLUMNS} --horizon 12 --marker sd")
    assert [document["markers"][0][key] for key in ("cases", "events")] == [5, 2]
    assert any(note.endswith("survival figures: d.") for note in document["notes"])


def test_a_protective_marker_is_positive_at_low_values(table, study):
    options = f"{COLUMNS} --cause cause=tumour --marker sd --protective sd --cutoff 9"
    (marker,) = study("prognosis", table(DOGS), options)["markers"]
    assert (marker["auc"]["value"], marker["cutoffs"][0]["false_positives"]) == (0.25, 2)


def test_no_hazard_ratio_where_the_likelihood_has_no_maximum():
    found = compare_survival(np.arange(6.0), np.ones(6, bool), np.arange(6) < 3)
    assert "while the other is still followed" in found["no_hazard_ratio_reason"]


def test_a_large_hazard_ratio_maximises_the_partial_likelihood():
    time, positive = np.arange(300.0), np.isin(np.arange(300), [0, 1, 3])
    ratios = np.geomspace(10, 10_000, 20_000)[:, None]
    risks = np.where(positive, ratios, 1)
    likelihood = np.log(risks / np.cumsum(risks[:, ::-1], axis=1)[:, ::-1]).sum(axis=1)
    found = compare_survival(time, np.ones(300, bool), positive)["hazard_ratio"]["value"]
    assert found == pytest.approx(ratios[likelihood.argmax(), 0], rel=1e-3)


def test_auc_by_regions_uses_the_first_of_each_case(table, study):
    rows = "dog,months,died,r1,r2\na,1,1,5,9\nb,2,1,,6\nc,3,0,7,1\nd,4,0,2,2"
    regions = study("prognosis", table(rows), f"{COLUMNS} --regions r1,r2")["regions"]
    found = [(each["cases_with_as_many"], each["auc"]["value"]) for each in regions["auc_by_count"]]
    assert found == [(4, 0.5), (3, 1)]


@pytest.mark.parametrize(
    ("more", "options", "message"),
    [
        ("\nA,1,no,,1,low", "", "line 10: a is doubled: it is on line 2"),
        ("\ni,-1,no,,1,low", "", "line 10: months is negative"),
        ("\ni,1,2,,1,low", "", "line 10: died is '2', not one of"),
        (
            "\ni,1,yes,,1,low",
            "--cause cause=tumour",
            "line 10: the case died, and cause is missing",
        ),
        ("\ni,1,no,tumour,1,low", "--cause cause=tumour", "but the case had no event"),
        ("", "--cause cause=tumor", "no row has cause=tumor"),
        ("", "--estimate grade", "give their order with --categories"),
        ("", "--sensitivity 0.8", "is a percentage"),
        ("", "--horizon 1", "0 of the 6 cases with sd had the event"),
        ("", "--cutoff 9 --write-cutoffs absent/x --species s --tumour t", "from result folders"),
    ],
)
def test_a_fault_is_named(table, refusal, more, options, message):
    assert message in refusal("prognosis", table(DOGS + more), f"{COLUMNS} --marker sd {options}")


@pytest.fixture(scope="module")
def outlined(tmp_path_factory):
    """Eight cases of 100 outlines, whose area SD rises with the case's number."""
    folder = tmp_path_factory.mktemp("outlined")
    for case in range(8):
        boxes = [rectangle(9 + 50 * n, 9, 29 + 50 * n + n % 2 * (4 + case), 29) for n in range(100)]
        write_features(folder / f"dog{case}.geojson", *boxes)
    assert run("measure", *folder.glob("*.geojson"), "--mpp", 0.25, "--out", folder / "out") == 0
    return folder


def follow_up(cases):
    return [("dog", "months", "died"), *((f"Dog{n}", 20 - n, int(n > 3)) for n in cases)]


@pytest.fixture
def derived(outlined, table, study, tmp_path):
    options = f'{COLUMNS} --marker area_sd_um2 --sensitivity 100 --species dog --tumour a"b'
    files = "--results", outlined / "out", "--write-cutoffs", tmp_path / "lab.toml"
    study("prognosis", table(follow_up([0, 2, 4, 6])), options, *files)
    return tmp_path / "lab.toml"


def test_a_cutoff_is_derived_then_validated_on_other_cases(
    outlined, derived, table, study, refusal, tmp_path, capsys
):
    def applied(case):
        return slidemeter.measure(outlined / f"dog{case}.geojson", 0.25, cutoffs=derived).document[
            "cutoffs"
        ]

    assert [applied(case)["thresholds"][0]["call"] for case in (3, 4)] == ["below", "at or above"]
    assert (applied(4)["validated"], applied(4)["derived"]["events"]) == (False, 2)
    files = "--results", outlined / "out", "--validate", derived
    assert "same name or image as Dog2" in refusal(
        "prognosis", table(follow_up([1, 2, 5])), COLUMNS, *files
    )
    others = table(follow_up([1, 3, 5, 7]))
    assert "another outcome" in refusal("prognosis", others, f"{COLUMNS} --horizon 14", *files)
    study("prognosis", others, COLUMNS, *files)
    assert applied(4)["validated"]
    assert (
        run(
            "measure",
            outlined / "dog4.geojson",
            "--mpp",
            0.25,
            "--cutoffs",
            derived,
            "--out",
            tmp_path,
        )
        == 0
    )
    assert "validated on 4 other cases with 2 events" in capsys.readouterr().out
    assert "(cut-off validated for these outlines)" in (tmp_path / "dog4/report.html").read_text()
    value = tomllib.loads(derived.read_text())["hand"]["thresholds"][0]["value"]
    derived.write_text(derived.read_text().replace(str(value), "1.0", 1))
    assert not applied(4)["validated"]


def test_a_cutoff_gives_no_call_in_another_scope(outlined, derived):
    result = slidemeter.measure([outlined / "dog7.geojson"], 0.25, case="x", cutoffs=derived)
    assert result.document["cutoffs"]["thresholds"][0]["call"] is None
    assert "the scope 'outlines'" in result.document["cutoffs"]["no_call_reason"]


def test_a_cutoff_gives_no_call_with_another_model(crop, derived):
    def reason(sha256):
        tied = text.replace("models = []", f'models = ["{sha256}"]')
        derived.write_text(tied)
        document = slidemeter.score([crop()], case="x", cutoffs=derived).document
        return document["cutoffs"]["no_call_reason"] or "", document["provenance"]["models"][0][
            "sha256"
        ]

    text = derived.read_text().replace("[hand", "[model").replace('"outlines"', '"case"')
    why_not, shipped = reason("0" * 64)
    assert "another model" in why_not
    assert "derived with" not in reason(shipped)[0]


def test_a_summary_gives_the_same_scores_as_its_folders(outlined, table, study, tmp_path):
    rows = [("dog", "sd"), *((f"dog{n}.geojson", 0) for n in range(9))]
    options = "--case dog --reference sd --score area_sd_um2"
    alone = shutil.copy(outlined / "out/summary.csv", tmp_path)
    sources = outlined / "out", outlined / "out/summary.csv", alone
    first, *rest = (study("accuracy", table(rows), options, "--results", s) for s in sources)
    assert [each["comparisons"] for each in rest] == [first["comparisons"]] * 2
    expected = np.mean([np.std([0, 20 * (4 + n) / 16] * 50, ddof=1) for n in range(8)])
    assert first["comparisons"][0]["bias"] == pytest.approx(expected)
    assert "Cases with no result: dog8.geojson." in first["notes"]


def test_results_join_readers_unless_their_methods_differ(
    outlined, table, study, refusal, tmp_path
):
    out = shutil.copytree(outlined / "out", tmp_path / "out")
    readers = table([("dog", "a", "b"), *((f"dog{n}", 99, 98) for n in range(8))])
    arguments = "agreement", readers, "--case dog --reader a,b --algorithm count", "--results", out
    assert study(*arguments)["algorithm"]["overall"]["bias"]["value"] == 1.5
    stored = out / "dog3/result.json"
    stored.write_text(json.dumps(json.loads(stored.read_text()) | {"scope": "stratified"}))
    assert "differ in assay, scope or model" in refusal(*arguments)


@pytest.mark.parametrize(
    ("wanted", "causes", "events"),
    [
        ("1", ["1", "-1", "-1", "1.0"], 2),
        ("10", ["10", "1.0", "2"], 1),
        ("tumour", ["tumour", "tumour?", "Tumour."], 2),
        ("tumour-related", ["Tumour related", "tumour_related", "other"], 2),
    ],
)
def test_causes_that_differ_by_a_sign_stay_apart(table, study, wanted, causes, events):
    dead = [(n, 5, 1, cause, n) for n, cause in enumerate(causes)]
    path = table([("dog", "months", "died", "cause", "sd"), *dead, (9, 20, 0, "", 1)])
    found = study("prognosis", path, f"{COLUMNS} --marker sd --cause cause={wanted}")
    assert found["events"] == events


def test_a_result_with_too_few_nuclei_for_a_call_is_named(outlined, table, study, tmp_path):
    out = shutil.copytree(outlined / "out", tmp_path / "out")
    for case, count in ((2, LEAST_NUCLEI_FOR_CALL), (3, LEAST_NUCLEI_FOR_CALL - 1)):
        stored = json.loads((path := out / f"dog{case}/result.json").read_text())
        stored["scores"]["count"] = count
        path.write_text(json.dumps(stored))
    options = f"{COLUMNS} --marker area_sd_um2"
    found = study("prognosis", table(follow_up(range(8))), options, "--results", out)
    assert "Warning: used, but with under 100 nuclei, too few for a call: Dog3." in found["notes"]


@pytest.mark.parametrize("levels", [1, 2, 5, 1000])
def test_the_roc_curve_is_scikit_learns(levels):
    random = np.random.default_rng(levels)
    values, event = random.integers(levels, size=80).astype(float), random.random(80) < 0.3
    false, true, _ = roc_curve(event, values)
    curve = roc.curve(values, event)
    assert curve["sensitivity_percent"] == pytest.approx(100 * true)
    assert curve["specificity_percent"] == pytest.approx(100 - 100 * false)
