"""`config.pbtxt`, with which Triton loads a model folder as it is."""

from slidemeter.inference.manifest import INPUT, OUTPUT, Model

CONFIG_FILE = "config.pbtxt"
MAX_BATCH = 8


def triton_config(model: Model) -> str:
    return f"""\
# Generated from model.toml and 1/model.onnx.
backend: "onnxruntime"
max_batch_size: {MAX_BATCH}
input [{{ name: "{INPUT}" data_type: TYPE_UINT8 dims: [-1, -1, 3] }}]
output [{{ name: "{OUTPUT}" data_type: TYPE_UINT8 dims: [{len(model.classes)}, -1, -1] }}]
dynamic_batching {{ default_queue_policy {{ max_queue_size: 64 }} }}
parameters {{ key: "sha256" value {{ string_value: "{model.sha256}" }} }}
"""
