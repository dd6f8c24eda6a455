"""`slidemeter learn slides`, with PyTorch, on Triton, and with the default encoder."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import slidemeter
from integration.test_triton import Triton
from slidemeter.inference.manifest_file import load_model
from slidemeter.inference.runner import open_runner
from slidemeter.learning.features import read_features, read_origin
from slidemeter.study.statistics.roc import auc
from support.encoders import tissue, write_encoder, write_predictor
from support.inputs import run, write_tiff
from support.tumour_bags import TILE_PX, write_bags

QUICKLY = "--no-quality", "--folds", 3


@pytest.fixture(scope="module")
def cohort(drawn, tmp_path_factory):
    """Two slides each of 12 patients. Half of the patients have a dark tile on both."""
    folder, lines = tmp_path_factory.mktemp("cohort"), ["slide;Patient;Grade"]
    for index in range(24):
        is_high = index // 2 % 2
        rgb = tissue(drawn, 3, 3 + index % 3, [(index % 3, 1)] * is_high, index)
        write_tiff(folder / f"{index}.tif", rgb, 0.5)
        lines.append(f"{index}.tif;P{index // 2};{'High' if is_high else 'low'}")
    (folder / "sheet.csv").write_text("\n".join(lines))
    write_encoder(folder / "encoder")
    return folder


def learn(cohort, out, sheet="sheet.csv"):
    label = "--label", "grade", "--positive", "high"
    folders = "--encoder", cohort / "encoder", "--features", cohort / "features", "--out", out
    return run("learn", "slides", cohort / sheet, *label, *folders, *QUICKLY)


def fit(files, labels, slides, pooling="attention"):
    from slidemeter.training.slides.fitting import Bags, fitted, probabilities

    bags = Bags(files)
    network = fitted(pooling, bags, np.asarray(labels, bool), np.asarray(slides), 0)
    return probabilities(network, bags, np.arange(len(files)))


@pytest.mark.integration
def test_from_a_sheet_to_a_new_slides_probability(cohort, drawn, tmp_path, capsys):
    model = tmp_path / "grade"
    assert learn(cohort, model) == 0
    printed, card = capsys.readouterr().out, (model / "CARD.md").read_text()
    for words in ("Mean pooling", "Max pooling", "labels shuffled", "24 slides of 12 patients"):
        assert words in printed
        assert words in card
    held_out = pd.read_csv(model / "predictions.csv")
    assert held_out.groupby("patient").fold.nunique().max() == 1
    aucs = json.loads((model / "validation.json").read_text())["auc"]
    for method in ("attention", "mean", "max"):
        wanted = roc_auc_score(held_out.label, held_out[method])
        assert aucs[method]["value"] == pytest.approx(wanted)
    assert aucs["attention"]["value"] > 0.95
    assert aucs["shuffled"]["value"] < 0.75

    # A held-out probability is that of a network which has not seen that fold's labels.
    files, is_first = [cohort / f"features/{i}.h5" for i in range(24)], held_out.fold == 1
    blind = fit(files, held_out.label ^ is_first, np.flatnonzero(~is_first))
    assert list(held_out.attention[is_first]) == pytest.approx(blind[is_first])
    # The folder's network gives from pixels what PyTorch gives from features.
    scored = slidemeter.score(cohort / "2.tif", "prediction", model=model, quality=False)
    wanted = fit(files, held_out.label, range(24))[2]
    assert scored.scores["label_probability"] == pytest.approx(wanted, abs=1e-4)

    dark, pale = (
        slidemeter.score(write_tiff(tmp_path / "a.tif", rgb, 0.5), "prediction", model=model)
        for rgb in (tissue(drawn, 3, 4, [(2, 3)], 70), tissue(drawn, 3, 4, [], 70))
    )
    assert dark.scores["label_probability"] > 0.5 > pale.scores["label_probability"]
    assert dark.objects.attention.argmax() == 11
    assert dark.document["predicted_class"] == "grade high"


@pytest.mark.integration
def test_large_bags_are_sampled_and_unusable_rows_counted(cohort, tmp_path, monkeypatch, capsys):
    from slidemeter.training.slides import fitting

    monkeypatch.setattr(fitting, "MOST_TILES", 10)
    monkeypatch.setattr(fitting, "MEMORY_BYTES", 12_000)  # all but the last few slides
    (cohort / "cut.tif").write_bytes((cohort / "0.tif").read_bytes()[:5000])
    lines = (cohort / "sheet.csv").read_text().replace("0.tif;P0;low", "0.tif;P0;", 1)
    (cohort / "flawed.csv").write_text(lines.replace("\n", "\ncut.tif;Q;high\n", 1))
    assert learn(cohort, tmp_path / "model", "flawed.csv") == 1
    assert "could not be embedded, which are left out: 1" in capsys.readouterr().err
    validation = json.loads((tmp_path / "model/validation.json").read_text())
    assert (validation["slides"], validation["left_out"]) == (23, 2)
    assert validation["auc"]["attention"]["value"] > 0.95


@pytest.mark.integration
def test_a_slide_under_two_patients_is_refused(cohort, tmp_path, capsys):
    shutil.copy(cohort / "0.tif", cohort / "copy.tif")
    (cohort / "more.csv").write_text((cohort / "sheet.csv").read_text() + "\ncopy.tif;Q;low")
    assert learn(cohort, tmp_path / "model", "more.csv") == 2
    assert "lines 2 and 26 have the same slide" in capsys.readouterr().err
    assert not (tmp_path / "model").exists()


@pytest.mark.integration
def test_triton_gives_the_same_features_and_probability(cohort, tmp_path):
    slide, served, triton = cohort / "2.tif", tmp_path / "repository", Triton(tmp_path)
    assert run("convert", cohort / "encoder", "--out", served / "encoder") == 0
    model = write_predictor(served / "dark")
    try:
        remote = "--triton", triton.start("--repository", served).address
        assert run("embed", slide, "--encoder", served / "encoder", *remote, "--out", tmp_path) == 0
        scored = slidemeter.score(slide, "prediction", model=model, triton=triton.address)
    finally:
        triton.kill()
    assert run("embed", slide, "--encoder", cohort / "encoder", "--out", tmp_path / "here") == 0
    assert json.loads(read_origin(tmp_path / "2.h5"))["inference"]["runner"] == "triton"
    assert (read_features(tmp_path / "2.h5") == read_features(tmp_path / "here/2.h5")).all()
    assert scored.scores == slidemeter.score(slide, "prediction", model=model).scores


@pytest.mark.long
def test_a_dinov2_folder_gives_what_its_makers_library_does(crop, tmp_path, monkeypatch):
    from slidemeter.training.dinov2 import fetch_small

    source = fetch_small()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert run("embed", crop(), "--encoder", source, "--out", tmp_path / "out") == 0
    (folder,) = (tmp_path / "slidemeter/encoders").iterdir()
    y, x = np.mgrid[:224, :224]
    features = open_runner(load_model(folder), None).run(
        np.dstack([y, x, y * x % 251]).astype("u1")
    )
    # The `pooler_output` of `Dinov2Model` in transformers 5.27.1.
    wanted = [-2.5978, 0.0521, 0.3447, -1.4016, -2.6010, -0.3544]
    assert features.ravel()[::64] == pytest.approx(wanted, abs=1e-3)


@pytest.mark.long
def test_tumour_is_found_in_held_out_patients(data, tmp_path, monkeypatch):
    """The figures of docs/learning.md, which `pytest -s` prints."""
    import huggingface_hub.constants  # noqa: F401  It keeps its own cache where it is.

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    tumour_at = write_bags(data, tmp_path)
    label = "--label", "tumour", "--features", "features"
    assert run("learn", "slides", "learning.csv", *label, "--out", "model", "--fetch") == 0
    assert run("score", "--sheet", "held_out.csv", "--model", "model", "--out", "scored") == 0

    learning, held_out = pd.read_csv("learning.csv"), pd.read_csv("held_out.csv")
    assert not {*learning.patient} & {*held_out.patient}
    names = [name.removesuffix(".tif") for name in (*learning.slide, *held_out.slide)]
    results = {name: slidemeter.load_result(f"scored/{name}") for name in names[len(learning) :]}
    has_tumour, patients = (held_out.tumour == "yes").to_numpy(), pd.factorize(held_out.patient)[0]
    area = auc(
        np.array([r.scores["label_probability"] for r in results.values()]), has_tumour, patients
    )
    print(f"{len(held_out)} slides of {patients.max() + 1} held-out patients: attention {area}")

    shares = []
    for name, tiles in ((name, result.objects) for name, result in results.items()):
        places = (tiles.y // TILE_PX).astype(int), (tiles.x // TILE_PX).astype(int)
        if (is_tumour := np.array(tumour_at[name])[places]).any():
            on_tumour = (tiles.attention * is_tumour).mean()
            shares.append([is_tumour.mean(), on_tumour, is_tumour[tiles.attention.argmax()]])
    of_tiles, of_attention, of_highest = np.mean(shares, axis=0)
    print(f"Tumour: {of_tiles:.0%} of tiles, {of_attention:.0%} of attention, {of_highest:.0%} top")

    assert run("embed", "--sheet", "held_out.csv", "--out", "features") == 0
    files, count = [tmp_path / f"features/{name}.h5" for name in names], len(learning)
    labels = (learning.tumour == "yes").to_numpy()
    for pooling in ("mean", "max"):
        print(pooling, auc(fit(files, labels, range(count), pooling)[count:], has_tumour, patients))
    shuffles = (np.random.default_rng(seed).permutation(labels) for seed in range(20))
    by_chance = [roc_auc_score(has_tumour, fit(files, s, range(count))[count:]) for s in shuffles]
    print(f"Shuffled: {np.mean(by_chance):.2f}, from {min(by_chance):.2f} to {max(by_chance):.2f}")

    assert area["value"] >= 0.90
    assert of_attention > 3 * of_tiles
    assert np.mean(by_chance) == pytest.approx(0.5, abs=0.1)
