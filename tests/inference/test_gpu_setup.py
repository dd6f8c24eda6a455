"""What can be known without a GPU of how one is installed, and of how Triton runs on one."""

import tomllib
from pathlib import Path

import pytest
from google.protobuf import text_format
from packaging.requirements import Requirement
from tritonclient.grpc.model_config_pb2 import ModelConfig

from slidemeter.inference.manifest_file import load_model
from slidemeter.inference.triton.config import ENGINE_CACHE, triton_configs
from slidemeter.inference.triton.runner import _facts

ROOT = Path(__file__).parents[2]
CUDA_IN_FP32 = """optimization { execution_accelerators { gpu_execution_accelerator: [{
  name: "cuda" parameters { key: "use_tf32" value: "0" } }] } }"""


@pytest.mark.parametrize(
    "place", [("linux", "x86_64"), ("linux", "aarch64"), ("darwin", "arm64"), ("win32", "AMD64")]
)
def test_the_gpu_extra_installs_one_onnx_runtime(place):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    listed = map(Requirement, project["dependencies"] + project["optional-dependencies"]["gpu"])
    machine = dict(zip(("sys_platform", "platform_machine"), place, strict=True))
    names = {each.name for each in listed if not each.marker or each.marker.evaluate(machine)}
    assert len(names & {"onnxruntime", "onnxruntime-gpu"}) == 1


@pytest.mark.parametrize(
    ("config", "kind", "precision"),
    [
        ("config.pbtxt", "GPU", "tf32"),
        ("configs/fp16.pbtxt", "GPU", "fp16"),
        ("configs/fp16.pbtxt", "CPU", "fp32"),
        ("configs/int8.pbtxt", "CPU", "int8"),
        ("", "GPU", "tf32"),
        (CUDA_IN_FP32, "GPU", "fp32"),
    ],
)
def test_tritons_precision_is_read_from_its_configuration(config, kind, precision):
    text = triton_configs(load_model("nuclei")).get(config, config)
    served = text_format.Parse(f"{text} instance_group {{ kind: KIND_{kind} }}", ModelConfig())
    assert _facts(served, "2.73.0")["precision"] == precision


def test_compose_keeps_the_engines_in_a_volume():
    assert f"- engines:{ENGINE_CACHE}\n" in (ROOT / "compose.yaml").read_text()
