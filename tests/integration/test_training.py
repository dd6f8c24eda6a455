"""Training, export and scoring, end to end on drawn images."""

import json
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from PIL import Image
from skimage.measure import regionprops

from slidemeter.cli import main
from slidemeter.evaluation.labelled import read_labelled_folder
from slidemeter.inference.embedded import EmbeddedRunner, served_graph
from slidemeter.inference.manifest import REPOSITORY
from slidemeter.inference.manifest_file import load_model
from slidemeter.slides.drawn import draw_tissue
from support.labelled_folders import write_geojson, write_macrophages, write_nuclei

pytestmark = pytest.mark.integration


@pytest.fixture
def run(capsys):
    def command(*arguments):
        assert main(list(map(str, arguments))) == 0
        return capsys.readouterr().out

    return command


def figures(run, *arguments):
    return json.loads(run("evaluate", *arguments, "--json"))["figures"]


def test_a_lab_that_outlines_only_some_nuclei_gets_a_model_for_those(run, tmp_path):
    folder, unseen = (
        write_nuclei(tmp_path / n, s, "geojson") for n, s in [("a", range(8)), ("b", [9, 11])]
    )
    model, chosen = tmp_path / "ours", ("--classes", "Tumor")
    run("train", folder, "--out", model, *chosen, "--steps", 120)
    before, after = (
        figures(run, unseen, *chosen, *more)["f1"] for more in ([], ["--model", model])
    )
    assert after > max(before + 0.08, 0.85)
    assert load_model(model).sha256 in (card := (model / "CARD.md").read_text())
    assert "2 image(s) of 1 patient(s)" in card
    assert (model / "config.pbtxt").exists()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "b", "ours"]
    assert main(["train", str(folder), "--out", str(model)]) == 2


def test_a_killed_run_resumes_to_the_same_model(tmp_path):
    folder = write_macrophages(tmp_path / "set", 3, lambda grade: min(grade + 1, 4))
    command = [sys.executable, "-m", "slidemeter", "train", folder, "--model", "macrophages"]
    command += ["--mpp", "1", "--steps", "60", "--sampling", "overlap", "--out"]
    whole = subprocess.run([*command, tmp_path / "whole"], check=True, stdout=subprocess.PIPE)
    with subprocess.Popen([*command, tmp_path / "cut"]) as process:
        while not list(tmp_path.glob("cut.*.pt")) and process.poll() is None:
            time.sleep(0.02)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert not (tmp_path / "cut").exists()
    resumed = subprocess.run([*command, tmp_path / "cut"], check=True, stderr=subprocess.PIPE)
    assert b"Resuming" in resumed.stderr
    assert load_model(tmp_path / "cut").sha256 == load_model(tmp_path / "whole").sha256
    (exact,) = (line for line in whole.stdout.decode().splitlines() if "Exact grade" in line)
    before, after = map(float, exact.split()[-2:])
    assert after > before + 0.3


def test_the_tissue_model_learns_classed_areas(run, tmp_path):
    for seed in range(2):
        rgb = draw_tissue(1024, 1024, seed).rgb
        rgb[:, 512:] = np.array([226, 160, 200]) + (rgb[:, 512:, :1] % 8)
        Image.fromarray(rgb).reduce(4).save(tmp_path / f"{seed}.png")
        halves = [[[x, 0], [x + 128, 0], [x + 128, 256], [x, 256], [x, 0]] for x in (0, 128)]
        write_geojson(tmp_path / f"{seed}.geojson", zip(halves, ["Necrosis", "Tumor"], strict=True))
    options, model = ("--mpp", 1, "--model"), tmp_path.with_name("tissue")
    run(
        "train",
        tmp_path,
        *options,
        "breast_tissue",
        "--out",
        model,
        "--steps",
        40,
        "--sampling",
        "grid",
    )
    before, after = (
        figures(run, tmp_path, "--assay", "stils", *options, m) for m in ("breast_tissue", model)
    )
    assert before["accuracy"] < 0.6 < 0.8 < after["accuracy"]


