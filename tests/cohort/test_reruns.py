"""A rerun skips an input only if it would write the same result again."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import slidemeter
from slidemeter.assays.registry import ASSAYS
from slidemeter.inference.manifest import REPOSITORY
from slidemeter.study import read_results
from support.inputs import rectangle, run, write_features


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def skipped(out, capsys):
    """Score, and say whether every result stayed as it was."""

    def stored():
        return {path: path.read_bytes() for path in out.glob("*/result.json")}

    def score(*arguments, status=0):
        before = stored()
        assert run("score", *arguments, "--out", out) == status
        is_untouched = stored() == before
        assert is_untouched == ("skipped" in capsys.readouterr().err)
        return is_untouched

    return score


def test_a_rerun_skips_and_says_the_same(crop, out, capsys):
    inputs = crop("a.tif"), crop("one/b.tif", 1), crop("two/b.tif", 1)
    assert run("score", *inputs, "--out", out, "--json") == 0
    first, summary = capsys.readouterr().out, (out / "summary.csv").read_bytes()
    (out / "summary.csv").unlink()
    assert run("score", *inputs, "--out", out, "--json") == 0
    again = capsys.readouterr()
    assert (again.out, (out / "summary.csv").read_bytes()) == (first, summary)
    assert "skipped: 3" in again.err


def test_a_batch_scores_only_what_is_new(crop, out, capsys):
    assert run("score", crop("b.tif"), "--out", out) == 0
    assert run("score", crop("a.tif", 1), crop("b.tif"), crop("c.tif", 2), "--out", out) == 0
    assert "skipped: 1" in capsys.readouterr().err
    summary = pd.read_csv(out / "summary.csv")
    assert list(summary.input) == ["a.tif", "b.tif", "c.tif"]
    assert summary["count"][2] == slidemeter.score(crop("c.tif", 2)).scores["count"]


@pytest.mark.parametrize(
    "options",
    [
        ["--force"],
        ["--mpp", "0.26"],
        ["--no-quality"],
        ["--precision", "fp32"],
        ["--cutoffs", "canine-mct"],
        ["--export", "csv"],
        ["--colour", "icc"],
        ["--assay", "stils"],
    ],
    ids=" ".join,
)
def test_another_setting_scores_again(crop, skipped, options, out, capsys):
    skipped(crop())
    before = (out / "crop/result.json").read_bytes()
    run("score", crop(), "--out", out, *options)
    assert "skipped" not in capsys.readouterr().err
    assert {path.read_bytes() for path in out.glob("*/result.json")} - {before}


def test_what_changes_no_result_is_skipped(crop, skipped):
    assert not skipped(crop(), "--export", "csv,geojson")
    assert skipped(crop("moved/crop.tif"), "--export", "csv", "--threads", 1, "--block-size", 99)
    assert skipped(crop(), "--model", "nuclei", "--device", "cpu")


def test_other_content_of_the_same_size_and_time(crop, skipped):
    status = crop().stat()
    assert not skipped(crop())
    os.utime(path := crop(index=1), ns=(status.st_atime_ns, status.st_mtime_ns))
    assert path.stat().st_size == status.st_size
    assert not skipped(path)
    assert skipped(path)


def test_another_file_name_is_recorded(crop, skipped):
    assert not skipped(crop("a.tif"))
    assert not skipped(crop("a.tiff"))


def test_edited_regions(crop, skipped, tmp_path):
    for right, is_skipped in ((400, False), (400, True), (300, False)):
        roi = write_features(tmp_path / "a.geojson", rectangle(0, 0, right, 400))
        assert skipped(crop(), "--roi", roi) == is_skipped


def test_edited_cutoffs(crop, skipped, tmp_path):
    own = Path(shutil.copy(ASSAYS["morphometry"].cutoff_files["canine-mct"], tmp_path / "own.toml"))
    assert [skipped(crop(), "--cutoffs", own) for _ in range(2)] == [False, True]
    own.write_text(own.read_text().replace('species = "', 'species = "another '))
    assert not skipped(crop(), "--cutoffs", own)


def test_an_edited_reader_file(cytospin, skipped, tmp_path):
    path, points, _ = cytospin
    for grade, is_skipped in ((1, False), (1, True), (2, False)):
        rows = "".join(f"{x},{y},{grade}\n" for x, y in points[:20])
        (reader := tmp_path / "reader.csv").write_text(f"x,y,grade\n{rows}")
        assert skipped(path, "--assay", "hemosiderin", "--reader", reader) == is_skipped


def test_another_colour_reference(crop, skipped):
    for index, is_skipped in ((1, False), (1, True), (2, False)):
        options = "--colour", "reinhard", "--colour-reference", crop("reference.tif", index)
        assert skipped(crop(), *options) == is_skipped


def test_an_edited_manifest(crop, skipped, tmp_path):
    model = shutil.copytree(REPOSITORY / "nuclei", tmp_path / "own")
    assert [skipped(crop(), "--model", model) for _ in range(2)] == [False, True]
    lines = (model / "model.toml").read_text().splitlines()
    edited = ["growth_um = 0.25" if line.startswith("growth_um") else line for line in lines]
    (model / "model.toml").write_text("\n".join(edited))
    assert not skipped(crop(), "--model", model)


def test_other_code_under_the_same_version_number(crop, out, tmp_path):
    copy = shutil.copytree(Path(slidemeter.__file__).parent, tmp_path / "other/slidemeter")
    if not (copy / "model_repository").exists():
        (copy / "model_repository").symlink_to(REPOSITORY)
    assert run("score", crop(), "--out", out) == 0
    command = [sys.executable, "-m", "slidemeter", "score", crop(), "--out", out]
    for is_skipped in (True, False):
        done = subprocess.run(command, cwd=copy.parent, capture_output=True, check=True)
        assert (b"skipped" in done.stderr) == is_skipped
        with (copy / "assays/morphometry.py").open("a") as source:
            source.write("SMALLEST_NUCLEUS_UM2 = 20\n")


@pytest.mark.parametrize("name", ["objects.parquet", "maps/tissue.png", "objects.csv"])
@pytest.mark.parametrize("damage", ["lost", "altered"])
def test_a_damaged_file_is_written_again(crop, skipped, out, name, damage):
    skipped(crop(), "--export", "csv")
    whole = (path := out / "crop" / name).read_bytes()
    path.unlink()
    if damage == "altered":
        path.write_bytes(whole[:20] + bytes([whole[20] ^ 1]) + whole[21:])
    assert not skipped(crop(), "--export", "csv")
    assert path.read_bytes() == whole


def test_an_edited_score_is_not_believed(crop, skipped, out):
    skipped(crop())
    document = json.loads((path := out / "crop/result.json").read_text())
    path.write_text(json.dumps(document | {"scores": document["scores"] | {"count": 1}}))
    assert not skipped(crop())


@pytest.mark.parametrize("text", ["", "[]", '{"recipe": 1}'])
def test_a_torn_receipt(crop, skipped, out, text):
    skipped(crop())
    (out / "crop/.receipt.json").write_text(text)
    assert not skipped(crop())


def test_a_case_is_its_crops_in_their_order(crop, skipped, tmp_path):
    a, b, c = (crop(f"{name}.tif", index) for index, name in enumerate("abc"))
    runs = [(a, b), (a, b), (b, a), (b, a, c), (b,)]
    assert [skipped(*crops, "--case", "dog") for crops in runs] == [0, 1, 0, 0, 0]
    for _ in range(2):
        assert not skipped(b, tmp_path / "lost.tif", "--case", "dog", status=1)
    assert not skipped(b, "--case", "dog")


def test_a_slide_that_is_not_evaluable_still_fails(crop, skipped):
    assert [skipped(crop(), "--assay", "hemosiderin", status=1) for _ in range(2)] == [False, True]


def test_every_file_of_a_series_counts(data, skipped, tmp_path):
    series = tmp_path / "series"
    series.mkdir()
    for level in (data / "slides/derived/dicom-full").glob("*.dcm"):
        shutil.copyfile(level, series / level.name)
    assert [skipped(series) for _ in range(2)] == [False, True]
    (series / "level-2.dcm").unlink()
    assert not skipped(series)


def test_a_study_leaves_out_a_score_whose_rerun_failed(crop, out):
    inputs = crop("a.tif"), crop("b.tif", 1)
    assert run("score", *inputs, "--out", out) == 0
    assert run("score", inputs[1], "--mpp", 3, "--out", out) == 1
    summary = pd.read_csv(out / "summary.csv").query("folder == 'b'")
    assert "earlier run" in summary.notes.item()
    for source in (out, out / "summary.csv"):
        matched = read_results(source).matched(["a", "b"])
        assert pd.isna(matched.values("count")).tolist() == [False, True]
        assert any("failed since: b" in note for note in matched.notes)
    (out / "summary.csv").write_text("dog,age\na,7\n")
    assert len(read_results(out).results) == 2
