"""A small encoder in another maker's form, a slide model that goes by colour, and their slides."""

import numpy as np
import tomli_w
from onnx import TensorProto, helper, numpy_helper

from slidemeter.inference.model_folder import write_model

TILE_PX = 64
SIZE = 12
MEAN, SD = (0.7, 0.5, 0.7), (0.2, 0.25, 0.15)
FILTERS = np.random.default_rng(0).normal(0, 0.1, (SIZE, 3, 8, 8)).astype("f4")


def graph_of(nodes, given, answer, **constants):
    graph = helper.make_graph(
        nodes,
        "small",
        [helper.make_tensor_value_info(*given)],
        [helper.make_tensor_value_info(*answer)],
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=7)
    return model.SerializeToString()


def write_encoder(folder, gives="features", network=(), filters=FILTERS, **changes):
    """One layer of random filters over patches of 8 px."""
    node = helper.make_node
    nodes = [node("Conv", ["x", "w"], ["sums"], strides=[8, 8]), node("Relu", ["sums"], ["map"])]
    nodes += {
        "feature_map": [node("Identity", ["map"], ["y"])],
        "features": [node("ReduceMean", ["map"], ["y"], axes=[2, 3], keepdims=0)],
        "tokens": [
            node("Reshape", ["map", "flat"], ["rows"]),
            node("Transpose", ["rows"], ["y"], perm=[0, 2, 1]),
        ],
    }[gives]
    given, answer = ("x", TensorProto.FLOAT, ["n", 3, 64, 64]), ("y", TensorProto.FLOAT, None)
    folder.mkdir(parents=True)
    graph = graph_of(nodes, given, answer, w=filters, flat=np.array([0, SIZE, -1]))
    (folder / "encoder.onnx").write_bytes(graph)
    described = {"file": "encoder.onnx", "input_px": TILE_PX, "mean": MEAN, "sd": SD}
    manifest = {"format": 1, "task": "features", "mpp": 0.5, "embedding_size": SIZE}
    manifest |= changes | {"network": described | {"output": gives} | dict(network)}
    (folder / "model.toml").write_text(tomli_w.dumps(manifest))
    return folder


def encoded(rgb, gives="features"):
    """What that encoder gives, in NumPy."""
    patches = ((rgb / 255 - MEAN) / SD).reshape(8, 8, 8, 8, 3)
    tokens = np.einsum("aybxc,fcyx->abf", patches, FILTERS).clip(0).reshape(-1, SIZE)
    return tokens[0] if gives == "tokens" else tokens.mean(axis=0)


def logits_by_colour(rgb):
    """The attention's logit and the evidence that `write_predictor`'s network gives a tile."""
    green = rgb[..., 1].mean()
    return (160 - green) / 8, (150 - green) / 20


def write_predictor(folder, **changes):
    node = helper.make_node
    nodes = [
        node("Cast", ["image"], ["rgb"], to=TensorProto.FLOAT),
        node("Transpose", ["rgb"], ["planes"], perm=[0, 3, 1, 2]),
        node("GlobalAveragePool", ["planes"], ["means"]),
        node("Conv", ["means", "w", "b"], ["maps"]),
    ]
    weights = np.array([[0, -1 / 8, 0], [0, -1 / 20, 0]], "f4")[..., None, None]
    given = "image", TensorProto.UINT8, ["n", "h", "w", 3]
    answer = "maps", TensorProto.FLOAT, ["n", 2, "rows", "columns"]
    graph = graph_of(nodes, given, answer, w=weights, b=np.array([20, 7.5], "f4"))
    fields = {"task": "slides", "stain": "H&E", "limits": "It goes by colour.", "tile_px": TILE_PX}
    fields |= {"mpp": 0.5, "finest_mpp": 0.1, "coarsest_mpp": 0.6, "tissue_share": 0.5}
    return write_model(folder, graph, **fields | {"classes": ["not <dark>", "<dark>"]} | changes)


def tissue(drawn, rows, columns, dark=(), index=0):
    """Tiles of drawn tissue, taken as 0.5 µm/px. Those at `dark` have less green."""
    top, left = 40 * (index % 20), 300 * (index // 20)
    rgb = drawn.rgb[top:, left:][: rows * TILE_PX, : columns * TILE_PX].copy()
    for row, column in dark:
        tile = tile_of(rgb, row, column)
        tile[..., 1] = tile[..., 1] * 0.6
    return rgb


def tile_of(rgb, row, column):
    return rgb[row * TILE_PX :, column * TILE_PX :][:TILE_PX, :TILE_PX]
