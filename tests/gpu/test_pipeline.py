"""`--device cuda` from file to result. The models get tiny tiles, as the simulator is slow."""

import math
import re
import shutil
from functools import partial

import numpy as np
import pandas as pd
import pytest

import slidemeter
import slidemeter_kernels as kernels
from slidemeter.errors import DeviceError
from slidemeter.inference.devices import choice as device_choice
from slidemeter.inference.devices import comparison
from slidemeter.inference.embedded import EmbeddedRunner
from slidemeter.inference.manifest_file import load_model
from slidemeter.slides.drawn import draw_cytospin, draw_tissue
from support.inputs import write_tiff

pytestmark = pytest.mark.cuda
MODELS = {
    "morphometry": ["nuclei"],
    "hemosiderin": ["macrophages"],
    "stils": ["breast_tissue", "lymphocytes"],
}


def with_tiles_of(tile_px, name, parent):
    folder = shutil.copytree(load_model(name).folder, parent / name, dirs_exist_ok=True)
    text = (manifest := folder / "model.toml").read_text()
    manifest.write_text(re.sub(r"tile_px = \d+", f"tile_px = {tile_px}", text))
    return folder


@pytest.fixture
def score(tmp_path, monkeypatch):
    monkeypatch.setattr(device_choice, "_gpu_precisions", {})
    monkeypatch.setattr(comparison, "CHECK_TILE_PX", 64)

    def run(assay, device, precision="fp32"):
        models = [with_tiles_of(32, name, tmp_path) for name in MODELS[assay]]
        if assay == "hemosiderin":
            path = write_tiff(tmp_path / "slide.tif", draw_cytospin(300, 200)[0], 1.0)
        else:
            size = (320, 64) if assay == "morphometry" else (1280, 256)
            path = write_tiff(tmp_path / "slide.tif", draw_tissue(*size).rgb)
        return slidemeter.score(path, assay, model=models, device=device, precision=precision)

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
    assert max(map(len, stacks)) > 1 or assay != "hemosiderin"  # the others' are too narrow


def test_needle_cores_give_the_network_one_shape(cuda, tmp_path, monkeypatch):
    from slidemeter.inference.cuda_runner import MOST_TILES, CudaRunner
    from slidemeter.inference.devices.gpu import GpuDevice

    rgb = draw_tissue(2500, 1900).rgb.copy()
    y, x = np.indices(rgb.shape[:2])
    rgb[(abs(x - 0.4 * y - 200) > 230) & (abs(x - 0.3 * y - 1700) > 450)] = 243
    path, model = write_tiff(tmp_path / "cores.tif", rgb), with_tiles_of(128, "nuclei", tmp_path)
    score = partial(slidemeter.score, path, model=model, precision="fp32", quality=False)
    shrunk, inputs, run, described = [], [], EmbeddedRunner.run, CudaRunner._described

    def on_cpu(runner, tile):
        shrunk.append(tile.shape)
        return run(runner, tile)

    def bound(runner, array):
        inputs.append(array.shape)
        return described(runner, array)

    monkeypatch.setattr(GpuDevice, "kernels", kernels)  # the simulator would take minutes
    monkeypatch.setattr(device_choice, "_test_gpus", lambda *unused: None)
    monkeypatch.setattr(EmbeddedRunner, "run", on_cpu)
    monkeypatch.setattr(CudaRunner, "_described", bound)
    assert_same(score(device="cuda"), score(device="cpu"))
    assert len(set(shrunk)) > 10
    side = load_model(model).window_bounds_px[1]
    assert inputs[::2] == [(MOST_TILES, side, side, 3)] * math.ceil(len(shrunk) / MOST_TILES)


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


def ran_on(result):
    return result.document["provenance"]["inference"]


@pytest.fixture
def tensorrt(cuda, monkeypatch):
    """The providers of each session that is opened, where TensorRT seems to be installed."""
    from slidemeter.inference import cuda_runner

    opened, session = [], cuda_runner._session

    def noted(model, providers):
        opened.append(dict(providers))
        return session(model, providers)

    monkeypatch.setattr(cuda_runner, "_load_tensorrt", lambda: None)
    monkeypatch.setattr(cuda_runner, "_session", noted)
    return opened


def test_a_gpu_that_gives_other_objects_is_not_used_while_it_does(score, cuda, monkeypatch):
    monkeypatch.setattr(device_choice, "visible_gpus", lambda: ("0",))
    with monkeypatch.context() as faulty:
        faulty.setattr(cuda, "to_device", lambda tiles: tiles // 2)
        with pytest.raises(DeviceError, match="on a test tile, 'macrophages' gives"):
            score("hemosiderin", "cuda")
        ran = ran_on(score("hemosiderin", "auto"))
        assert ran["kernels"] == "cpu"
        assert "test tile" in ran["gpu_declined"]
    ran = ran_on(score("hemosiderin", "auto"))
    assert (ran["kernels"], "gpu_declined" in ran) == ("cuda simulator", False)


def test_without_tensorrt_auto_is_fp32_and_fp16_is_refused(score):
    assert ran_on(score("hemosiderin", "cuda", "auto"))["precision"] == "fp32"
    with pytest.raises(DeviceError, match="--precision fp16: TensorRT 10 is missing"):
        score("hemosiderin", "auto", "fp16")
    with pytest.raises(slidemeter.UsageError, match="is for a GPU"):
        score("hemosiderin", "cpu", "fp16")


@pytest.mark.parametrize(
    ("asked", "recorded", "in_fp16"),
    [("auto", "tf32", False), ("fp16", "fp16", True), ("fp32", "fp32", None)],
)
def test_the_precision_that_is_recorded_is_the_providers(score, tensorrt, asked, recorded, in_fp16):
    assert ran_on(score("hemosiderin", "cuda", asked))["precision"] == recorded
    (providers,) = tensorrt
    assert providers.get("TensorrtExecutionProvider", {}).get("trt_fp16_enable") == in_fp16
    assert providers["CUDAExecutionProvider"]["use_tf32"] == 0


def test_fp16_must_pass_the_same_test(score, cuda, tensorrt, monkeypatch):
    monkeypatch.setattr(cuda, "to_device", lambda tiles: tiles // 2)
    with pytest.raises(DeviceError, match="--precision fp16: on a test tile"):
        score("hemosiderin", "auto", "fp16")
