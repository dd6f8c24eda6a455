"""What one input of a local batch can, and cannot, do to the others and to a user's files."""

import json
import os
import signal
import subprocess

import psutil
import pytest
import tifffile
from PIL import Image

import slidemeter
from slidemeter import study
from slidemeter_client.slides import find_slides
from support.inputs import names_in, results_in, run
from support.servers import SLIDEMETER, is_gone, until

# Python loads this in every process. It crashes, in native code, on opening one slide.
CRASHING_READER = """
import ctypes, sys

def is_decoding():
    frame = sys._getframe()
    while frame and frame.f_code.co_name not in ("open_slide", "read_mask"):
        frame = frame.f_back
    return frame

def crash(event, arguments):
    if event == "open" and str(arguments[0]).endswith("poison.tif") and is_decoding():
        ctypes.string_at(0)

sys.addaudithook(crash)
"""
OTHER_PRECISION_AFTER_A_RESTART = """
from pathlib import Path
from slidemeter.pipeline.settings import Settings

if (started := Path(__file__).with_name("started")).exists():
    load = Settings.load_models
    Settings.load_models = lambda settings: [model.in_fp32() for model in load(settings)]
started.touch()
"""


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def crashing(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(CRASHING_READER)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)


@pytest.mark.parametrize("command", ["score", "score --case Rex", "measure"])
def test_a_crash_of_a_single_input_is_named(crashing, crop, out, command):
    given = [*SLIDEMETER, *command.split(), crop("poison.tif"), "--out", out]
    done = subprocess.run(given, capture_output=True, text=True)
    assert done.returncode == 1
    assert "reading it crashed the process (SIGSEGV)" in done.stderr


def test_a_mask_that_crashes_its_reader_fails_alone(crashing, drawn, tmp_path, capsys):
    masks = [tmp_path / f"{name}.tif" for name in ("a", "poison", "b")]
    for mask in masks:
        tifffile.imwrite(mask, drawn.labels[:400, :400].astype("uint16"))
    assert run("measure", *masks, "--mpp", 0.25, "--json") == 1
    printed = capsys.readouterr()
    assert len(printed.out.splitlines()) == 2
    assert "poison.tif: reading it crashed" in printed.err


def test_a_slide_that_crashes_its_reader_fails_alone(crashing, crop, out, capsys):
    paths = [crop(f"{name}.tif", index) for index, name in enumerate(["a", "poison", "b", "c"])]
    assert run("score", *paths, "--out", out, "--json") == 1
    printed = capsys.readouterr()
    scored = [json.loads(line)["slide"]["name"] for line in printed.out.splitlines()]
    assert scored == ["a.tif", "b.tif", "c.tif"]
    assert "poison.tif: reading it crashed the process (SIGSEGV)" in printed.err
    assert "SIGSEGV" in (out / "summary.csv").read_text()
    assert results_in(out) == ["a", "b", "c"]


def test_a_batch_stops_rather_than_change_its_precision(crashing, crop, out, tmp_path, capsys):
    with (tmp_path / "sitecustomize.py").open("a") as file:
        file.write(OTHER_PRECISION_AFTER_A_RESTART)
    paths = crop("a.tif"), crop("poison.tif", 1), crop("b.tif", 2)
    assert run("score", *paths, "--out", out, "--threads", 1, "--device", "cpu")
    assert "began in int8 on cpu, and after a crash would go on in fp32" in capsys.readouterr().err
    assert results_in(out) == ["a"]


@pytest.mark.parametrize(
    ("stop", "others"), [(signal.SIGINT, 1), (signal.SIGKILL, 1), (signal.SIGINT, 0)]
)
def test_a_stopped_run_leaves_no_process(large_slide, crop, out, stop, others):
    command = [*SLIDEMETER, "score", large_slide, *[crop()] * others, "--out", out]
    with subprocess.Popen(command) as batch:
        until(lambda: any(out.glob(".slidemeter-staging-*")))
        children = psutil.Process(batch.pid).children(recursive=True)
        batch.send_signal(stop)
    assert batch.returncode == (130 if stop == signal.SIGINT else -stop)
    assert until(lambda: all(map(is_gone, children)), 30)
    assert names_in(out) == []


def test_a_given_scale_is_for_the_files_without_one(crop, drawn, out, tmp_path, capsys):
    def scales(*arguments):
        assert run("score", *arguments, "--mpp", 0.5, "--out", out, "--json") == 0
        results = list(map(json.loads, capsys.readouterr().out.splitlines()))
        return [each["slide"]["mpp"] for each in results], " ".join(results[0]["notes"])

    tifffile.imwrite(bare := tmp_path / "bare.tif", drawn.rgb[:896:2, :896:2])
    mixed, notes = scales(crop(), bare)
    assert mixed == [0.25, 0.5]
    assert "0.5 µm/px is for files without one" in notes
    assert scales(crop(), bare, "--overrule")[0] == [0.5, 0.5]
    assert scales(crop(), crop("b.tif", 1))[0] == [0.5, 0.5]


def test_a_failed_rerun_of_one_slide_leaves_no_score_for_a_study(crop, out):
    def scores():
        return [study.read_results(path).results[0].scores for path in (out, out / "crop")]

    path = crop()
    assert run("score", path, "--out", out) == 0
    assert all(scores())
    assert run("score", path, "--out", out, "--mpp", 9) == 1
    assert not any(scores())
    assert run("score", path, "--out", out) == 0
    assert all(scores())


@pytest.mark.parametrize("lists_its_files", [True, False])
def test_a_rerun_removes_only_what_it_wrote(crop, out, lists_its_files):
    result = slidemeter.score(crop(), out=out, export="labels")
    folder, mine = result.folder, ["notes.txt", "report.pdf", "maps/mine.png", "figures/1/a.png"]
    if not lists_its_files:
        del result.document["files"]
        (folder / "result.json").write_text(json.dumps(result.document))
    for name in [*mine, *["objects.csv"] * lists_its_files]:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name)
    (folder / "link").symlink_to("nowhere")
    for _ in range(2):
        assert run("score", crop(), "--out", out, "--export", "csv", "--force") == 0
    assert [(folder / name).read_text() for name in mine] == mine
    assert (folder / "link").is_symlink()
    assert not (folder / "labels.tif").exists()
    assert (folder / "objects-kept.csv").exists() == lists_its_files


def test_a_name_alone_passes_over_nothing(crop, drawn, tmp_path, caplog):
    slides = ["S1 left thumb.svs", "S1 left.svs", "S2 macro.tif", "S3 thumb.tif", "S3.tif"]
    for name in slides:
        folder = crop(f"in/{name}").parent
    for name in ("S1 left_label.jpg", "S3_macro.png"):
        Image.fromarray(drawn.rgb[:64, :64]).save(folder / name)
    assert [path.name for path in slidemeter.slides.find_slides([folder])] == slides
    assert [slide.path.name for slide in find_slides([folder])] == slides
    assert [record.args[1] for record in caplog.records] == ["S1 left.svs", "S3.tif"]
    assert "S1 left_label.jpg': passed over" in caplog.text
