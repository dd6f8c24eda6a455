import json
import os
import subprocess
import sys

import pandas as pd
import pytest

from support.inputs import rectangle, results_in, run, write_features


def python(*arguments, **environment):
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_score_prints_a_table_and_the_reports_place(crop, tmp_path, capsys):
    assert run("score", crop(), "--out", tmp_path / "out") == 0
    printed = capsys.readouterr().out
    scores = json.loads((tmp_path / "out/crop/result.json").read_text())["scores"]
    assert f"{scores['area_sd_um2']:.2f}" in printed
    assert "not a tumour score" in printed
    assert str(tmp_path / "out/crop/report.html") in printed


def test_one_bad_input_does_not_stop_a_batch(crop, tmp_path, capsys):
    (tmp_path / "empty.svs").touch()
    inputs = tmp_path / "empty.svs", tmp_path / "absent.svs", crop()
    assert run("score", *inputs, "--out", tmp_path / "out") == 1
    assert capsys.readouterr().err.splitlines() == [
        f"{inputs[0]}: the file is empty",
        f"{inputs[1]}: no such file",
    ]
    assert results_in(tmp_path / "out") == ["crop"]
    assert list(pd.read_csv(tmp_path / "out/summary.csv").status) == ["failed", "failed", "scored"]


def test_the_summary_follows_later_runs(crop, tmp_path):
    crop("in/a.tif"), crop("in/b.tif", 1)
    assert run("score", tmp_path / "in", "--out", tmp_path / "out") == 0
    assert run("score", tmp_path / "in/b.tif", "--mpp", 0.3, "--out", tmp_path / "out") == 0
    summary = pd.read_csv(tmp_path / "out/summary.csv")
    assert dict(zip(summary.input, summary.mpp, strict=True)) == {"a.tif": 0.25, "b.tif": 0.3}


def test_the_summary_keeps_a_failure_until_it_is_mended(crop, tmp_path):
    def statuses(*inputs):
        run("score", *inputs, "--out", tmp_path / "out")
        return dict(pd.read_csv(tmp_path / "out/summary.csv")[["input", "status"]].to_numpy())

    statuses(crop(), tmp_path / "=late.tif")
    assert statuses(crop()) == {"crop.tif": "scored", "'=late.tif": "failed"}
    assert statuses(crop("=late.tif")) == {"crop.tif": "scored", "'=late.tif": "scored"}


def test_a_batch_shows_its_notes(crop, tmp_path, capsys):
    assert run("score", crop("a.tif"), crop("b.tif"), "--mpp", 0.3, "--out", tmp_path) == 0
    assert "overrules" in capsys.readouterr().out
    assert pd.read_csv(tmp_path / "summary.csv").notes.str.contains("overrules").all()


def test_a_crop_in_another_format_is_not_passed_over(crop, tmp_path, capsys):
    crop("in/a.tif").with_name("b.bmp").write_bytes(b"BM")
    assert run("score", tmp_path / "in", "--case", "c", "--out", tmp_path / "out") == 1
    assert "b.bmp" in capsys.readouterr().err


def test_a_users_own_summary_is_kept(crop, tmp_path, capsys):
    (tmp_path / "summary.csv").write_text("mine")
    assert run("score", crop("a.tif"), crop("b.tif"), "--out", tmp_path) == 1
    assert "would be lost" in capsys.readouterr().err
    assert (tmp_path / "summary.csv").read_text() == "mine"


def test_an_incomplete_case_fails(crop, tmp_path, capsys):
    assert run("score", crop(), tmp_path / "lost.tif", "--case", "c", "--out", tmp_path) == 1
    assert "incomplete; lost.tif" in capsys.readouterr().err
    assert (tmp_path / "c/report.html").exists()


@pytest.mark.parametrize(
    "options",
    [
        ["--mpp", "0"],
        ["--mpp", "nan"],
        ["--assay", "other"],
        ["--export", "pdf"],
        ["--block-size", "0"],
        ["--roi", "absent.geojson"],
        ["--cutoffs", "absent"],
        ["--model", "absent"],
        ["--case", " "],
        ["--unknown"],
    ],
    ids=" ".join,
)
def test_a_wrong_call(crop, tmp_path, options):
    assert run("score", crop(), "--out", tmp_path / "out", *options) == 2
    assert not (tmp_path / "out").exists()


def test_regions_belong_to_one_slide(crop, tmp_path):
    roi = write_features(tmp_path / "a.json", rectangle(0, 0, 99, 99))
    assert run("score", crop("a.tif"), crop("b.tif"), "--roi", roi, "--out", tmp_path) == 2


def test_measure(tmp_path, capsys):
    outlines = write_features(tmp_path / "a.json", rectangle(10, 10, 30, 30))
    assert run("measure", outlines) == 1
    assert "--mpp" in capsys.readouterr().err
    assert run("measure", outlines, "--mpp", 0.25, "--json") == 0
    assert json.loads(capsys.readouterr().out)["scores"]["area_mean_um2"] == 25


def test_info(slide, capsys):
    assert run("info", slide) == 0
    printed = capsys.readouterr().out
    assert all(words in printed for words in ("2400 x 2200", "0.25 µm/px", "libvips"))


def test_help_loads_no_compiled_library():
    script = "import sys, slidemeter.cli; print({'numpy', 'pyarrow'} & set(sys.modules))"
    assert python("-c", script).strip() == "set()"


def test_telemetry_is_off_before_onnx_runtime_loads():
    script = (
        "import os, sys, slidemeter;"
        "print(os.environ['ORT_DISABLE_TELEMETRY'], 'onnxruntime' in sys.modules)"
    )
    assert python("-c", script, ORT_DISABLE_TELEMETRY="0").split() == ["1", "False"]


def test_a_second_run_compiles_nothing(crop, tmp_path):
    script = (
        "import sys, slidemeter; from slidemeter_kernels._compile import KERNELS;"
        "slidemeter.score(sys.argv[1], out=sys.argv[2], export='geojson,labels');"
        "print(*(sum(len(each.stats[i]) for each in KERNELS) for i in (1, 2)))"
    )
    python("-c", script, crop(), tmp_path)
    loaded, compiled = map(int, python("-c", script, crop(), tmp_path).split())
    assert (loaded > 0, compiled) == (True, 0)


@pytest.mark.parametrize("command", ["score", "serve"])
def test_cuda_without_a_gpu_is_an_error(crop, tmp_path, command):
    rest = [crop(), "--out"] if command == "score" else ["--data"]
    done = subprocess.run(
        [sys.executable, "-m", "slidemeter", command, "--device", "cuda", *rest, tmp_path / "out"],
        env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, "no NVIDIA GPU" in done.stderr) == (2, True)
    assert not (tmp_path / "out").exists()
