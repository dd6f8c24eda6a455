"""What a study says of its own design, and the files that it writes."""

import csv

import numpy as np
import pytest

from support.inputs import names_in, run

COHORT = "--case dog --time months --event died"


def regions(case="roi", slide="wsi", readers=5):
    """18 regions of 12 slides. The first reader is the best."""
    random = np.random.default_rng(0)
    rows = [(case, slide, "name", "stils")]
    for region, truth in enumerate(random.uniform(20, 80, 18)):
        errors = random.normal(0, 4, readers) * (np.arange(readers) > 0)
        rows += [(region, region % 12, f"r{i}", round(truth + e)) for i, e in enumerate(errors)]
    return rows


def dogs():
    random = np.random.default_rng(1)
    rows = [("dog", "months", "died", "sd", "mitoses", "ann", "bo", "mega", "sex")]
    for dog, sd in enumerate(random.normal(9, 2, 60).round(1)):
        grades = np.array(["low", "mid", "high"])[np.digitize(random.normal(sd, 1, 2), [8, 10])]
        died, mega = int(random.normal(sd, 2) > 10), "yes" if random.normal(sd) > 10 else "no"
        rows.append(
            (dog, 1 + dog % 17, died, sd, (dog % 3 + died) * 3, *grades, mega, "fm"[dog % 2])
        )
    return rows


@pytest.mark.parametrize(
    ("case", "slide", "more", "slides", "verdict", "note"),
    [
        ("roi", "wsi", "--slide wsi", 12, "non-inferior", "ICC and of kappa"),
        ("case", "wsi", "", None, "inconclusive", "18 cases have only 12 values of wsi"),
        ("roi", "batch", "", None, "inconclusive", "named as regions"),
        ("roi", "batch", "--slide roi", 18, "non-inferior", ""),
        ("case", "batch", "", None, "non-inferior", "take all cases as independent"),
        ("id", "group", "", None, "inconclusive", "nothing says that each id is a slide"),
        ("slide", "batch", "", 18, "non-inferior", ""),
    ],
)
def test_regions_are_not_taken_for_slides(table, study, case, slide, more, slides, verdict, note):
    options = f"--case {case} --reader name --score stils --algorithm r0 --margin 5 {more}"
    found = study("agreement", table(regions(case, slide)), options)
    assert (found["slides"], found["algorithm"]["overall"]["verdict"]) == (slides, verdict)
    assert [note in each for each in found["notes"]] == [True] * bool(note)


def test_an_interval_stays_on_the_scale(table, study):
    rows = [("slide", "a", "b"), *((i, 10 * i, 10 * i + 20 + i % 3) for i in range(8))]
    options = "--case slide --reader a,b"
    assert study("agreement", table(rows), f"{options} --range 0,100")["overall"]["upper"] == 100
    found = study("agreement", table(rows), options)
    assert (found["overall"]["upper"], found["overall"]["lower"] > 0) == (None, True)
    assert "With 2 readers and 8 slides" in found["notes"][0]


def test_cutoffs_that_call_the_same_cases_are_one_row(table, capsys):
    options = f"{COHORT} --marker mitoses --cutoff 6,5.5,6 --sensitivity 100"
    assert run("study", "prognosis", table(dogs()), *options.split()) == 0
    printed = capsys.readouterr().out
    assert (printed.count("mitoses ≥ 6 or 5.5 "), printed.count("mitoses ≥")) == (2, 4)


def test_each_estimate_has_its_own_categories_and_readers_pool(table, study, refusal):
    options = f"{COHORT} --estimate ann,bo=low,mid,high --estimate mega=no,yes --covariate sex"
    found = study("prognosis", table(dogs()), f"{options} --pool grade=ann,bo")["estimates"]
    by_name = {(each["name"], each["at_least"]): each for each in found}
    assert [name for name, _ in by_name] == ["ann", "ann", "bo", "bo", "mega", "grade", "grade"]
    pooled, own = by_name["grade", "high"], [by_name[name, "high"] for name in ("ann", "bo")]
    assert pooled["true_positives"] == sum(each["true_positives"] for each in own)
    assert (pooled["sensitivity_percent"]["lower"], pooled["cox"]["cases"]) == (None, 60)
    assert pooled["cox"]["covariates"][0]["name"] == "sex: m against f"
    assert "mixes columns" in refusal("prognosis", table(dogs()), f"{options} --pool a=ann,mega")