def test_a_tuned_cell_model_does_not_claim_the_margin_of_its_base(run, tmp_path):
    for seed in range(2):
        rgb, labels = draw_tissue(384, 384, seed)
        Image.fromarray(rgb).save(tmp_path / f"{seed}.png")
        centres = [region.centroid for region in regionprops(labels)]
        rows = [f"{x},{y},lymphocyte" for y, x in centres]
        (tmp_path / f"{seed}.csv").write_text("\n".join(["x,y,class", *rows]))
    model = tmp_path.with_name("cells")
    run("train", tmp_path, "--mpp", 0.25, "--model", "lymphocytes", "--out", model, "--steps", 1)
    assert "interval_margin" in load_model("lymphocytes").constants
    assert [*load_model(model).constants] == ["lymphocyte_um2"]


@pytest.mark.parametrize(
    "name", sorted({path.name for path in REPOSITORY.iterdir()} - {"breast_stroma"})
)
def test_a_shipped_graph_runs_in_pytorch_as_in_onnx_runtime(name):
    import torch

    from slidemeter.training.graph_network import GraphNetwork

    model, rgb = load_model(name).in_fp32(), draw_tissue(192, 192).rgb[::2, ::2].copy()
    logits = GraphNetwork(served_graph(model))(
        torch.from_numpy(rgb)[None].permute(0, 3, 1, 2).float()
    )
    shares = logits.softmax(1) if model.task == "regions" else logits.sigmoid()
    assert (
        np.abs(255 * shares[0, 0].detach().numpy() - EmbeddedRunner(model).run(rgb)[0]).max() < 0.6
    )


def test_sampling_balances_classes_keeps_to_its_grid_and_returns_to_false_alarms(tmp_path):
    from slidemeter.training.graph_network import GraphNetwork
    from slidemeter.training.tuning.sampling import Sampler
    from slidemeter.training.tuning.targets import objective_for

    folder, model = write_nuclei(tmp_path, range(8)), load_model("nuclei").in_fp32()
    Image.new("L", (384, 384)).save(folder / "labels/7.png")  # its nuclei are false alarms
    objective, random = objective_for(model), np.random.default_rng(0)
    examples = [objective.example(image, model, ()) for image in read_labelled_folder(folder)]
    examples[0].anchors[2] = np.array([[40.0, 40.0]])  # a rare class

    def share_on(example, sampler):
        return np.mean([sampler.place(random)[0] is example for _ in range(1500)])

    for method, count in (("grid", 2 * 2), ("overlap", 3 * 3), ("random", 400)):
        sampler = Sampler(examples, 64, method)
        places = {tuple(sampler.place(random)[1]) for _ in range(400)}
        assert len(places) == pytest.approx(count, rel=0.1)
    assert share_on(examples[0], sampler) > 1.5 * share_on(examples[1], sampler)
    before = share_on(examples[7], sampler)
    sampler.mine(GraphNetwork(served_graph(model)), objective, 0)
    assert share_on(examples[7], sampler) > before + 0.03


def test_training_stops_early_and_keeps_the_best_round(tmp_path):
    import torch

    from slidemeter.training.fit import Schedule, Supervision, fit

    network, losses, weights = torch.nn.Conv2d(3, 1, 1), iter([3, 1, 2, 2, 0]), []

    def held_out_loss():
        weights.append(network.weight.detach().clone())
        return next(losses)

    kept = fit(
        network,
        lambda random: [(random.random((2, 2, 3)), np.ones((2, 2, 1)))],
        torch.nn.functional.mse_loss,
        Schedule(100, round_steps=2),
        tmp_path / "run.pt",
        Supervision(lambda step: None, held_out_loss, patience=2),
    )
    assert (kept, len(weights)) == (4, 4)
    assert torch.equal(network.weight, weights[1])
    assert not torch.equal(network.weight, weights[3])
