"""The network that pools a bag of tiles, and the graph that puts it after an encoder."""

import math
from typing import Literal

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, nn

from slidemeter.inference.foreign import OUTPUT

Pooling = Literal["attention", "mean", "max"]

HIDDEN = 64


class BagNetwork(nn.Module):
    """Each tile's evidence is linear in its features. The poolings differ in how they weigh it.

    The attention is gated (Ilse et al., 2018). It starts from the evidence, so that it begins
    with the tiles that speak for the label.
    """

    mean: Tensor
    sd: Tensor

    def __init__(self, pooling: Pooling, mean: Tensor, sd: Tensor) -> None:
        super().__init__()
        self.pooling = pooling
        self.register_buffer("mean", mean)
        self.register_buffer("sd", sd)
        self.evidence = nn.Linear(len(mean), 1)
        self.content, self.gate = nn.Linear(len(mean), HIDDEN), nn.Linear(len(mean), HIDDEN)
        self.attention = nn.Linear(HIDDEN, 1)
        for weights in (*self.evidence.parameters(), *self.attention.parameters()):
            nn.init.zeros_(weights)

    def forward(self, features: Tensor, is_tile: Tensor) -> Tensor:
        """From (bags, tiles, features), padded where not `is_tile`, to each bag's log odds."""
        features = (features - self.mean) / self.sd
        evidence: Tensor = self.evidence(features)[..., 0]
        if self.pooling == "max":
            return evidence.masked_fill(~is_tile, -math.inf).amax(1)
        logits = torch.zeros_like(evidence)
        if self.pooling == "attention":
            gated = self.content(features).tanh() * self.gate(features).sigmoid()
            logits = evidence + self.attention(gated)[..., 0]
        return (logits.masked_fill(~is_tile, -math.inf).softmax(1) * evidence).sum(1)


def after_encoder(encoder: bytes, network: BagNetwork) -> bytes:
    """A graph that gives each tile's attention logit and its evidence, in place of its features."""
    model = onnx.compose.add_prefix(onnx.load_from_string(encoder), "encoder/", rename_inputs=False)
    graph = model.graph

    def apply(operator: str, name: str, *inputs: str | Tensor, **attributes: object) -> str:
        names = [each if isinstance(each, str) else f"{name}/{i}" for i, each in enumerate(inputs)]
        for own, value in zip(names, inputs, strict=True):
            if isinstance(value, Tensor):
                array = np.ascontiguousarray(value.detach().cpu().numpy())
                graph.initializer.append(numpy_helper.from_array(array, own))
        graph.node.append(helper.make_node(operator, names, [name], **attributes))  # type: ignore[arg-type]
        return name

    def linear(name: str, source: str) -> str:
        layer = getattr(network, name)
        return apply("Conv", name, source, layer.weight[:, :, None, None], layer.bias)

    centred = apply("Sub", "centred", graph.output[0].name, network.mean[:, None, None])
    features = apply("Div", "standard", centred, network.sd[:, None, None])
    evidence = linear("evidence", features)
    content = apply("Tanh", "tanh", linear("content", features))
    gated = apply("Mul", "gated", content, apply("Sigmoid", "sigmoid", linear("gate", features)))
    logit = apply("Add", "logit", evidence, linear("attention", gated))
    apply("Concat", OUTPUT, logit, evidence, axis=1)
    shape: list[str | int] = ["n", 2, "rows", "columns"]
    graph.output[0].CopyFrom(helper.make_tensor_value_info(OUTPUT, TensorProto.FLOAT, shape))
    return bytes(model.SerializeToString())
