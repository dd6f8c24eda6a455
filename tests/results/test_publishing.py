"""A rerun replaces its own folder, and nothing else is ever lost or half written."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import slidemeter
from slidemeter.pipeline.scorer import Scorer
from slidemeter.pipeline.settings import Settings
from slidemeter.results.publishing import OutputFolder
from support.inputs import names_in, rectangle, results_in, run, write_features


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def test_a_rerun_replaces_its_folder_whole(crop, out):
    first = slidemeter.score(crop("a.b.tif"), out=out, export="csv")
    second = slidemeter.score(crop("a.b.tif"), mpp=0.3, out=out)
    assert names_in(out) == ["a.b"]
    assert names_in(second.folder) == ["maps", "objects.parquet", "report.html", "result.json"]
    assert first.objects.area_um2.mean() < second.objects.area_um2.mean()


def test_another_slide_of_the_same_name_gets_a_stable_suffix(crop, out):
    folders = [slidemeter.score(crop(index=index), out=out).folder.name for index in (0, 1, 1, 0)]
    assert folders[0] == folders[3] == "crop"
    assert folders[1] == folders[2] != "crop"
    assert len(names_in(out)) == 2


def test_names_shared_in_a_batch(crop, out):
    paths = [crop("one/a.tif"), crop("two/a.tif"), crop("A.tiff", 1)]
    assert run("score", *paths, "--out", out) == 0
    names = results_in(out)
    assert len({name.lower() for name in names}) == 3
    assert run("score", *paths[::-1], "--out", out) == run("score", paths[1], "--out", out) == 0
    assert results_in(out) == names


@pytest.mark.parametrize(
    "name", ["...tif", "summary.csv.tif", "a\nb.tif", "é" * 120 + ".tif", "\udcff.tif"]
)
def test_an_unusable_name_stays_inside_the_output(crop, out, name):
    folder = slidemeter.score(crop(name), out=out).folder
    assert folder.parent == out
    assert folder.name != Path(name).stem
    assert (folder / "report.html").exists()


def test_a_case_name_is_not_a_path(crop, out):
    assert slidemeter.score([crop()], case="../../x", out=out).folder.parent == out


def test_a_users_own_folder_is_kept(crop, out):
    (out / "crop").mkdir(parents=True)
    (out / "crop/notes.txt").write_text("mine")
    assert slidemeter.score(crop(), out=out).folder.name != "crop"
    assert names_in(out / "crop") == ["notes.txt"]


def test_a_slide_inside_its_result_folder_is_kept(crop, out):
    folder = slidemeter.score(crop(), out=out).folder
    moved = Path(shutil.move(crop(), folder))
    assert slidemeter.score(moved, out=out).folder != folder
    assert moved.exists()


def test_regions_inside_the_result_folder_are_kept(crop, out):
    folder = slidemeter.score(crop(), out=out).folder
    roi = write_features(folder / "tumour.geojson", rectangle(0, 0, 400, 400))
    assert slidemeter.score(crop(), roi=roi, out=out).folder != folder
    assert roi.exists()


def test_an_interrupted_rerun_leaves_the_earlier_result(crop, out):
    before = (slidemeter.score(crop(), out=out).folder / "result.json").read_bytes()

    def interrupt(done, total):
        if done:
            raise KeyboardInterrupt

    with Scorer(Settings()) as scorer, pytest.raises(KeyboardInterrupt):
        scorer.score([crop()], None, OutputFolder(out, "crop"), interrupt)
    assert names_in(out) == ["crop"]
    assert (out / "crop/result.json").read_bytes() == before


def test_a_killed_run_shows_nothing_and_is_cleared_up(crop, out):
    script = (
        "import os, sys, slidemeter, slidemeter.files as files;"
        "files.sync_tree = lambda folder: os.kill(os.getpid(), 9);"
        "slidemeter.score(sys.argv[1], out=sys.argv[2])"
    )
    assert subprocess.run([sys.executable, "-c", script, crop(), out]).returncode == -9
    assert [name[0] for name in names_in(out)] == ["."]
    slidemeter.score(crop(), out=out)
    assert names_in(out) == ["crop"]


def test_an_output_that_cannot_be_written(crop, out):
    out.write_text("a file")
    with pytest.raises(slidemeter.OutputError, match="cannot write"):
        slidemeter.score(crop(), out=out)
