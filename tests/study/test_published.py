"""Figures that others have printed."""

import pandas as pd
import pytest

HTT = "--case caseID --reader readerID,modalityID --score score --slide WSI --bins 10,40"
TALK = "--where createDate<2021-04-28 --bins-from modalityID=camic"
PANEL = "--only pathologist4776/pathp,pathologist5857/camic,resident4237/camic,unknown1105/camic"


def limits(document, key="value"):
    return [each[key] for each in document["limits_of_agreement"]]


@pytest.mark.parametrize(
    ("who", "printed"), [("", [18.3, 38.0, 66.2]), (PANEL, [12.4, 27.0, 62.6])]
)
def test_the_limits_of_the_htt_talk(data, study, who, printed):
    pilot = data / "studies/htt/pilotHTT.csv"
    document = study("agreement", pilot, f"{HTT} {TALK} {who} --method htt-2021")
    assert [round(limit, 1) for limit in limits(document)] == printed


@pytest.mark.parametrize(
    ("who", "variances", "printed"),
    [
        ("", [74.73736, 396.8219, 1103.517], [17.29015, 39.84078, 66.43845]),
        (PANEL, [25.60012, 317.8862, 846.4883], [10.11931, 35.65873, 58.18894]),
    ],
)
def test_the_publishers_twelve_later_values(data, study, who, variances, printed):
    document = study(
        "agreement", data / "studies/htt/pilotHTT.csv", f"{HTT} {who} --method htt-2021"
    )
    found = limits(document, "msd") + limits(document)
    assert [float(f"{value:.7g}") for value in found] == variances + printed


def test_the_default_is_the_pooled_estimator(data, study):
    expected = pd.read_csv(data / "studies/htt/expected_loa.csv")
    expected = expected.query("analysis == 'repository_pdf' and readers == 'all'")
    document = study("agreement", data / "studies/htt/pilotHTT.csv", HTT)
    assert limits(document) == pytest.approx(list(expected.two_root_msd), abs=5e-4)
    assert limits(document, "ordered_pairs") == list(expected.n_ordered_pairs)
    assert (document["readings"], document["scores"]) == (7292, 7292 - 1405)


def test_the_accuracy_of_the_hemosiderin_algorithm(data, study):
    path = data / "studies/hemosiderin/slide_ths_ground_truth_vs_algorithm.csv"
    options = "--score algorithm_ths --reference ground_truth_ths --cutoff 75 --by stain"
    rows = study("accuracy", path, f"{options} --where in_paper_52=1")["comparisons"]
    shares = {r["subgroup"]: r["categories"]["cutoff"]["accuracy_percent"]["value"] for r in rows}
    assert shares == pytest.approx({None: 92.3, "Prussian": 100, "Turnbull": 84.6}, abs=0.05)
    assert (round(rows[0]["spearman"], 2), round(rows[0]["bias"], 1)) == (0.98, -3.2)


def test_table_3_of_haghofer(table, study):
    """Hotspots among regions, with the cases that died of the tumour and the others."""
    counts = {(0, 5): (1, 47), (1, 5): (0, 18), (2, 5): (3, 6), (2, 4): (0, 1)}
    counts |= {(3, 5): (0, 6), (4, 5): (2, 3), (5, 5): (7, 2)}
    rows = [["dog", "months", "died", *"abcde"]]
    for (hot, regions), (dead, others) in counts.items():
        values = [9.0] * hot + [8.9] * (regions - hot) + ["NA"] * (5 - regions)
        for died in [1] * dead + [0] * others:
            rows.append([len(rows), 24 - 18 * died, died, *values])
    options = "--case dog --time months --event died --regions a,b,c,d,e --cutoff 9"
    hotspots = study("prognosis", table(rows), options)["regions"]["hotspots"]
    (level,) = (each for each in hotspots["levels"] if each["percent"] == 40)
    assert round(level["sensitivity_percent"]["value"], 1) == 92.3
    assert round(level["specificity_percent"]["value"], 1) == 78.3
    assert round(hotspots["auc"]["value"], 2) == 0.89
