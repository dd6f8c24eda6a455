"""From a trained network to the ONNX graph that a model folder holds."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor, nn

from slidemeter.training.exporting import exported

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
    """Store each matrix in 8 bits, with a step for each column. The sums stay in fp32."""
    model, widening = onnx.load_from_string(graph), []
    for stored in [each for each in model.graph.initializer if len(each.dims) == 2]:
        name, weights = stored.name, numpy_helper.to_array(stored)
        steps = np.abs(weights).max(axis=0).clip(1e-9) / 127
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


def halo_px(needed_px: float, stride_px: int) -> int:
    return stride_px * math.ceil(needed_px / stride_px)
