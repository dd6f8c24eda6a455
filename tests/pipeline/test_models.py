import shutil

import pytest

import slidemeter
from slidemeter.assays.registry import ASSAYS
from slidemeter.inference.manifest import REPOSITORY, load_model
from slidemeter.inference.triton.config import triton_config


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(REPOSITORY / "nuclei", tmp_path / "mine")


@pytest.mark.parametrize("name", [name for assay in ASSAYS.values() for name in assay.models])
def test_a_shipped_model_is_small_and_described(name):
    model = load_model(name)
    assert (model.folder / "1/model.onnx").stat().st_size < 10_000_000
    assert (model.folder / "config.pbtxt").read_text() == triton_config(model)
    assert model.sha256 in (model.folder / "CARD.md").read_text()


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
