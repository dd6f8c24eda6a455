"""The int8 form of a convolutional network.

The fp32 form takes the rounded weights too, so the two differ only by the rounding of activations,
which has no bias. Weights have 7 bits, since 8 can saturate on CPUs without VNNI.
"""

import logging
import tempfile
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnxruntime.quantization import QuantType, quantize_static

from slidemeter.inference.embedded import load_graph
from slidemeter.inference.foreign import INPUT
from slidemeter.slides import Pixels
from slidemeter.training.relayout import relaid

WEIGHT_LEVELS = 64
# Beyond this, a probability rounds to 0 or 255 anyway.
LOGIT_LIMIT = 6.3
CLIPPED_SHARE = 1e-4


def quantised(graph: bytes, samples: Sequence[Pixels]) -> tuple[bytes, bytes]:
    """The fp32 and the int8 form. `samples` are tiles at the network's scale."""
    model = onnx.load_from_string(graph)
    convolutions = [node for node in model.graph.node if node.op_type == "Conv"]
    _round_weights(model, convolutions, samples)
    kinds = ("Conv", "Add", "Relu", "Resize", "MaxPool")
    nodes = list(model.graph.node)
    # Only outlines' logits have a useful limit. Any other last layer is small, and stays in fp32.
    is_outlines = any(node.op_type == "DepthToSpace" for node in nodes)
    first, last = (nodes.index(convolutions[end]) for end in (0, -1))
    body = [node for node in nodes[first : last + is_outlines] if node.op_type in kinds]
    rectified = {node.input[0] for node in body if node.op_type == "Relu"}
    names = [n.output[0] for n in body if n.op_type in kinds[:3] and n.output[0] not in rectified]
    ranges = _ranges(model, names, samples)
    inner = {name for node in body for name in node.input}
    if is_outlines:
        ranges |= {name: (-LOGIT_LIMIT, LOGIT_LIMIT) for name in names if name not in inner}
    # Pixels that are only scaled stay exact: one of their levels is one of the first layer's.
    ramp = np.broadcast_to(np.arange(256, dtype=np.uint8)[:, None], (16, 256, 3)).copy()
    (at_start,) = _activations(model, [start := convolutions[0].input[0]], [ramp])
    ranges[start] = (pixel_values := at_start[start][0, :, 0].T).min(), pixel_values.max()
    overrides = {
        name: [{"rmin": np.float32(low), "rmax": np.float32(high)}]
        for name, (low, high) in ranges.items()
    }
    feeds = iter([{INPUT: samples[0][None]}])
    logging.disable(logging.WARNING)  # it advises a preparation that these graphs do not need
    try:
        with tempfile.TemporaryDirectory() as folder:
            onnx.save(model, source := Path(folder, "fp32.onnx"))
            quantize_static(
                source,
                target := Path(folder, "int8.onnx"),
                SimpleNamespace(get_next=lambda: next(feeds, None)),
                nodes_to_quantize=[node.name for node in body],
                per_channel=True,
                reduce_range=True,
                activation_type=QuantType.QUInt8,
                extra_options={"TensorQuantOverrides": overrides},
            )
            return source.read_bytes(), relaid(target.read_bytes(), pixel_values)
    finally:
        logging.disable(logging.NOTSET)


def _round_weights(model: Any, convolutions: Sequence[Any], samples: Sequence[Pixels]) -> None:
    """Each bias takes up the mean effect of its weights' rounding."""
    stored = {each.name: each for each in model.graph.initializer}
    means: dict[str, Any] = {}
    for values in _activations(model, [node.input[0] for node in convolutions], samples):
        for name, value in values.items():
            means[name] = means.get(name, 0) + value.mean(axis=(0, 2, 3)) / len(samples)
    for node in convolutions:
        weights, bias = (numpy_helper.to_array(stored[name]) for name in node.input[1:])
        step = np.abs(weights).max(axis=(1, 2, 3), keepdims=True).clip(1e-9) / WEIGHT_LEVELS
        rounded = np.rint(weights / step) * step
        bias = bias - (rounded - weights).sum(axis=(2, 3)) @ means[node.input[0]]
        for name, array in zip(node.input[1:], (rounded, bias), strict=True):
            stored[name].CopyFrom(numpy_helper.from_array(array.astype(np.float32), name))


def _ranges(model: Any, names: list[str], samples: Sequence[Pixels]) -> dict[str, Any]:
    extremes: dict[str, list[Any]] = {name: [] for name in names}
    for values in _activations(model, names, samples):
        for name, value in values.items():
            extremes[name].append(np.quantile(value, [CLIPPED_SHARE, 1 - CLIPPED_SHARE]))
    return {name: (np.min(each), np.max(each)) for name, each in extremes.items()}


def _activations(model: Any, names: list[str], samples: Sequence[Pixels]) -> Any:
    probed, names = onnx.ModelProto(), list(dict.fromkeys(names))
    probed.CopyFrom(model)
    probed.graph.output.extend(map(helper.make_empty_tensor_value_info, names))
    session = load_graph(probed.SerializeToString(), "the new model")
    for sample in samples:
        yield dict(zip(names, session.run(names, {INPUT: sample[None]}), strict=True))
