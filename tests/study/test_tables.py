"""Tables as people save them, and what the commands print and write."""

import base64
import re
import subprocess
import sys
from xml.etree import ElementTree

import openpyxl
import pytest

from support.inputs import run

LONG = "--case case --reader reader --score score --resamples 100"
WIDE = [("a", 1.5, 2, 4), ("b", 10, "NA", 12.25), ("c", 30, 41, ""), ("d", 0, 7, 3)]
ROWS = [("case", "reader", "score")] + [
    (case, reader, score)
    for case, *scores in WIDE
    for reader, score in zip("xyz", scores, strict=True)
    if score != ""
]
CLEAN = "\n".join(",".join(map(str, row)) for row in ROWS)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";").replace(".", ","),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("case,reader,score", "Case,READER, Score ").replace("d,y", "D,Y"),
        "Ring study\n\n" + CLEAN.replace("\n", "\n,,\n\n"),
        CLEAN.replace("NA", ""),
        "\n".join(CLEAN.splitlines()[:1] + CLEAN.splitlines()[:0:-1]),
    ],
)
def test_a_table_saved_otherwise_gives_the_same_result(table, study, text):
    assert study("agreement", table(text), LONG) == study("agreement", table(CLEAN), LONG)


@pytest.mark.filterwarnings("error::DeprecationWarning")
def test_a_workbook_with_a_column_per_reader_gives_the_same_result(table, study, tmp_path):
    workbook = openpyxl.Workbook()
    for row in [("Ring study",), (), ("case", *"xyz"), *WIDE]:
        workbook.active.append(row)
    workbook.save(tmp_path / "wide.xlsx")
    wide = study("agreement", tmp_path / "wide.xlsx", "--case case --reader z,x,y --resamples 100")
    assert wide == study("agreement", table(CLEAN), LONG)
    squares = [0.25, 6.25, 4, 2.25**2, 121, 49, 9, 16]
    assert wide["overall"]["msd"] == pytest.approx(sum(squares) / 8)


@pytest.mark.parametrize(
    ("more", "options", "message"),
    [
        ("\nA,X,3", "", "doubled readings on lines 2 and 13 (a by x)"),
        ("\ne,x,<5", "", "line 13: score is '<5', which is not a plain number"),
        ('\ne,x,"1,234"', "", "line 13: score is '1,234': a decimal comma, or a thousands"),
        ("\nMean,x,3", "", "line 13: a row named 'mean' is not a case"),
        ("\nMean score,x,3", "", "line 13: a row named 'mean score' is not a case"),
        ("\nMean,x,3\nSD,x,1\nMin,x,0\nMax,x,9", "", "line 13: a row named 'mean'"),
        ("\n,x,3", "", "line 13: case is empty"),
        ("", "--slide wsi", "its header has no column wsi"),
        ("", "--slide reader", "line 3: reader of a is 'y', but 'x' further up"),
        ("", "--algorithm w", "no readers go by 'w'; choose among x, y, z"),
        ("", "--where reader=x", "no case has scores from two readers"),
        ("", "--where reader!=w", "no row has reader=w"),
        ("", "--bins 40,10", "--bins must be rising"),
        ("", "--margin nan", "--margin must be a number"),
        ("", "--condition reader", "--condition needs two values of reader"),
    ],
)
def test_a_fault_is_named(table, refusal, more, options, message):
    assert message in refusal("agreement", table(CLEAN + more), f"{LONG} {options}")


def test_words_as_categories_over_two_rounds(table, study):
    rounds = {1: ["none none mild marked"] * 2, 2: ["none None mild marked", "mild none mild none"]}
    rows = [("case", "reader", "score", "round")] + [
        (case, reader, word, number)
        for number, readers in rounds.items()
        for reader, words in enumerate(readers)
        for case, word in enumerate(words.split())
    ]
    document = study(
        "agreement", table(rows), f"{LONG} --categories none,mild,marked --condition round"
    )
    within = document["conditions"]["kappa_within_readers"]["categories"]["pairs"]
    assert document["categories"]["categories"]["kappa"]["light"] == 1
    assert [each["cohen"]["value"] for each in within] == pytest.approx(
        [1, (1 / 2 - 3 / 8) / (5 / 8)]
    )


