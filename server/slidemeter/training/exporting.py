"""From a network in PyTorch to a graph with the names that the runners use."""

import io
import warnings

import torch
from torch import Tensor, nn

from slidemeter.inference.foreign import INPUT, OUTPUT


def exported(network: nn.Module, tile: Tensor) -> bytes:
    """`tile` is a sample of its input. The graph leaves the number and size of tiles open."""
    graph = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            network.eval(),
            (tile,),
            graph,  # type: ignore[arg-type]
            input_names=[INPUT],
            output_names=[OUTPUT],
            dynamic_axes={
                INPUT: {0: "n", 1: "h", 2: "w"},
                OUTPUT: {0: "n", 2: "rows", 3: "columns"},
            },
            opset_version=17,
            dynamo=False,
        )
    return graph.getvalue()
