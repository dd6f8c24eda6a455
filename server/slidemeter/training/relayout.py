"""A quantised network, laid out for ONNX Runtime's quickest kernels. No sum changes.

Those kernels want channels last, inputs in fours and many outputs. In that order of memory,
neighbouring pixels can be read as further channels of one pixel, which costs no copy.
"""

from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from slidemeter.inference.foreign import INPUT, OUTPUT

# A convolution with fewer outputs gives several neighbouring pixels at once.
LEAST_OUTPUTS = 32
MICROSOFT = "com.microsoft"


class Levels(NamedTuple):
    """A uint8 NHWC tensor. With `is_doubled`, each of its rows stands for two."""

    name: str
    scale: NDArray[np.float32]
    zero: NDArray[np.uint8]
    is_doubled: bool = False


def relaid(graph: bytes, pixel_values: NDArray[np.float32]) -> bytes:
    """`graph` is a convolutional network as `quantize_static` leaves it.

    `pixel_values` is what the first layer is given for each level and channel. A network that ends
    neither in outlines nor in a 1 x 1 layer in fp32 is left alone.
    """
    model = onnx.load_from_string(graph)
    kinds = [node.op_type for node in model.graph.node]
    builder, last = _Builder(model.graph, pixel_values), len(kinds) - kinds[::-1].index("Conv") - 1
    if "QuantizeLinear" not in kinds[last:]:
        builder.add_head(*model.graph.node[last:])
    elif kinds[-4:] == ["Sigmoid", "Mul", "Add", "Cast"] and "DepthToSpace" in kinds:
        builder.add_maps(model.graph.node[-5])
    else:
        return graph
    ends = model.graph.input, model.graph.output
    rebuilt = helper.make_graph(builder.nodes, model.graph.name, *ends, builder.constants)
    opsets = [*model.opset_import, helper.make_opsetid(MICROSOFT, 1)]
    model = helper.make_model(rebuilt, opset_imports=opsets, ir_version=model.ir_version)
    return bytes(model.SerializeToString())


def _given(node: Any) -> dict[str, Any]:
    return {each.name: helper.get_attribute_value(each) for each in node.attribute}