def test_accuracy_by_hand_from_either_layout(table, study):
    options = "--case case --reference x --cutoff 3"
    long = study("accuracy", table(CLEAN), f"{options} --reader reader --score score")
    assert long == study("accuracy", table([("case", *"xyz"), *WIDE]), f"{options} --score y,z")
    of_y = long["comparisons"][0]
    assert (of_y["cases"], of_y["rmse"]) == (3, pytest.approx(((0.25 + 121 + 49) / 3) ** 0.5))
    calls = of_y["categories"]["cutoff"]
    assert calls["confusion"] == [[1, 1], [0, 1]]
    assert [calls[f"{key}_percent"]["value"] for key in ("sensitivity", "specificity")] == [100, 50]


NAME = "_<b>$x^$"


@pytest.mark.parametrize(
    ("kind", "options", "plot_count"),
    [
        ("agreement", f"--reader a,b,c --algorithm {NAME} --bins 3 --cutoff 3 --margin 1", 6),
        ("agreement", "--reader b,c --categories 0,1,2", 1),
        ("accuracy", f"--reference a --score {NAME} --cutoff 3 --bins 2,4 --by c", 2),
        (
            "prognosis",
            f"--time a --event c --marker {NAME} --regions a,b --estimate b --cutoff 2",
            6,
        ),
    ],
)
def test_a_page_has_its_plots_and_keeps_text_as_text(
    table, tmp_path, capsys, kind, options, plot_count
):
    rows = [("case", "a", "b", "c", NAME), *((n, n, n % 3, n % 2, n * 1.1) for n in range(9))]
    assert (
        run("study", kind, table(rows), "--case", "case", *options.split(), "--out", tmp_path) == 0
    )
    assert "95% intervals" in capsys.readouterr().out
    page = (tmp_path / f"{kind}.html").read_text()
    assert "<b>" not in page
    assert "http" not in page.replace("http-equiv", "").split("<body>")[0]
    images = [
        base64.b64decode(a) for a in re.findall(r'src="data:image/svg\+xml;base64,(.*?)"', page)
    ]
    assert len(images) == page.count('src="') == plot_count
    drawn = "".join(text for image in images for text in ElementTree.fromstring(image).itertext())
    assert (NAME in drawn) == (NAME in options)


def test_scoring_loads_no_library_of_the_studies():
    script = (
        "import sys, slidemeter.cli, slidemeter.cli.printing, slidemeter.api.scoring;"
        "print({'statsmodels', 'matplotlib', 'slidemeter.study'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


def test_a_thousands_point_among_decimal_commas_is_refused(table, study, refusal):
    text, options = "case;a;b\n1;1.204;3,5\n2;300;4\n3;7;9", "--reference a --score b"
    assert "line 2: a is '1.204', in a table" in refusal("accuracy", table(text), options)
    assert study("accuracy", table(text.replace("300", "2.5")), options)
    assert study("accuracy", table(text.replace("3,5", "3.5")), options)


@pytest.mark.parametrize(
    ("kind", "options", "warns"),
    [
        ("agreement", "--reader a,b --bins 10,40", True),
        ("agreement", "--reader a,b --algorithm c", True),
        ("agreement", "--reader a,b --bins 0.1,0.4", False),
        ("accuracy", "--reference a --score c", True),
        ("accuracy", "--reference a --score b --cutoff 0.3", False),
    ],
)
def test_percentages_that_were_saved_as_fractions_get_a_warning(table, study, kind, options, warns):
    path = table("case,a,b,c\n1,0.15,0.2,18\n2,0.6,0.5,55\n3,0.05,0,3")
    assert ("15% as 0.15" in str(study(kind, path, f"--case case {options}")["notes"])) == warns


def test_a_confusion_matrix_labels_its_rows_as_the_reference(table, capsys):
    path = table("truth,ours\n9,1\n9,2\n1,1")
    assert run("study", "accuracy", path, "--reference=truth", "--score=ours", "--cutoff=5") == 0
    printed = " ".join(capsys.readouterr().out.split())
    assert "Score Reference < 5 ≥ 5 ours < 5 1 0 ours ≥ 5 2 0" in printed