def test_copies_of_one_reader_add_no_certainty(table, study):
    rows = [(*row, "again" if row[0] == "dog" else row[3]) for row in dogs()]
    alone, pool = study("prognosis", table(rows), f"{COHORT} --marker sd --pool p=sd,again")[
        "markers"
    ]
    assert pool["auc"] == pytest.approx(alone["auc"])


@pytest.mark.parametrize("covariate", ["sd", "died"])
def test_a_cox_model_with_no_best_fit_has_no_ratio(table, study, covariate):
    found = study("prognosis", table(dogs()), f"{COHORT} --marker sd --covariate {covariate}")
    assert found["markers"][0]["cox"]["hazard_ratio"]["value"] is None


def test_tables_and_plots_are_written_as_files(table, study, tmp_path):
    path, folder = table(dogs()), tmp_path / "prognosis-files"
    study("prognosis", path, f"{COHORT} --marker sd,mitoses --cutoff 8,9 --out {tmp_path}")
    (folder / "mine.csv").touch()
    found = study("prognosis", path, f"{COHORT} --marker sd --cutoff 9 --out {tmp_path}")
    endings = [name.rpartition(".")[2] for name in names_in(folder)]
    assert endings == ["csv", "pdf", "svg", "pdf", "svg", "csv", "csv", "csv", "csv"]
    assert next(folder.glob("*.pdf")).read_bytes().startswith(b"%PDF")
    assert "At risk" in next(folder.glob("*kaplan*.svg")).read_text()
    with next(folder.glob("table-01*")).open(encoding="utf-8-sig") as file:
        (row,) = csv.DictReader(file)
    written = [float(row[key]) for key in ("AUC", "AUC, lower", "AUC, upper")]
    assert written == pytest.approx([*found["markers"][0]["auc"].values()], abs=5e-4)
    assert "<h1>Prognosis: sd, for died</h1>" in (tmp_path / "prognosis.html").read_text()


def test_cases_that_are_named_as_regions_get_no_verdict(table, study):
    head, *rows = regions("case", "batch")
    named = [head, *((f"s{row[1]}.ndpi_x{row[0]}.5_y7", *row[1:]) for row in rows)]
    options = "--case case --reader name --score stils --algorithm r0 --margin 5"
    found = study("agreement", table(named), options)
    assert found["algorithm"]["overall"]["verdict"] == "inconclusive"


def test_a_row_that_is_too_small_for_a_verdict_says_so(table, capsys):
    options = "--case roi --slide wsi --reader name --score stils --algorithm r0 --margin 5"
    for bins, is_marked in [("", False), ("--bins=25", True)]:
        assert run("study", "agreement", table(regions()), *f"{options} {bins}".split()) == 0
        assert ("too few for a verdict" in capsys.readouterr().out) == is_marked


def test_many_readers_curves_are_all_written_and_the_pools_stay_on_the_page(table, study, tmp_path):
    head, *rows = dogs()
    readers = ",".join(f"r{n}" for n in range(13))
    wide = [(*head, *readers.split(",")), *((*row, *[row[7]] * 13) for row in rows)]
    options = f"{COHORT} --estimate {readers}=no,yes --pool all={readers} --out {tmp_path}"
    study("prognosis", table(wide), options)
    page = (tmp_path / "prognosis.html").read_text()
    assert len(list(tmp_path.glob("prognosis-files/*kaplan*.pdf"))) == 14
    assert (page.count("<figcaption"), "13 more plots" in page) == (2, True)
    assert "Kaplan-Meier, all (pooled) ≥ yes" in page
