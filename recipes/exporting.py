"""From a trained network to the ONNX graph that a model folder holds."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx import external_data_helper, helper, numpy_helper
from torch import Tensor, nn

from slidemeter.evaluation.labelled import read_labelled_folder
from slidemeter.inference.manifest import NETWORK_FILE
from slidemeter.slides import Pixels
from slidemeter.training.exporting import exported
from slidemeter.training.finishing import calibration_tiles
from slidemeter.training.quantise import WEIGHT_LEVELS
from slidemeter.training.relayout import MICROSOFT

USUAL_FIELDS: dict[str, Any] = {"finest_mpp": 0.05, "tile_px": 1024}


class _Served(nn.Module):
    """uint8 NHWC tiles in, uint8 NCHW probabilities (255 is 1) out."""

    def __init__(self, network: nn.Module, shares: Callable[[Any], Tensor]) -> None:
        super().__init__()
        self.network, self._shares = network, shares

    def forward(self, image: Tensor) -> Tensor:
        shares = self._shares(self.network(image.float().permute(0, 3, 1, 2)))
        return (shares * 255 + 0.5).to(torch.uint8)


def as_onnx(network: nn.Module, shares: Callable[[Any], Tensor], side_px: int = 64) -> bytes:
    """`shares` turns the network's logits into maps from 0 to 1."""
    served = _Served(network, shares).eval()
    tile = torch.zeros(
        (1, side_px, side_px, 3), dtype=torch.uint8, device=next(network.parameters()).device
    )
    maps = served(tile).shape[1]
    model = onnx.load_from_string(exported(served, tile))
    model.graph.output[0].type.tensor_type.shape.dim[1].dim_value = maps
    return bytes(model.SerializeToString())


def with_byte_weights(graph: bytes) -> bytes:
    """Store each matrix in bytes, with a step for each column. The sums stay in fp32."""
    model, widening = onnx.load_from_string(graph), []
    for stored in [each for each in model.graph.initializer if len(each.dims) == 2]:
        name, weights = stored.name, numpy_helper.to_array(stored)
        steps = np.abs(weights).max(axis=0).clip(1e-9) / WEIGHT_LEVELS
        stored.CopyFrom(
            numpy_helper.from_array(np.rint(weights / steps).astype(np.int8), f"{name}.levels")
        )
        model.graph.initializer.append(numpy_helper.from_array(steps, f"{name}.steps"))
        widening += [
            helper.make_node("Cast", [stored.name], [f"{name}.wide"], to=onnx.TensorProto.FLOAT),
            helper.make_node("Mul", [f"{name}.wide", f"{name}.steps"], [name]),
        ]
    nodes = [*widening, *model.graph.node]
    model.graph.ClearField("node")
    model.graph.node.extend(nodes)
    return bytes(model.SerializeToString())


def with_int8_products(graph: bytes) -> bytes:
    """The int8 form of a transformer `with_byte_weights`. Each tile sets its activations' steps.

    The first product, of the pixels, stays in fp32. The weights are not stored twice: this form
    names their places in the file of `graph`.
    """
    model = onnx.load_from_string(graph)
    stored = {each.name: each for each in model.graph.initializer}
    nodes = [node for node in model.graph.node if node.op_type == "MatMul"]
    _, *products = (node for node in nodes if f"{node.input[1]}.levels" in stored)
    for node in products:
        name = node.input.pop()
        node.input.extend([f"{name}.levels", f"{name}.steps"])
        levels = stored[f"{name}.levels"]
        place = graph.index(levels.raw_data), len(levels.raw_data)
        external_data_helper.set_external_data(levels, Path(NETWORK_FILE).name, *place)
        levels.ClearField("raw_data")
        node.op_type, node.domain = "DynamicQuantizeMatMul", MICROSOFT
        for widening in [n for n in model.graph.node if n.output[0] in (name, f"{name}.wide")]:
            model.graph.node.remove(widening)
    model.opset_import.append(helper.make_opsetid(MICROSOFT, 1))
    return bytes(model.SerializeToString())


def breast_tiles(data: Path, mpp: float) -> list[Pixels]:
    """Training tiles that set the ranges of an int8 form."""
    dotted, outlined = (
        read_labelled_folder(data / "stils" / each) for each in ("brca_m2c", "bcss")
    )
    return calibration_tiles([*dotted[::5], *outlined], mpp)


def halo_px(needed_px: float, stride_px: int) -> int:
    return stride_px * math.ceil(needed_px / stride_px)
