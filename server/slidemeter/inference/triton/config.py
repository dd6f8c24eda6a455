"""The configurations with which Triton loads a model folder as it is."""

from pathlib import Path

from slidemeter.inference.foreign import INPUT, OUTPUT
from slidemeter.inference.manifest import INT8_FILE, Model

# Triton prefers `configs/NAME.pbtxt` when it is started with `--model-config-name=NAME`.
INT8_CONFIG = "int8"
FP16_CONFIG = "fp16"
MAX_BATCH = 8
# ONNX Runtime makes only the last folder of the path.
ENGINE_CACHE = "/var/tmp"


def triton_configs(model: Model) -> dict[str, str]:
    """The configurations, by file name. On a CPU, Triton ignores the accelerator."""
    batch = 1 if model.fixed_size else MAX_BATCH
    kind = "FP32" if model.takes_whole_tiles else "UINT8"
    common = f"""\
# Generated from model.toml and the network.
backend: "onnxruntime"
max_batch_size: {batch}
input [{{ name: "{INPUT}" data_type: TYPE_UINT8 dims: [-1, -1, 3] }}]
output [{{ name: "{OUTPUT}" data_type: TYPE_{kind} dims: [{model.planes}, -1, -1] }}]
dynamic_batching {{ default_queue_policy {{ max_queue_size: 64 }} }}
parameters {{ key: "sha256" value {{ string_value: "{model.sha256}" }} }}
"""
    int8 = f"""\
default_model_filename: "{Path(INT8_FILE).name}"
instance_group [{{ kind: KIND_CPU count: 2 }}]
parameters {{ key: "int8_sha256" value {{ string_value: "{model.int8_sha256}" }} }}
"""
    configs = {
        "config.pbtxt": common + _tensorrt(model, batch, in_fp16=False),
        f"configs/{FP16_CONFIG}.pbtxt": common + _tensorrt(model, batch, in_fp16=True),
    }
    return configs | ({f"configs/{INT8_CONFIG}.pbtxt": common + int8} if model.int8_sha256 else {})


def _tensorrt(model: Model, batch: int, in_fp16: bool) -> str:
    least, most = model.window_bounds_px
    largest = f"{INPUT}:{batch}x{most}x{most}x3"
    cache = f"{ENGINE_CACHE}/slidemeter-{model.engine_name}{'-fp16' if in_fp16 else ''}"
    mode = '  parameters { key: "precision_mode" value: "FP16" }\n' if in_fp16 else ""
    return f"""\
optimization {{ execution_accelerators {{ gpu_execution_accelerator: [{{
  name: "tensorrt"
{mode}  parameters {{ key: "trt_engine_cache_enable" value: "1" }}
  parameters {{ key: "trt_engine_cache_path" value: "{cache}" }}
  parameters {{ key: "trt_profile_min_shapes" value: "{INPUT}:1x{least}x{least}x3" }}
  parameters {{ key: "trt_profile_opt_shapes" value: "{largest}" }}
  parameters {{ key: "trt_profile_max_shapes" value: "{largest}" }}
}}] }} }}
"""
