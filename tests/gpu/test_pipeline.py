"""`--device cuda` from file to result. The models get tiny tiles, as the simulator is slow."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest

import slidemeter
from slidemeter.errors import DeviceError
from slidemeter.inference.devices import choice as device_choice
from slidemeter.inference.manifest_file import load_model
from slidemeter.slides.drawn import draw_cytospin, draw_tissue
from support.inputs import write_tiff

pytestmark = pytest.mark.cuda
MODELS = {
    "morphometry": ["nuclei"],
    "hemosiderin": ["macrophages"],
    "stils": ["breast_tissue", "lymphocytes"],
}


@pytest.fixture
def score(tmp_path, monkeypatch):
    monkeypatch.setattr(device_choice, "_verdicts", {})

    def run(assay, device):
        for name in MODELS[assay]:
            shutil.copytree(load_model(name).folder, tmp_path / name, dirs_exist_ok=True)
            text = (manifest := tmp_path / name / "model.toml").read_text()
            text = re.sub(r"tile_px = \d+", "tile_px = 32", text)
            manifest.write_text(re.sub(r"halo_px = \d+", "halo_px = 16", text))
        if assay == "hemosiderin":
            path = write_tiff(tmp_path / "slide.tif", draw_cytospin(300, 200)[0], 1.0)
        else:
            size = (320, 64) if assay == "morphometry" else (1280, 256)
            path = write_tiff(tmp_path / "slide.tif", draw_tissue(*size).rgb)
        models = [tmp_path / name for name in MODELS[assay]]
        return slidemeter.score(
            path, assay, model=models, device=device, precision="fp32", block_size=256
        )

    return run


def assert_same(found, expected):
    assert len(expected.objects) > 3
    pd.testing.assert_frame_equal(found.objects, expected.objects, check_exact=True)
    assert found.scores == expected.scores


@pytest.mark.parametrize("assay", MODELS)
def test_results_equal_the_cpus_and_say_what_ran(score, assay, launches):
    expected = score(assay, "cpu")
    assert not launches
    found = score(assay, "cuda")
    assert_same(found, expected)
    ran = found.document["provenance"]["inference"]
    assert (ran["kernels"], ran["provider"]) == ("cuda simulator", "CPUExecutionProvider")
    assert expected.document["provenance"]["inference"]["kernels"] == "cpu"
    names = {kernel.compiled.fn.__name__ for kernel, _ in launches}
    assert names >= ({"_grow", "_measure"} if assay == "morphometry" else {"_judge", "_tally"})
    stacks = [arguments[1] for _, arguments in launches if np.ndim(arguments[1]) == 4]
    assert max(map(len, stacks)) > 1


def test_running_out_of_memory_halves_the_batch(score, cuda, monkeypatch):
    sizes, room, to_device = [], 1, cuda.to_device

    def with_little_memory(tiles):
        sizes.append(len(tiles))
        if len(tiles) > room:
            raise MemoryError("out of memory")
        return to_device(tiles)

    monkeypatch.setattr(cuda, "to_device", with_little_memory)
    assert_same(score("hemosiderin", "cuda"), score("hemosiderin", "cpu"))
    assert {4, 2, 1} <= set(sizes)
    assert sizes[-1] == 1
    room = 0
    with pytest.raises(DeviceError, match="no memory for one tile"):
        score("hemosiderin", "cuda")


def test_a_gpu_that_gives_other_objects_is_not_used(score, cuda, monkeypatch):
    monkeypatch.setattr(device_choice, "visible_gpus", lambda: ("0",))
    assert score("hemosiderin", "auto").document["provenance"]["inference"]["kernels"] != "cpu"
    monkeypatch.setattr(device_choice, "_verdicts", {})
    monkeypatch.setattr(cuda, "to_device", lambda tiles: tiles // 2)
    with pytest.raises(DeviceError, match="on a test tile, 'macrophages' gives"):
        score("hemosiderin", "cuda")
    ran = score("hemosiderin", "auto").document["provenance"]["inference"]
    assert ran["kernels"] == "cpu"
    assert "test tile" in ran["gpu_declined"]


def test_cuda_serves_where_tensorrt_does_not_load(score, monkeypatch):
    from slidemeter.inference import cuda_runner

    tried, session = [], cuda_runner._session

    def without_tensorrt(model, gpu, tries_tensorrt):
        tried.append(tries_tensorrt)
        if tries_tensorrt:
            raise DeviceError("no TensorRT")
        return session(model, gpu, tries_tensorrt)

    monkeypatch.setattr(cuda_runner, "_session", without_tensorrt)
    assert score("hemosiderin", "cuda").scores == score("hemosiderin", "cuda").scores
    assert tried == [True, False, False]