class _Builder:
    """Walks back from the output, and writes each step once."""

    def __init__(self, graph: Any, pixel_values: NDArray[np.float32]) -> None:
        self._pixel_values = pixel_values
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self._makers = {node.output[0]: node for node in graph.node}
        self._stored = {each.name: numpy_helper.to_array(each) for each in graph.initializer}
        self._written: dict[str, Levels] = {}

    def add_maps(self, last: Any) -> None:
        """`last` gives the logits: the outlines' planes, and perhaps a packed plane after them."""
        if last.op_type == "Concat":
            shuffle, packing = (self._makers[name] for name in last.input)
            self._node("Concat", self._outlines(shuffle), self._packed(packing), axis=1)
        else:
            self._outlines(last)
        self.nodes[-1].output[0] = OUTPUT

    def _outlines(self, shuffle: Any) -> str:
        """The head's channels are (map, row, column) of 2 x 2 pixels. Eight columns move as one."""
        count = len(self._operand(self._source(shuffle.input[0])[0].input[1])[0])
        order = np.arange(4 * count).reshape(4, -1, 2).swapaxes(0, 1).ravel()
        shares = self._shares(shuffle.input[0], 4, order)
        lines = self._transposed(self._reshaped(shares, 0, 0, 0, -1, 8), 0, 1, 3, 2, 4)
        return self._as_planes(
            self._transposed(self._reshaped(lines, 0, 0, count // 4, -1), 0, 2, 1, 3)
        )

    def _packed(self, packing: Any) -> str:
        """Channels last is the very order of a packed plane."""
        logits = self._makers[packing.input[0]].input[0]
        count = len(self._operand(self._source(logits)[0].input[1])[0])
        return self._as_planes(self._shares(logits, 2, np.arange(2 * count)))

    def _shares(self, logits: str, pixels: int, order: NDArray[Any]) -> str:
        head, scale, zero = self._source(logits)
        levels = self._convolved(head, self._levels(head.input[0]), pixels, order, scale, zero)
        # A hair under 1/255, so that a share of one half rounds up, as it does in fp32.
        unit = np.nextafter(np.float32(1 / 255), np.float32(0)), np.uint8(0)
        return self._node("QLinearSigmoid", levels, scale, zero, *unit, domain=MICROSOFT)

    def _as_planes(self, name: str) -> str:
        size = self._node("Shape", INPUT, start=1, end=3)
        return self._node("Reshape", name, self._node("Concat", np.array([0, -1]), size, axis=0))

    def add_head(self, layer: Any, *rest: Any) -> None:
        """The last layer, which is 1 x 1 and in fp32, and the nodes after it as they are."""
        weights, bias = (self._stored[name] for name in layer.input[1:])
        features = self._node("DequantizeLinear", *self._levels(layer.input[0])[:3])
        products = self._node("MatMul", features, weights.squeeze((2, 3)).T)
        self._transposed(self._node("Add", products, bias), 0, 3, 1, 2)
        self.nodes[-1].output[0] = layer.output[0]
        made = {layer.output[0], *(node.output[0] for node in rest)}
        for name in sorted({name for node in rest for name in node.input} - made):
            if name in self._stored:
                self.constants.append(numpy_helper.from_array(self._stored[name], name))
            else:
                self.nodes.append(self._makers[name])
        self.nodes += rest

    def _levels(self, name: str) -> Levels:
        if name not in self._written:
            self._written[name] = self._write(*self._source(name))
        return self._written[name]

    def _write(self, node: Any, scale: Any, zero: Any) -> Levels:
        if node.op_type == "Add":
            skip, other = map(self._levels, node.input)
            return Levels(self._added(skip, other, scale, zero), scale, zero)
        if node.op_type == "Resize":  # its convolution gives every column twice
            lift = self._source(node.input[0])[0]
            twice = np.tile(np.arange(len(self._operand(lift.input[1])[0])), 2)
            name = self._convolved(lift, self._levels(lift.input[0]), 1, twice, scale, zero)
            return Levels(name, scale, zero, is_doubled=True)
        if node.op_type == "MaxPool":
            source = self._levels(node.input[0])
            pooled = self._node(
                "MaxPool", self._transposed(source.name, 0, 3, 1, 2), **_given(node)
            )
            return source._replace(name=self._transposed(pooled, 0, 2, 3, 1))
        if node.op_type == "Conv":
            outputs, inputs = self._operand(node.input[1])[0].shape[:2]
            pixels = 2 if inputs == 3 else max(LEAST_OUTPUTS // outputs, 1)
            order = np.arange(pixels * outputs)
            name = self._convolved(node, self._levels(node.input[0]), pixels, order, scale, zero)
            return Levels(
                self._reshaped(name, 0, 0, -1, outputs) if pixels > 1 else name, scale, zero
            )
        table = np.clip(np.rint(self._pixel_values / scale) + zero, 0, 255).astype(np.uint8)
        if (table == np.arange(256)[:, None]).all():
            return Levels(INPUT, scale, zero)
        levels = self._node("Cast", self._reshaped(INPUT, -1, 3), to=onnx.TensorProto.INT32)
        looked_up = self._node("GatherElements", table, levels)
        return Levels(self._node("Reshape", looked_up, self._node("Shape", INPUT)), scale, zero)

    def _added(self, skip: Levels, other: Levels, scale: Any, zero: Any) -> str:
        if not other.is_doubled:
            return self._node("QLinearAdd", *skip[:3], *other[:3], scale, zero, domain=MICROSOFT)
        rows = self._node("Shape", other.name, end=2)
        shape = self._node("Concat", rows, np.array([2, -1]), axis=0)
        pairs = skip._replace(name=self._node("Reshape", skip.name, shape))
        singles = Levels(self._reshaped(other.name, 0, 0, 1, -1), other.scale, other.zero)
        total = self._added(pairs, singles, scale, zero)
        return self._node("Reshape", total, self._node("Shape", skip.name))

    def _convolved(
        self, node: Any, source: Levels, pixels: int, order: NDArray[Any], scale: Any, zero: Any
    ) -> str:
        """Each output holds the channels of `pixels` neighbours in a row, picked by `order`."""
        (weights, steps), (bias, _) = map(self._operand, node.input[1:])
        given = _given(node)
        stride, pad, name = given["strides"][0], given["pads"][0], source.name
        outputs, inputs, height, width = weights.shape
        group = 4 if inputs == 3 else 1  # input pixels that are read as one
        span = -(-((pixels - 1) * stride + width) // group)
        banded = np.zeros((pixels, outputs, height, span * group, inputs), np.int8)
        for pixel in range(pixels):
            start = pixel * stride
            banded[pixel, :, :, start : start + width] = weights.transpose(0, 2, 3, 1)
        banded = banded.reshape(-1, height, span, group * inputs).transpose(0, 3, 1, 2)
        if group > 1:  # a convolution pads by whole groups only
            margins = np.array([0, 0, pad, 0, 0, 0, (span - 1) * group - pad, 0])
            padded = self._node("Pad", name, margins, source.zero)
            name = self._reshaped(padded, 0, 0, -1, group * inputs)
        convolved = self._node(
            "QLinearConv",
            *(self._transposed(name, 0, 3, 1, 2), source.scale, source.zero),
            *(banded[order], steps[order % outputs], np.zeros(len(order), np.int8)),
            *(scale, zero, bias[order % outputs]),
            strides=[stride, pixels * stride // group],
            dilations=given.get("dilations", [1, 1]),
            pads=[pad, pad if group == 1 else 0] * 2,
        )
        # ONNX Runtime turns the convolution round, and then drops both transpositions.
        return self._transposed(convolved, 0, 2, 3, 1)

    def _source(self, name: str) -> tuple[Any, Any, Any]:
        """The node behind a quantised and dequantised tensor, and that tensor's scale and zero."""
        source, scale, zero = self._makers[self._makers[name].input[0]].input
        return self._makers[source], self._stored[scale], self._stored[zero]

    def _operand(self, name: str) -> tuple[Any, Any]:
        levels, steps = self._makers[name].input[:2]
        return self._stored[levels], self._stored[steps]

    def _reshaped(self, name: str, *shape: int) -> str:
        return self._node("Reshape", name, np.array(shape))

    def _transposed(self, name: str, *axes: int) -> str:
        return self._node("Transpose", name, perm=axes)

    def _node(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        """An input is a tensor's name, or a constant."""
        name = f"{kind}_{len(self.nodes)}"
        names = [each if isinstance(each, str) else f"{name}_{i}" for i, each in enumerate(inputs)]
        for each, own in zip(inputs, names, strict=True):
            if not isinstance(each, str):
                self.constants.append(numpy_helper.from_array(np.asarray(each), own))
        self.nodes.append(helper.make_node(kind, names, [name], name, **attributes))
        return name
