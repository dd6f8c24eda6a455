"""Networks as other people export them. For them, a nucleus is where green is below 100."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

MEAN, SD = [0.7, 0.5, 0.6], [0.2, 0.25, 0.15]


def write_classifier(folder, side=64):
    """A tile is `dark` where its mean green is below 150."""
    weights = np.array([[0, 0, 0], [0, -20 * SD[1], 0]]).T, [0, 20 * (150 / 255 - MEAN[1])]
    graph = helper.make_graph(
        [
            helper.make_node("ReduceMean", ["x"], ["mean"], axes=[2, 3], keepdims=0),
            helper.make_node("Gemm", ["mean", "w", "b"], ["y"]),
        ],
        "theirs",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["n", 3, side, side])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, ["n", 2])],
        [numpy_helper.from_array(np.array(v, "f4"), n) for n, v in zip("wb", weights, strict=True)],
    )
    (folder / "1").mkdir(parents=True)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=7)
    onnx.save(model, folder / "1/model.onnx")
    (folder / "model.toml").write_text(
        'format = 1\ntask = "regions"\nmpp = 1\nstain = "any"\nclasses = ["pale", "dark"]\n'
        f"[network]\ninput_px = {side}\noutput_px = 1\nmean = {MEAN}\nsd = {SD}\n"
        'output = "logits"\n'
    )
    return folder


def write_foreign(folder, table="", kind="logits", crop=0, step=1, opset=11, side=256):
    """`kind` is logits, probabilities, two classes or mask. `table` adds to `[network]`."""
    weights = np.zeros(
        (2 if kind in ("two classes", "mask") else 1, 3, 2 * crop + step, 2 * crop + step)
    )
    weights[-1, 1, crop : crop + step, crop : crop + step] = -20 * SD[1] / step**2
    bias = np.append(np.zeros(len(weights) - 1), 20 * (99.5 / 255 - MEAN[1]))
    nodes = [helper.make_node("Conv", ["image", "w", "b"], ["maps"], strides=[step, step])]
    if kind == "probabilities":
        nodes.append(helper.make_node("Sigmoid", ["maps"], ["out"]))
    if kind == "mask":
        nodes.append(helper.make_node("ArgMax", ["maps"], ["out"], axis=1, keepdims=0))
    output_type = TensorProto.INT64 if kind == "mask" else TensorProto.FLOAT
    graph = helper.make_graph(
        nodes,
        "theirs",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, [1, 3, side, side])],
        [helper.make_tensor_value_info(nodes[-1].output[0], output_type, None)],
        [numpy_helper.from_array(v.astype("f4"), n) for n, v in (("w", weights), ("b", bias))],
    )
    folder.mkdir(parents=True)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=7)
    onnx.save(model, folder / "theirs.onnx")
    output = "probabilities" if kind in ("probabilities", "mask") else "logits"
    (folder / "model.toml").write_text(
        f'format = 1\nmpp = 0.25\n[network]\nfile = "theirs.onnx"\ninput_px = {side}\n'
        f'mean = {MEAN}\nsd = {SD}\noutput = "{output}"\n{table}\n'
    )
    return folder
