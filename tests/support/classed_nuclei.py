"""A nucleus model that classes by colour, and slides of discs whose classes are known."""

import numpy as np
import onnx
import pandas as pd
from onnx import TensorProto, helper, numpy_helper
from skimage.draw import disk

from slidemeter.inference.manifest_file import load_model, manifest_text
from support.inputs import write_features, write_tiff

# To the model, a mast cell is a lymphocyte. Only the embedding tells them apart.
COLOURS = {
    "tumour": (130, 60, 150),
    "lymphocyte": (50, 30, 120),
    "stromal": (110, 60, 90),
    "mast": (60, 65, 150),
}
RADII_PX = {"tumour": (12, 17), "lymphocyte": (8, 9.5), "stromal": (10, 12), "mast": (11, 15)}
SPACING_PX = 48


def write_model(folder, seed=0, tile_px=1024):
    """A nucleus is where green is low. The embedding is a mixture, by `seed`, of its colour."""
    seen = np.array([COLOURS[name] for name in ("tumour", "lymphocyte", "stromal")])
    mixture = np.random.default_rng(seed).uniform(-0.4, 0.4, (12, 3))
    constants = {
        "finding_w": np.array([[0, -10, 0]] * 2)[..., None, None],
        "finding_b": [1150, 1150],
        "cell_w": np.vstack([(seen - seen.mean(axis=0)) / 10, [[0, 0, 0]], mixture]).T,
        "cell_b": [*(100 - ((seen**2).sum(axis=1) - (seen.mean(axis=0) ** 2).sum()) / 20), 5]
        + [128] * 12,
        "low": 0,
        "high": 255,
    }
    nodes = [
        ("Cast", ["image"], "floats", {"to": TensorProto.FLOAT}),
        ("Transpose", ["floats"], "rgb", {"perm": [0, 3, 1, 2]}),
        ("Conv", ["rgb", "finding_w", "finding_b"], "finding", {}),
        # The darkest pixel of each cell, so that the stroma around a nucleus does not count.
        ("Neg", ["rgb"], "negative", {}),
        ("MaxPool", ["negative"], "pooled", {"kernel_shape": [4, 4], "strides": [4, 4]}),
        ("Neg", ["pooled"], "darkest", {}),
        ("Transpose", ["darkest"], "cells", {"perm": [0, 2, 3, 1]}),
        ("MatMul", ["cells", "cell_w"], "weighted", {}),
        ("Add", ["weighted", "cell_b"], "values", {}),
        ("ReduceMax", ["rgb"], "plane", {"axes": [1]}),
        ("Shape", ["plane"], "plane_shape", {}),
        ("Reshape", ["values", "plane_shape"], "packed", {}),
        ("Concat", ["finding", "packed"], "levels", {"axis": 1}),
        ("Clip", ["levels", "low", "high"], "clipped", {}),
        ("Cast", ["clipped"], "maps", {"to": TensorProto.UINT8}),
    ]
    graph = helper.make_graph(
        [helper.make_node(kind, inputs, [name], **more) for kind, inputs, name, more in nodes],
        "by_colour",
        [helper.make_tensor_value_info("image", TensorProto.UINT8, ["n", "y", "x", 3])],
        [helper.make_tensor_value_info("maps", TensorProto.UINT8, ["n", 3, "y", "x"])],
        [numpy_helper.from_array(np.array(v, "f4"), name) for name, v in constants.items()],
    )
    (folder / "1").mkdir(parents=True)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=7)
    onnx.save(model, folder / "1/model.onnx")
    manifest = {"task": "instances", "stain": "H&E", "limits": "It goes by colour."}
    manifest |= {"mpp": 0.25, "finest_mpp": 0.1, "coarsest_mpp": 0.6, "growth_um": 0}
    manifest |= {"tile_px": tile_px, "halo_px": 8, "stride_px": 8, "thresholds": [0.5, 0.5]}
    manifest |= {"classes": ["foreground", "core"], "embedding_size": 12, "cell_px": 4}
    manifest |= {"cell_classes": ["tumour", "lymphocyte", "stromal", "other"]}
    (folder / "model.toml").write_text(manifest_text(**manifest), "utf-8")
    return load_model(folder).folder


def write_slide(path, seed=0, radii_px=RADII_PX, **counts):
    """At 0.25 µm/px. Gives a table of each nucleus's x, y, kind and area, in raster order."""
    random = np.random.default_rng(seed)
    kinds = random.permutation([kind for kind, count in counts.items() for _ in range(count)])
    across = int(np.ceil(len(kinds) ** 0.5))
    rgb, nuclei = np.full((SPACING_PX * (across + 1),) * 2 + (3,), (226, 160, 200)), []
    for index, kind in enumerate(kinds):
        y, x = SPACING_PX * (np.array(divmod(index, across)) + 1)
        inside = disk((y, x), random.uniform(*radii_px[kind]))
        rgb[inside] = COLOURS[kind] + random.integers(-4, 5, 3)
        nuclei.append((x + 0.5, y + 0.5, str(kind), len(inside[0]) / 16))
    write_tiff(path, (rgb + random.integers(-6, 7, (*rgb.shape[:2], 1))).astype(np.uint8))
    return pd.DataFrame(nuclei, columns=["x", "y", "kind", "area_um2"])


def write_points(path, nuclei, names):
    """As QuPath exports them. `names` has the class that each kind of nucleus is given."""
    features = [
        {
            "type": "Feature",
            "geometry": {"type": "Point", "coordinates": [each.x + 3, each.y - 2]},
            "properties": {"classification": {"name": names[each.kind]}},
        }
        for each in nuclei.itertuples()
    ]
    return write_features(path, *features)
