"""`slidemeter embed` against its network, and its memory. It fetches the default encoder."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from platformdirs import user_cache_path

from harness import WORK, report, timed, timed_command
from slidemeter.cli.embed import DEFAULT_ENCODER
from slidemeter.inference.manifest_file import fields_of, load_model
from slidemeter.inference.model_folder import write_model
from slidemeter.inference.runner import open_runner
from slidemeter.learning.features import read_features
from slidemeter.pipeline.settings import Settings
from slides import FIELD_MM2, SLIDE_MM2, WHOLE_MM2, slide_of
from tissue import patch

TIMED_TILES = 200


def embedding():
    _embedded(FIELD_MM2, "--fetch", "--random", 1)
    encoder = load_model(user_cache_path("slidemeter") / "encoders" / DEFAULT_ENCODER)
    runner, tile = open_runner(encoder, None), patch("colon")[: encoder.tile_px, : encoder.tile_px]
    with ThreadPoolExecutor(Settings().thread_count) as pool:
        network = timed(lambda: list(pool.map(runner.run, [tile] * TIMED_TILES)))
    cost, peak, count = _embedded(SLIDE_MM2)
    wall, cpu = (
        own / count / (floor / TIMED_TILES) for own, floor in zip(cost, network, strict=True)
    )
    what = f"Embedding {SLIDE_MM2:g} mm² from a cold command line"
    report(what, f"{cost.wall_s:.0f} s for {count:,} tiles; {peak:.0f} MB")
    report("The same against its network alone", f"{wall:.2f}×; {cpu:.2f}× in CPU time", "≤ 1.2×")

    light = write_model(WORK / "light-encoder", _colour_graph(encoder), **fields_of(encoder))
    for area_mm2 in (SLIDE_MM2, WHOLE_MM2):
        cost, peak, count = _embedded(area_mm2, "--encoder", light)
        each = f"{1000 * cost.cpu_s / count:.1f} CPU ms a tile"
        report(f"Embedding {area_mm2:g} mm² with next to no network", f"{each}; {peak:.0f} MB")


def _embedded(area_mm2, *options):
    shutil.rmtree(out := WORK / "features", ignore_errors=True)
    cost, peak = timed_command("embed", slide_of(area_mm2), "--out", out, *options)
    return cost, peak, len(read_features(next(out.glob("*.h5"))))


def _colour_graph(encoder):
    """It gives as many features as the encoder, from a tile's mean colour."""
    size, node, described = encoder.embedding_size, helper.make_node, helper.make_tensor_value_info
    nodes = [
        node("Cast", ["image"], ["rgb"], to=TensorProto.FLOAT),
        node("Transpose", ["rgb"], ["planes"], perm=[0, 3, 1, 2]),
        node("GlobalAveragePool", ["planes"], ["means"]),
        node("Conv", ["means", "weights"], ["maps"]),
    ]
    graph = helper.make_graph(
        nodes,
        "colour",
        [described("image", TensorProto.UINT8, ["n", "h", "w", 3])],
        [described("maps", TensorProto.FLOAT, ["n", size, 1, 1])],
        [numpy_helper.from_array(np.ones((size, 3, 1, 1), np.float32), "weights")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=7)
    return model.SerializeToString()
