"""Other people's networks: the `[network]` table, and the graph that gives them our interface."""

from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from msgspec import Meta
from msgspec.structs import force_setattr

from slidemeter.typed_input import Count, Section

INPUT = "image"
OUTPUT = "maps"
MAX_TILE_PX = 4096
# By what an encoder gives: how many axes that has, and which of them is its features.
ENCODER_AXES = {"features": (2, 1), "tokens": (3, 2), "feature_map": (4, 1)}

_Share = Annotated[float, Meta(ge=0, le=1, description="on the scale where white is 1")]
_Rgb = Annotated[
    tuple[_Share, ...],
    Meta(min_length=3, max_length=3, description="three numbers, for red, green and blue"),
]


class ForeignNetwork(Section, frozen=True):
    """A float NCHW network that gives a mask, classes or features. docs/models.md has the keys."""

    input_px: Annotated[int, Meta(ge=64, le=MAX_TILE_PX, description=f"from 64 to {MAX_TILE_PX}")]
    mean: _Rgb
    sd: _Rgb
    output: Literal["logits", "probabilities", "features", "tokens", "feature_map"]
    file: str = "1/model.onnx"
    output_px: Count = 0  # where it is not given, `input_px`
    output_covers: Literal["centre", "whole"] | None = None
    channel: int = -1
    boundary_channel: int = -1

    def __post_init__(self) -> None:
        force_setattr(self, "output_px", self.output_px or self.input_px)
        if self.output_px > self.input_px:
            raise ValueError("`network.output_px` must be from 1 to `input_px`")
        if self.output_covers is None and self.output_px not in (1, self.input_px):
            raise ValueError("`network.output_covers` must be given, as centre or whole")
        if self.output_covers == "centre" and (self.input_px - self.output_px) % 2:
            raise ValueError("`network.output_px` must be less than `input_px` by an even number")
        if not all(self.sd):
            raise ValueError("`network.sd` must be above 0")

    @property
    def margin_px(self) -> int:
        """The rim of the input for which there is no output."""
        return (self.input_px - self.output_px) // 2 if self.output_covers == "centre" else 0

    def normalised(self, rgb: Any) -> Any:
        scaled = (rgb / 255 - self.mean) / self.sd
        return scaled.transpose(2, 0, 1)[None].astype(np.float32)

    def placement(self, map_px: int) -> Any:
        """The matrix that takes one axis of the output to a map of the whole input."""
        places = np.arange(self.input_px) - float(self.margin_px)
        if self.output_covers != "centre":
            places = (places + 0.5) * self.output_px / self.input_px - 0.5
        distances = np.abs(places.clip(0, self.output_px - 1)[:, None] - np.arange(self.output_px))
        return np.maximum(1 - distances, 0).reshape(-1, map_px, self.output_px).mean(axis=1)

    def mixture(self, channels: int, classes: int | None) -> tuple[Any, Any]:
        """Weights and offsets, from the channels' probabilities to those of the maps."""
        own = np.eye(channels)
        if classes:
            return (own, np.zeros(classes)) if channels > 1 else (np.array([[-1.0], [1]]), [1.0, 0])
        if self.boundary_channel < 0:
            return own[[self.channel] * 2], np.zeros(2)
        # The boundary is the rim of a nucleus, and so part of it.
        rim = own[self.boundary_channel]
        return np.array([own[self.channel] + rim, rim]), np.zeros(2)


def read_graph(path: Path) -> bytes:
    """Read an ONNX model, with any weights that lie in files beside it."""
    import onnx

    try:
        return bytes(onnx.load(path).SerializeToString())
    except OSError:
        raise
    except Exception as error:  # protobuf's and ONNX's share no base class
        raise ValueError(f"`network.file` is not a whole ONNX model under 2 GB: {error}") from error


def wrapped(
    graph: bytes, network: ForeignNetwork, channels: int, classes: int | None, map_px: int
) -> bytes:
    """Wrap a network to take uint8 NHWC, and give uint8 maps or an encoder's float features.

    A class map has `classes`.
    """
    import onnx
    from onnx import TensorProto, helper, numpy_helper

    model = onnx.compose.add_prefix(onnx.load_from_string(graph), "given/")
    model.ir_version = max(model.ir_version, 4)
    weights = {each.name for each in model.graph.initializer}
    (source,) = (each.name for each in model.graph.input if each.name not in weights)
    nodes: list[Any] = []

    def apply(operator: str, *inputs: Any, to_name: str = "", **attributes: Any) -> str:
        name, names = to_name or f"step{len(nodes)}", []
        for value in inputs:
            if not isinstance(value, str):
                array = np.asarray(value)
                array = array.astype(np.float32) if array.dtype.kind == "f" else array
                value = f"{name}/constant"
                model.graph.initializer.append(numpy_helper.from_array(array, value))
            names.append(value)
        nodes.append(helper.make_node(operator, names, [name], **attributes))
        return name

    pixels = apply("Cast", INPUT, to=TensorProto.FLOAT)
    pixels = apply(
        "Div", apply("Sub", pixels, 255.0 * np.array(network.mean)), 255.0 * np.array(network.sd)
    )
    apply("Transpose", pixels, to_name=source, perm=[0, 3, 1, 2])
    nodes += model.graph.node

    def finished(kind: int, planes: int) -> bytes:
        described = helper.make_tensor_value_info
        graph_parts = (
            [described(INPUT, TensorProto.UINT8, ["n", "h", "w", 3])],
            [described(OUTPUT, kind, ["n", planes, "rows", "columns"])],
            model.graph.initializer,
        )
        model.graph.CopyFrom(helper.make_graph(nodes, "wrapped", *graph_parts))
        return bytes(model.SerializeToString())

    maps = apply("Cast", model.graph.output[0].name, to=TensorProto.FLOAT)
    if network.output in ENCODER_AXES:
        if network.output == "tokens":
            maps = apply("Gather", maps, 0, axis=1)
        elif network.output == "feature_map":
            maps = apply("GlobalAveragePool", maps)
        apply("Reshape", maps, [-1, channels, 1, 1], to_name=OUTPUT)
        return finished(TensorProto.FLOAT, channels)
    maps = apply("Reshape", maps, [-1, channels, network.output_px, network.output_px])
    if network.output == "logits" and channels == 1:
        maps = apply("Sigmoid", maps)
    elif network.output == "logits":
        maps = apply("Softmax", apply("Transpose", maps, perm=[0, 2, 3, 1]), axis=3)
        maps = apply("Transpose", maps, perm=[0, 3, 1, 2])
    else:
        maps = apply("Min", maps, 1.0)
    mixture, offsets = network.mixture(channels, classes)
    maps = apply("MatMul", apply("Transpose", maps, perm=[0, 2, 3, 1]), mixture.T)
    maps = apply("Transpose", apply("Add", maps, offsets), perm=[0, 3, 1, 2])
    if (placement := network.placement(map_px)).shape != (network.output_px,) * 2:
        maps = apply("MatMul", apply("MatMul", placement, maps), placement.T)
    maps = apply("Min", apply("Add", apply("Mul", maps, 255.0), 0.5), 255.0)
    apply("Cast", maps, to_name=OUTPUT, to=TensorProto.UINT8)
    return finished(TensorProto.UINT8, classes or 2)
