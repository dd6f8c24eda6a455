import os
import shutil
import tempfile

import numpy as np
import onnx
import pandas as pd
import pytest

import slidemeter
from slidemeter.evaluation.labelled import read_labelled_folder
from slidemeter.inference.embedded import EmbeddedRunner, load_graph
from slidemeter.inference.manifest import REPOSITORY
from slidemeter.inference.manifest_file import load_model
from slidemeter.inference.triton.config import triton_configs
from slidemeter.pipeline.scorer import Scorer
from slidemeter.pipeline.settings import Settings
from slidemeter.slides.drawn import draw_tissue
from slidemeter.training import quantise


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(REPOSITORY / "nuclei", tmp_path / "mine")


@pytest.mark.parametrize("name", sorted(path.name for path in REPOSITORY.iterdir()))
def test_a_shipped_model_is_described(name):
    model = load_model(name)
    for file, text in triton_configs(model).items():
        assert (model.folder / file).read_text() == text
    assert model.sha256 in (model.folder / "CARD.md").read_text()


def test_the_shipped_models_are_small_together():
    assert sum(path.stat().st_size for path in REPOSITORY.rglob("*.onnx")) < 60_000_000


def test_a_folder_in_the_working_directory_does_not_replace_it(crop, folder, monkeypatch):
    (folder.rename(folder.with_name("nuclei")) / "1/model.onnx").write_bytes(b"other")
    monkeypatch.chdir(folder.parent)
    assert slidemeter.score(crop()).status == "scored"


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("format = 1", "format = 2", "upgrade"),
        ("tile_px = 1024", "tile_px = 1001", "multiple"),
        ("halo_px", "halo", "halo_px"),
        ('"core",', '"core", "more",', "must be two maps"),
        ('"foreground"', '"cytoplasm"', "no use for"),
        ("stride_px = 16", "stride_px = 4", "`stride_px` does not fit"),
        ("mpp = 0.5", 'mpp = "0.5"', "mpp"),
    ],
)
def test_a_faulty_manifest(crop, folder, old, new, cause):
    manifest = folder / "model.toml"
    manifest.write_text(manifest.read_text().replace(old, new))
    with pytest.raises(slidemeter.UsageError, match=cause):
        slidemeter.score(crop(), model=folder)


def test_a_damaged_network(crop, folder):
    (folder / "1/model.onnx").write_bytes(b"not a network")
    with pytest.raises(slidemeter.UsageError, match="does not load"):
        slidemeter.score(crop(), model=folder)


def test_a_manifest_with_the_wrong_map_size_or_classes(tmp_path):
    for old, new, field in [("map_px = 8", "map_px = 16", "map_px"), ('"other",', "", "classes")]:
        folder = shutil.copytree(REPOSITORY / "breast_tissue", tmp_path / field)
        (folder / "model.toml").write_text((folder / "model.toml").read_text().replace(old, new))
        with pytest.raises(slidemeter.UsageError, match=f"`{field}` does not fit"):
            Scorer(Settings("stils", models=(folder,)))


def test_the_int8_form_serves_only_the_network_that_it_was_made_from(crop, folder):
    def precision(**options):
        result = slidemeter.score(crop(), model=folder, **options)
        return result.document["provenance"]["inference"]["precision"]

    assert (precision(device="cpu"), precision(precision="fp32")) == ("int8", "fp32")
    other = onnx.load(folder / "1/model.onnx")
    other.doc_string = "retrained"
    onnx.save(other, folder / "1/model.onnx")
    assert precision() == "fp32"


@pytest.fixture(scope="module")
def both_precisions(data):
    def whole_nuclei(precision):
        images = read_labelled_folder(data / "nuclei/monuseg")
        results = [slidemeter.score(i.image_path, mpp=i.mpp, precision=precision) for i in images]
        return pd.concat(result.objects for result in results).query("not on_edge")

    return whole_nuclei("auto"), whole_nuclei("fp32")


@pytest.mark.parametrize("statistic", ["mean", "std", "50%", "90%"])
@pytest.mark.parametrize("column", ["area_um2", "eccentricity", "solidity"])
def test_int8_gives_the_statistics_of_fp32(both_precisions, column, statistic, request):
    if (column, statistic) == ("solidity", "std"):
        request.applymarker(pytest.mark.xfail(reason="the shipped model misses this; see its card"))
    ours, theirs = (each[column].describe([0.5, 0.9])[statistic] for each in both_precisions)
    assert ours == pytest.approx(theirs, rel=0.01)


def test_int8_gives_the_counts_of_fp32(both_precisions):
    int8, fp32 = both_precisions
    assert len(int8) == pytest.approx(len(fp32), rel=0.005)
    assert (int8.area_um2 > 37.8).mean() == pytest.approx((fp32.area_um2 > 37.8).mean(), abs=0.005)


@pytest.mark.parametrize("assay", ["stils", "regions"])
def test_int8_gives_the_tissue_scores_of_fp32(data, assay):
    image = read_labelled_folder(data / "stils/bcss")[2]
    int8, fp32 = (
        slidemeter.score(image.image_path, assay, mpp=image.mpp, precision=precision)
        for precision in ("auto", "fp32")
    )
    assert int8.record.provenance.inference["precision"] == "int8"
    assert len(int8.objects) == pytest.approx(len(fp32.objects), rel=0.005)
    percentages = [key for key in fp32.scores if key.endswith(("stils_percent", "stroma_percent"))]
    assert percentages
    for key in percentages:
        assert int8.scores[key] == pytest.approx(fp32.scores[key], abs=0.5)


@pytest.mark.parametrize(
    ("name", "least_px", "rounding"),
    [("nuclei", 16, 0), ("artefacts", 16, 1), ("macrophages", 8, 1), ("breast_tissue", 16, 1)],
)
def test_the_int8_form_gives_the_same_maps_in_its_quicker_layout(
    monkeypatch, name, least_px, rounding
):
    rgb, graph = (
        draw_tissue(416, 224).rgb[::2, ::2],
        (REPOSITORY / name / "1/model.onnx").read_bytes(),
    )
    _, quick = quantise.quantised(graph, [rgb])
    monkeypatch.setattr(quantise, "relaid", lambda graph, pixel_values: graph)
    _, plain = quantise.quantised(graph, [rgb])
    assert quick != plain
    for tiles in (np.stack([rgb, rgb[::-1]]), rgb[None, :least_px, :least_px]):
        feed = {"image": np.ascontiguousarray(tiles)}
        maps = (np.array(load_graph(g, "").run(None, feed), int) for g in (quick, plain))
        np.testing.assert_allclose(*maps, atol=rounding)


def test_shared_weights_load_through_links_and_under_any_name(tmp_path):
    """A store of large files, such as git-annex, keeps each in a folder of its own."""

    def linked(source, target):
        os.symlink(shutil.copy(source, tempfile.mkdtemp(dir=tmp_path)), target)

    shipped = load_model("breast_stroma")
    folder = shutil.copytree(shipped.folder, tmp_path / "caf\udce9", copy_function=linked)
    copied = load_model(folder)
    tile = np.random.default_rng(0).integers(256, size=(224, 224, 3), dtype=np.uint8)
    assert copied.int8_sha256
    assert (EmbeddedRunner(copied).run(tile) == EmbeddedRunner(shipped).run(tile)).all()
