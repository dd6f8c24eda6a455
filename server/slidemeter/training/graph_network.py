"""A model's ONNX graph as a network that can learn, so that no other form need be shipped."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor, nn
from torch.nn import functional

from slidemeter.errors import ModelError
from slidemeter.inference.foreign import INPUT

_BIAS_SCALE = 0.3
# Each takes a node's attributes, then its inputs.
_OPERATORS: dict[str, Callable[..., Tensor]] = {
    "Add": lambda _, x, y: x + y,
    "Cast": lambda _, x: x,
    "Concat": lambda a, *parts: torch.cat(parts, a["axis"]),
    "Constant": lambda a: a["value"],
    "Conv": lambda a, x, weight, bias=None: functional.conv2d(
        x, weight, bias, stride=a["strides"], padding=a["pads"][:2], dilation=a["dilations"]
    ),
    "DepthToSpace": lambda a, x: functional.pixel_shuffle(x, a["blocksize"]),
    "Div": lambda _, x, y: x / y,
    "Identity": lambda _, x: x,
    "Log": lambda _, x: x.log(),
    "MaxPool": lambda a, x: functional.max_pool2d(
        x, a["kernel_shape"], a["strides"], a["pads"][:2]
    ),
    "Mul": lambda _, x, y: x * y,
    "Relu": lambda _, x: x.relu(),
    "Reshape": lambda _, x, shape: x.reshape(shape.tolist()),
    "Resize": lambda _, x, scales: functional.interpolate(x, scale_factor=float(scales[-1])),
    "Shape": lambda _, x: torch.tensor(x.shape),
    "Slice": lambda _, x, start, stop, axis, step: x.narrow(
        int(axis), int(start), int(stop - start)
    ),
    "Sub": lambda _, x, y: x - y,
    "Transpose": lambda a, x: x.permute(a["perm"]),
}


class GraphNetwork(nn.Module):
    """Maps NCHW RGB to the logits, which are what the graph's last convolutions give.

    Where they end in a packed plane of classes, the base model's own plane follows it.

    Normalisation is folded into the weights, so their sizes differ widely. Each is held over its
    own size, which lets one learning rate fit all.
    """

    def __init__(self, graph: bytes) -> None:
        super().__init__()
        self._model = onnx.load_from_string(graph)
        nodes = list(self._model.graph.node)
        kinds = [node.op_type for node in nodes]
        ends = [i for i, kind in enumerate(kinds) if kind in ("Conv", "DepthToSpace")]
        joins = [i for i, pair in enumerate(pairwise(kinds)) if pair == ("Concat", "Sigmoid")]
        self._is_packed, ends = bool(joins), ends + joins
        if not ends or (unknown := {*kinds[: ends[-1]]} - {*_OPERATORS}):
            cause = f"it uses {', '.join(sorted(unknown))}" if ends else "it has no convolution"
            raise ModelError(f"only models that Slidemeter wrote can be trained; {cause}")
        self._nodes = [(node, _attributes(node)) for node in nodes[: ends[-1] + 1]]
        stored = [_as_tensor(each) for each in self._model.graph.initializer]
        self._scales = [
            float(w.square().mean() ** 0.5) if w.ndim > 1 else _BIAS_SCALE for w in stored
        ]
        self.weights = nn.ParameterList(w / s for w, s in zip(stored, self._scales, strict=True))
        self._base_weights = {name: w.detach() for name, w in self._named_weights().items()}

    def forward(self, rgb: Tensor) -> Tensor:
        logits = self._logits(rgb, self._named_weights())
        if not self._is_packed:
            return logits
        with torch.no_grad():
            base = self._logits(rgb, {k: w.to(rgb.device) for k, w in self._base_weights.items()})
        return torch.cat([logits, base[:, -1:]], 1)

    def _logits(self, rgb: Tensor, weights: dict[str, Tensor]) -> Tensor:
        values = {INPUT: rgb.permute(0, 2, 3, 1), **weights}
        for node, attributes in self._nodes:
            inputs = (values[name] for name in node.input if name)
            values[node.output[0]] = _OPERATORS[node.op_type](attributes, *inputs).to(rgb.device)
        return values[self._nodes[-1][0].output[0]]

    def graph(self) -> bytes:
        """With the weights as they are now."""
        weights = self._named_weights()
        for stored in self._model.graph.initializer:
            array = weights[stored.name].detach().cpu().contiguous().numpy()
            stored.CopyFrom(numpy_helper.from_array(array, stored.name))
        return bytes(self._model.SerializeToString())

    def _named_weights(self) -> dict[str, Tensor]:
        named = zip(self._model.graph.initializer, self.weights, self._scales, strict=True)
        return {stored.name: weight * scale for stored, weight, scale in named}


def _as_tensor(stored: onnx.TensorProto) -> Tensor:
    return torch.tensor(numpy_helper.to_array(stored))


def _attributes(node: onnx.NodeProto) -> dict[str, Any]:
    values = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    return {k: _as_tensor(v) if isinstance(v, onnx.TensorProto) else v for k, v in values.items()}
