"""Cohorts from a sheet or from folders, their tables, and studies that join on them."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import slidemeter
from slidemeter import study
from slidemeter.cohort.frames import score_cohort
from slidemeter_client.folders import ResultIdentity, choose_folder
from support.inputs import rectangle, results_in, run, write_features, write_tiff

SHEET = """slide,case,roi,mpp,assay,status,change,place
in/a.tif,Rex,,,,dead,-1.5,edge
in/b.tif,rex,,,,,,middle
in/bare.tif,Bo,in/bare.json,0.25,,=alive,2,
in/c.tif,Cy,in/c.json,,,alive,3,
in/balf.tif,-,,,Hemosiderin,alive,-,
"""
OPTIONS = "--sheet", "sheet.csv", "--cutoffs", "canine-mct", "--export", "csv,labels"


@pytest.fixture(scope="module")
def cohort(drawn, cytospin, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cohort")
    for index, name in enumerate(["a", "b", "bare", "c"]):
        pixels = drawn.rgb[:448, 448 * index : 448 * (index + 1)]
        write_tiff(folder / f"in/{name}.tif", pixels, None if name == "bare" else 0.25)
    shutil.copy(cytospin[0], folder / "in")
    for name, first in (("bare", "=wide"), ("c", "big")):
        regions = rectangle(0, 0, 320, 448, name=first), rectangle(224, 0, 448, 448, name="right")
        write_features(folder / f"in/{name}.json", *regions)
    (folder / "sheet.csv").write_text(SHEET)
    assert run("score", "--sheet", folder / "sheet.csv", *OPTIONS[2:], "--out", folder / "out") == 0
    return folder


@pytest.fixture
def here(cohort, tmp_path, monkeypatch):
    """A copy of the scored cohort, as the working folder."""
    monkeypatch.chdir(shutil.copytree(cohort, tmp_path / "copy"))


pytestmark = pytest.mark.usefixtures("here")


def table(name, index="input"):
    return pd.read_csv(Path("out", name), index_col=index, keep_default_na=False, na_values="")


def test_each_row_is_scored_as_by_itself():
    assert results_in("out") == ["Rex", "balf", "bare", "c"]
    alone = {
        "Rex": slidemeter.score(["in/a.tif", "in/b.tif"], case="Rex"),
        "bare.tif": slidemeter.score("in/bare.tif", mpp=0.25, roi="in/bare.json"),
        "c.tif": slidemeter.score("in/c.tif", roi="in/c.json"),
    }
    summary, regions = table("summary.csv"), table("regions.csv")
    for name, result in alone.items():
        row, record = summary.loc[name], result.record
        assert row.area_sd_um2 == pytest.approx(result.scores["area_sd_um2"])
        assert row.analysed_area_mm2 == pytest.approx(record.quality.analysed_area_mm2)
        assert row.model == f"nuclei {record.provenance.models[0].sha256[:12]}"
        assert regions.loc[name, "count"].tolist() == [r["scores"]["count"] for r in result.regions]
    assert pd.to_datetime(summary.date).notna().all()
    assert summary.ths.notna().tolist() == [False, False, False, True]


def test_further_columns_pass_through():
    summary, regions = table("summary.csv"), table("regions.csv")
    assert summary.case.fillna("").tolist() == ["Rex", "Bo", "Cy", ""]
    assert summary.sheet_status.tolist() == ["dead", "'=alive", "alive", "alive"]
    assert summary.change.tolist() == ["-1.5", "2", "3", "-"]
    assert summary.place["Rex"] == "edge; middle"
    crops = regions.loc["Rex", ["region", "sheet_status", "place"]].to_numpy().tolist()
    assert crops == [["a.tif", "dead", "edge"], ["b.tif", "dead", "middle"]]


def test_a_regions_analysed_area_is_that_of_scoring_it_alone(drawn):
    pixels = drawn.rgb[:900, :900].copy()
    pixels[:, :200], pixels[600:700] = 243, (20, 110, 50)  # glass, and a stroke of green ink
    write_tiff(Path("inked.tif"), pixels)
    regions = rectangle(100, 0, 900, 500), rectangle(0, 300, 900, 900)
    roi = write_features(Path("all.json"), *regions)
    run("score", "inked.tif", "--roi", roi, "--out", "out")
    rows = table("regions.csv").loc["inked.tif"]
    assert (rows.analysed_area_mm2 < rows.area_mm2).all()
    for region, row in zip(regions, rows.itertuples(), strict=True):
        alone = slidemeter.score("inked.tif", roi=write_features(roi, region)).record.quality
        assert row.analysed_area_mm2 == pytest.approx(alone.analysed_area_mm2, rel=0.02)
        assert row.artefact_percent == pytest.approx(alone.artefact_percent, abs=2)


def test_objects_name_their_region_and_crop():
    objects = pd.read_csv("out/bare/objects.csv")
    expected = np.select([objects.x < 224, objects.x < 320], ["'=wide", "'=wide; right"], "right")
    assert objects.region.tolist() == expected.tolist()
    objects = pd.read_csv("out/Rex/objects.csv")
    assert objects.crop_name.tolist() == [("a.tif", "b.tif")[crop] for crop in objects.crop]


def test_a_rerun_scores_only_what_changed(capsys):
    write_features(Path("in/c.json"), rectangle(0, 0, 400, 400))
    Path("sheet.csv").write_text(SHEET.replace("dead", "lost").rsplit("in/balf", 1)[0])
    assert run("score", *OPTIONS, "--out", "out") == 0
    assert "skipped: 2" in capsys.readouterr().err
    statuses = {"Rex": "lost", "bare.tif": "'=alive", "c.tif": "alive", "balf.tif": ""}
    assert table("summary.csv").sheet_status.fillna("").to_dict() == statuses

    alone = "in/bare.tif", "--mpp", 0.25, "--roi", "in/bare.json", *OPTIONS[2:]
    assert run("score", *alone, "--out", "out") == 0
    assert "skipped: 1" in capsys.readouterr().err
    assert table("summary.csv").sheet_status.fillna("").to_dict() == statuses


def test_every_row_is_checked_before_one_is_scored(crop, capsys):
    Path("in/cut.tif").write_bytes(Path("in/a.tif").read_bytes()[:6])
    write_features(Path("far.json"), rectangle(900, 900, 950, 950))
    rows = {
        "in/a.tif,,,,": None,
        "in/absent.tif,-,,,": "there is no slide file",
        "in/cut.tif,-,,,": "",
        "in/bare.tif,-,,,": "the file states no scale.*in the column mpp",
        "in/b.tif,-,far.json,,": "region .* lies outside",
        "in/c.tif,-,sheet.csv,,": "--roi sheet.csv: it is not GeoJSON",
        "in/a.tif,-,,,": "its slide is on line 2 too",
        "in/a.tif,-,,,morfometry": "the assay 'morfometry' is not available",
        "in/balf.tif,-,,40,": "40 µm/px .* is too coarse",
        f"{crop('1.tif')},Al,,0.25,": None,
        f"{crop('2.tif')},Al,,0.5,": "the crops of a case need the same mpp",
        f"{crop('3.tif')},Di,,,": None,
        f"{crop('4.tif')},Di,in/c.json,,": "a case is one slide with regions",
    }
    Path("sheet.csv").write_text("\n".join(["slide,case,roi,mpp,assay", *rows]))
    assert run("score", "--sheet", "sheet.csv", "--out", "new") == 2
    error = capsys.readouterr().err
    for line, cause in enumerate(rows.values(), 2):
        assert bool(re.search(f"line {line}: {cause or ''}", error)) == (cause is not None), line
    assert not Path("new").exists()


def test_folders_of_cases_and_of_region_files(capsys):
    for name, place in {"a": "Rex", "b": "Rex", "c": "Cy"}.items():
        Path("dogs", place).mkdir(parents=True, exist_ok=True)
        shutil.copy(f"in/{name}.tif", f"dogs/{place}")
    assert run("score", "dogs", "--out", "cases") == 0
    crops = pd.read_csv("cases/regions.csv")
    assert [*zip(crops.case, crops.region, strict=True)] == [
        ("Cy", "c.tif"),
        ("Rex", "a.tif"),
        ("Rex", "b.tif"),
    ]
    marked = "--roi", "in", "--mpp", 0.25, "--out", "marked"
    assert run("score", "in/a.tif", "in/c.tif", *marked) == 2
    assert "in/a.tif: no region file" in capsys.readouterr().err
    assert run("score", "in/bare.tif", "in/c.tif", *marked) == 0
    expected = table("regions.csv").loc[["bare.tif", "c.tif"], "count"].tolist()
    assert pd.read_csv("marked/regions.csv")["count"].tolist() == expected


def test_a_second_assays_folder_is_named_by_it(capsys):
    command = "score", "in/c.tif", "--assay", "hemosiderin", "--out", "out"
    assert run(*command) == 1  # the wrong stain
    identity = ResultIdentity.in_folder(second := Path("out/c-hemosiderin"))
    # The name that a second assay's folder had in release 0.1.0.
    Path("taken/c").mkdir(parents=True)
    hashed = second.rename(Path("out", choose_folder(Path("taken"), "c", identity)))
    assert re.fullmatch("c-[0-9a-f]{8}", hashed.name)
    assert run(*command) == 1
    assert "skipped: 1" in capsys.readouterr().err
    assert results_in("out") == ["Rex", "balf", "bare", "c", hashed.name]


def test_a_users_own_table_is_left_alone(caplog):
    table("regions.csv").assign(mine=1).to_csv("out/regions.csv")
    mine = Path("out/regions.csv").read_bytes()
    assert run("score", "in/a.tif", "--out", "out") == 0
    assert Path("out/regions.csv").read_bytes() == mine
    assert "regions.csv' is not Slidemeter's" in caplog.text
    assert "a.tif" in table("summary.csv").index


def test_a_program_gets_the_table():
    choices = {"cutoffs": "canine-mct"}
    frame = score_cohort(choices, sheet=Path("sheet.csv"), out=Path("out"), regions=True)
    assert frame.change.tolist() == [-1.5, -1.5, 2, 2, 3, 3]
    assert frame["count"].tolist() == table("regions.csv")["count"].tolist()


@pytest.mark.parametrize("has_folders", [True, False])
@pytest.mark.parametrize(
    ("cases", "rows"),
    [
        (["rex", "Bo", "Cy"], ["Rex", "bare.tif", "c.tif"]),
        (["C:\\in\\bare.tif", "in/c.tif"], ["bare.tif", "c.tif"]),
        (["a", "b.tif", "big"], [0, 1, 4]),
        (["Rex/b", "bare.tif/right", "Cy/right", "c/big"], [1, 3, 5, 4]),
        (["in/c.tif / right", "in/bare.tif / right"], [5, 3]),
    ],
)
def test_results_join_on_slides_cases_and_regions(cases, rows, has_folders):
    summary, regions = table("summary.csv"), table("regions.csv", None)
    expected = (regions if isinstance(rows[0], int) else summary).area_sd_um2[rows]
    for name in () if has_folders else results_in("out"):
        shutil.rmtree(Path("out", name))
    matched = study.read_results("out").matched(cases, ["area_sd_um2"])
    assert matched.values("area_sd_um2") == pytest.approx(expected.to_numpy())


def test_a_study_of_regions(capsys):
    regions = table("regions.csv").loc[["bare.tif", "c.tif"]]
    names = regions.region.str.lstrip("'")
    readings = pd.DataFrame({"wsi": regions.folder, "roi": names, "ann": regions.area_sd_um2 + 1})
    readings.to_csv("readings.csv", index=False)
    options = "--reference", "ann", "--score", "area_sd_um2", "--results", "out", "--json"
    assert run("study", "accuracy", "readings.csv", "--case", "wsi,roi", *options) == 0
    figures = json.loads(capsys.readouterr().out)
    assert "joined to single regions" in " ".join(figures["notes"])
    assert [(c["cases"], c["rmse"]) for c in figures["comparisons"]] == [(4, pytest.approx(1))]
    readings[2:3].assign(wsi="another").to_csv("readings.csv", index=False)
    assert run("study", "accuracy", "readings.csv", "--case", "wsi,roi", *options) == 1
    assert "no result goes by a case's name" in capsys.readouterr().err
    readings[1:3].to_csv("readings.csv", index=False)
    assert run("study", "accuracy", "readings.csv", "--case", "roi", *options) == 1
    assert "right has 2 results, in bare, c" in capsys.readouterr().err


def test_a_study_of_the_summary_leaves_out_an_incomplete_case(capsys):
    assert run("score", "in/a.tif", "absent.tif", "--case", "Rex", "--out", "out") == 1
    options = "--case", "case", "--reference", "change", "--score", "area_sd_um2"
    assert run("study", "accuracy", "out/summary.csv", *options) == 0
    assert "incomplete, or failed since: Rex" in capsys.readouterr().out


def test_a_failure_spares_the_other_slides_of_its_name():
    for patient, name in zip("ABC", "abc", strict=True):
        Path(patient).mkdir()
        shutil.copy(f"in/{name}.tif", f"{patient}/1.tif")

    def scored():
        results = study.read_results("out", by="patient").results
        return sorted(each.alias for each in results if each.name == "1.tif" and each.scores)

    Path("own.csv").write_text("slide,patient\nA/1.tif,A\nB/1.tif,B\nC/1.tif,C\n")
    assert run("score", "--sheet", "own.csv", "--out", "out") == 0
    Path("C/1.tif").write_bytes(b"damaged")
    assert run("score", "A", "B", "C", "--out", "out") == 1
    assert scored() == ["A", "B"]
    assert run("score", "--sheet", "sheet.csv", *OPTIONS[2:], "--out", "out") == 0
    assert scored() == ["A", "B"]


def test_a_failed_rerun_leaves_no_row_among_the_regions():
    assert run("score", "in/c.tif", "--mpp", 9, "--out", "out") == 1
    assert {*table("regions.csv").index} == {"Rex", "bare.tif"}
    assert run("score", *OPTIONS, "--out", "out") == 0
    assert "c.tif" in table("regions.csv").index


def test_a_cases_earlier_crops_do_not_stand_in_for_its_slide():
    Path("sheet.csv").write_text("slide,case,roi\nin/c.tif,Rex,in/c.json\n")
    assert run("score", *OPTIONS, "--out", "out") == 0
    with pytest.raises(slidemeter.InputError, match="Rex has 2 results"):
        study.read_results("out").matched(["Rex"], ["area_sd_um2"])


def test_a_study_warns_of_a_renamed_case_that_counts_twice():
    assert run("score", "in/a.tif", "in/b.tif", "--case", "Max", "--out", "out") == 0
    notes = study.read_results("out").matched(["Rex", "Cy", "Max"], ["area_sd_um2"]).notes
    assert "Warning: counted apart, but scored on the same image: Rex, Max." in notes


def test_a_run_names_the_old_folder_of_a_changed_slide(caplog):
    shutil.copy("in/a.tif", "in/c.tif")
    assert run("score", *OPTIONS, "--out", "out") == 0
    assert "earlier results of the same names. If outdated, delete them: 'c'" in caplog.text


def test_a_programs_table_keeps_names_that_look_like_numbers():
    Path("own.csv").write_text(
        "slide,block,plate,barcode,age\nin/a.tif,21.1,12E3,12345678901234567,7\nin/b.tif,21.10,5,,8.5"
    )
    frame = score_cohort({}, sheet=Path("own.csv"))
    assert frame.block.tolist() == ["21.1", "21.10"]
    assert (frame.plate[0], frame.barcode[0]) == ("12E3", "12345678901234567")
    assert frame.age.tolist() == [7, 8.5]
