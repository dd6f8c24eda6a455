"""Values that are no scores, names that are one, and tables in other containers."""

import codecs
import zipfile

import openpyxl
import pytest

LONG = "--case roi --reader name --score score --resamples 100"
SCORES = [18.6, 6.8, 13.5, 40.1, 29.1, 27, 20.5, 12.8, 3.4, 8.6, 1, 7.8]


def readings(changed=None, heading="score", readers=("ann", "bo", "cy")):
    scores = [(changed or {}).get(i, score) for i, score in enumerate(SCORES)]
    return [("roi", "name", heading)] + [(i // 3, readers[i % 3], s) for i, s in enumerate(scores)]


def without_notes(document):
    return document | {"notes": None}


@pytest.mark.parametrize("code", [999, -1, -9, -99, 99, 666, 9998, -999, 9999.9, "999.0"])
def test_a_missing_code_stops_the_study_until_it_is_declared(table, study, refusal, code):
    expected = study("agreement", table(readings({1: "NA", 7: "NA"})), LONG)
    path, plain = table(readings({1: code, 7: code})), f"{float(code):g}"
    assert f"line 3: score is {plain}, which looks like a code" in refusal("agreement", path, LONG)
    declared = study("agreement", path, f"{LONG} --missing={plain}")
    assert without_notes(declared) == without_notes(expected)
    assert f"Cells declared missing: 2 of '{code}'." in declared["notes"]
    assert study("agreement", path, f"{LONG} --real={plain}")["scores"] == len(SCORES)


@pytest.mark.parametrize("changed", [{1: 99, 4: 80}, {1: -1, 4: -3.5}, {1: 999, 4: 870}, {1: 9}])
def test_such_a_number_among_its_like_is_a_score(table, study, changed):
    assert study("agreement", table(readings(changed)), LONG)["scores"] == len(SCORES)


def test_nine_is_a_code_among_grades(table, refusal):
    grades = {i: i % 3 + 1 for i in range(12)} | {4: 9}
    assert "line 6: score is 9, which" in refusal("agreement", table(readings(grades)), LONG)


@pytest.mark.parametrize(
    ("heading", "value", "more", "limits"),
    [
        ("sTILs", 450, "", "0 to 100"),
        ("Ki67_%", -2.5, "", "0 to 100"),
        ("THS_manual", 412, "", "0 to 400"),
        ("area_sd_um2", -3.5, "", "0 to inf"),
        ("score", 51, "--range 0,50", "0 to 50"),
    ],
)
def test_a_score_out_of_range(table, study, refusal, heading, value, more, limits):
    path, options = (
        table(readings({3: value}, heading)),
        f"--case roi --reader name --score {heading}",
    )
    cause = f"line 5: {heading} is {value}, outside its range of {limits}"
    assert cause in refusal("agreement", path, f"{options} {more}")
    assert study("agreement", path, f"{options} --range=-10,500 --resamples 100")


def test_codes_in_a_cohort(table, study, refusal):
    def cohort(missing, statuses=(0, 1)):
        rows = [(i, 5 + i, statuses[i % 3 == 0], missing if i < 3 else 20 - i) for i in range(18)]
        return table([("dog", "months", "status", "marker"), *rows])

    options = "--case dog --time months --marker marker --event status"
    expected = study("prognosis", cohort("NA"), options)["markers"]
    assert "line 2: marker is -1" in refusal("prognosis", cohort(-1), options)
    assert study("prognosis", cohort(-1), f"{options} --missing marker=-1")["markers"] == expected
    assert "line 2: marker is -1" in refusal(
        "prognosis", cohort(-1), f"{options} --missing months=-1"
    )
    assert "--event status=VALUE" in refusal("prognosis", cohort("NA", (1, 2)), options)
    assert study("prognosis", cohort("NA", (1, 2)), f"{options}=2")["markers"] == expected
    assert study("prognosis", cohort("NA", ("NED", "DOD")), f"{options}=dod")["markers"] == expected
    assert "no row has status=3" in refusal("prognosis", cohort("NA", (1, 2)), f"{options}=3")


def test_accuracy_counts_no_case_twice(table, study, refusal):
    rows, options = [(f"s{i}", i * 1.5, i * 1.7) for i in range(8)], "--reference a --score b"
    for heading in ("slide", "Objektträger"):
        for again in (rows, [("S-2", 3, 9)]):
            path = table([(heading, "a", "b"), *rows, *again])
            assert f"line 10: {heading} '{again[0][0]}' is on line" in refusal(
                "accuracy", path, options
            )
    regions = [("slide", "roi", "a", "b"), *((i // 2, i % 2, i, i) for i in range(8))]
    assert study("accuracy", table(regions), options)["comparisons"][0]["cases"] == 8
    cells = [("image", "cell", "a", "b"), *regions[1:]]
    assert study("accuracy", table(cells), options)["comparisons"][0]["cases"] == 8
    numbered = [("nr", "a", "b"), *((i, i * 1.5, i * 1.7) for i in [*range(8), 1])]
    assert "lines 3 and 10 are equal; remove" in refusal("accuracy", table(numbered), options)
    unnamed = [("a", "b"), *(row[1:] for row in [*rows, rows[1]])]
    assert "lines 3 and 10 are equal" in str(study("accuracy", table(unnamed), options)["notes"])
    grades = [("a", "b"), *[(0, 0), (1, 1), (1, 2)] * 9]
    assert study("accuracy", table(grades), options)["notes"] == []


def test_names_that_differ_in_punctuation_are_one_reader(table, study):
    rows = readings(readers=("Dr. Li", "1-11", "11-1"))
    expected = study("agreement", table(rows), LONG)
    rows[4], rows[7] = (1, "dr li", 40.1), (2, "DR_LI", 20.5)
    found = study("agreement", table(rows), LONG)
    assert without_notes(found) == without_notes(expected)
    assert len(found["readers"]) == 3
    assert "'Dr. Li' and 'dr li' and 'DR_LI'" in found["notes"][0]


@pytest.mark.parametrize(
    ("name", "other", "taken_for"),
    [
        ("Smith-Jones", "Smith\u2013Jones", "one"),
        ("Reader 1", "Reader #1", "two readers"),
        ("Li", "Li*", "two readers"),
        ("R1", "R/1", "two readers"),
    ],
)
def test_no_sign_makes_two_readers_without_a_word(table, study, name, other, taken_for):
    rows = readings(readers=(name, "1-11", "11-1"))
    rows[4] = (1, other, 40.1)
    (note,) = (each for each in study("agreement", table(rows), LONG)["notes"] if "differ" in each)
    assert f"are taken for {taken_for}: " in note
    assert f"'{other}'" in note
    assert "1-11" not in note


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-be", "utf-8"])
@pytest.mark.parametrize("readers", [("Müller", "Møller", "Möller"), ("Groß", "N°1", "±")])
def test_text_in_any_usual_encoding(tmp_path, study, encoding, readers):
    text = "\r\n".join(";".join(map(str, row)) for row in readings(readers=readers))
    mark = codecs.BOM_UTF16_BE if encoding == "utf-16-be" else b""
    (tmp_path / "a.txt").write_bytes(mark + text.encode(encoding))
    assert {*study("agreement", tmp_path / "a.txt", LONG)["readers"]} == {*readers}


def workbook(path, cells=None, merged=()):
    book = openpyxl.Workbook()
    for row in [("Ring study",), *readings()]:
        book.active.append(row)
    for place, value in (cells or {}).items():
        book.active[place] = value
    for each in merged:
        book.active.merge_cells(each)
    book.save(path)
    return path


def test_merged_cells_hold_for_each_of_their_rows(tmp_path, table, study):
    path = workbook(tmp_path / "a.xlsx", merged=["A1:C1", "A3:A5", "A6:A8", "A9:A11", "A12:A14"])
    assert study("agreement", path, LONG) == study("agreement", table(readings()), LONG)


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        ({"Z1048576": "x"}, "its cell Z1048576, a sheet spans over"),
        ({"XFD2": 1, "A400": 1}, "its cell A400, a sheet spans over"),
        ({"C4": "#DIV/0!"}, "line 4: score is '#DIV/0!'"),
    ],
)
def test_a_workbooks_faults(tmp_path, refusal, cells, cause):
    assert cause in refusal("agreement", workbook(tmp_path / "a.xlsx", cells), LONG)


def test_a_zip_file_that_is_no_workbook(tmp_path, refusal):
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w") as archive:
        archive.writestr("a.txt", "text")
    assert "the workbook is damaged" in refusal("agreement", tmp_path / "a.xlsx", LONG)


def test_a_repeated_list_is_joined_and_another_option_is_refused(table, study, capsys):
    path = table("roi,a,b,c\n1,1,2,4\n2,5,7,6\n3,9,8,14")
    assert study("agreement", path, "--case roi --reader a --reader b,c")["readers"] == [*"abc"]
    with pytest.raises(AssertionError, match="--case: it takes one value, and was given twice"):
        study("agreement", path, "--case roi --reader a,b --case c")


def test_reported_faults(data, study, refusal):
    folder = data / "faults/tables"
    for name in ("merged.xlsx", "unicode.txt", "windows.csv"):
        found = study("agreement", folder / name, "--case case --reader reader --score stils")
        assert found["crossed_model"]["icc"]["value"] == pytest.approx(0.962, abs=5e-4)
        assert {*found["readers"]} == {"Müller", "Møller", "Möller"}
    options = "--case roi --reader name --score stils"
    clean = study("agreement", folder / "clean.csv", options)
    assert clean["overall"]["value"] == pytest.approx(15.6, abs=0.05)
    for name in ("code-999.csv", "code-minus-1.csv"):
        assert "line 3: stils is" in refusal("agreement", folder / name, options)
    options = "--case dog --time months --marker marker --event status=2"
    assert study("prognosis", folder / "r-coding.csv", options)["events"] > 0
    options = "--reference truth --score algorithm"
    assert "Z1048576" in refusal("accuracy", folder / "stray-cell.xlsx", options)
