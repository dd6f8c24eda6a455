"""From a trained network to a model folder."""

import io
import json
import math
import warnings
from pathlib import Path
from typing import Any

import onnx
import torch
from torch import nn

from slidemeter.inference.manifest import (
    FORMAT,
    INPUT,
    MANIFEST_FILE,
    NETWORK_FILE,
    OUTPUT,
    load_model,
)
from slidemeter.inference.triton.config import CONFIG_FILE, triton_config
from slidemeter.training.network import ServedNet


def write_model(
    network: nn.Module, folder: Path, constants: dict[str, float] | None = None, **fields: Any
) -> Path:
    """`fields` are those of `model.toml`."""
    fields = {"format": FORMAT, **fields, "finest_mpp": 0.05, "tile_px": 1024}
    lines = [f"{name} = {json.dumps(value)}" for name, value in fields.items()]
    if constants:
        lines += ["", "[constants]", *(f"{name} = {value}" for name, value in constants.items())]
    (folder / NETWORK_FILE).parent.mkdir(parents=True, exist_ok=True)
    (folder / NETWORK_FILE).write_bytes(_as_onnx(network, len(fields["classes"])))
    (folder / MANIFEST_FILE).write_text("\n".join(lines) + "\n")
    (folder / CONFIG_FILE).write_text(triton_config(load_model(folder)))
    return folder


def halo_px(needed_px: float, stride: int) -> int:
    return stride * math.ceil(needed_px / stride)


def _as_onnx(network: nn.Module, classes: int) -> bytes:
    exported = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            ServedNet(network).eval(),
            (torch.zeros((1, 64, 64, 3), dtype=torch.uint8),),
            exported,  # type: ignore[arg-type]
            input_names=[INPUT],
            output_names=[OUTPUT],
            dynamic_axes={
                INPUT: {0: "n", 1: "h", 2: "w"},
                OUTPUT: {0: "n", 2: "rows", 3: "columns"},
            },
            opset_version=17,
            dynamo=False,
        )
    model = onnx.load_from_string(exported.getvalue())
    model.graph.output[0].type.tensor_type.shape.dim[1].dim_value = classes
    return bytes(model.SerializeToString())
