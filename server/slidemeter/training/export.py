"""From a trained network to a model folder."""

import io
import warnings
from collections.abc import Sequence
from itertools import product
from pathlib import Path

import cv2
import numpy as np
import onnx
import torch

import slidemeter_kernels as kernels
from slidemeter.assays.morphometry import SMALLEST_NUCLEUS_UM2
from slidemeter.evaluation.labelled import LabelledImage
from slidemeter.evaluation.matching import Tally, match, pooled
from slidemeter.inference.manifest import (
    FORMAT,
    INPUT,
    MANIFEST_FILE,
    NETWORK_FILE,
    OUTPUT,
    SHAPE_MPP,
    load_model,
)
from slidemeter.inference.triton.config import CONFIG_FILE, triton_config
from slidemeter.slides import Pixels
from slidemeter.training.fit import WORKING_MPP
from slidemeter.training.network import MAPS, REACH_PX, STRIDE, NucleusNet, ServedNet

LIMITS = (
    "The model outlines every nucleus, not only neoplastic ones, and has seen no mast cell tumour."
)
GROWTH_UM = 3.0
# The foreground stays at even odds, because any other threshold biases every area.
FOREGROUND_THRESHOLD, CORE_THRESHOLDS = 0.5, (0.4, 0.5, 0.6, 0.7, 0.8, 0.85, 0.9)
_ZOOM = round(WORKING_MPP / SHAPE_MPP)


def choose_core_threshold(
    network: NucleusNet, held_out: Sequence[Sequence[LabelledImage]]
) -> tuple[float, list[Tally]]:
    """The threshold with the best mean F1 over the sets, and each set's tally at it."""
    served = ServedNet(network).eval()
    tallies: dict[tuple[float, int], list[Tally]] = {
        key: [] for key in product(CORE_THRESHOLDS, range(len(held_out)))
    }
    for index, images in enumerate(held_out):
        for image in images:
            labels = image.read_labels()
            with torch.no_grad():
                maps = served(torch.from_numpy(_at_working_scale(image))[None])[0].numpy()
            for threshold in CORE_THRESHOLDS:
                found = _label_image(maps, threshold, (labels.shape[1], labels.shape[0]))
                tallies[threshold, index].append(match(found, labels))
    by_set = {t: [pooled(tallies[t, i]) for i in range(len(held_out))] for t in CORE_THRESHOLDS}
    best = max(by_set, key=lambda threshold: sum(tally.f1 for tally in by_set[threshold]))
    return best, by_set[best]


def write_model(network: NucleusNet, core_threshold: float, folder: Path) -> None:
    (folder / NETWORK_FILE).parent.mkdir(parents=True, exist_ok=True)
    (folder / NETWORK_FILE).write_bytes(_as_onnx(network))
    (folder / MANIFEST_FILE).write_text(
        f"""\
format = {FORMAT}
task = "instances"
stain = "H&E"
limits = "{LIMITS}"
mpp = {WORKING_MPP}
finest_mpp = 0.05
coarsest_mpp = 0.6
tile_px = 1024
halo_px = {STRIDE * -(-(REACH_PX + round(GROWTH_UM / WORKING_MPP) + 2) // STRIDE)}
stride_px = {STRIDE}
classes = ["{MAPS[0]}", "{MAPS[1]}"]
thresholds = [{FOREGROUND_THRESHOLD}, {core_threshold}]
growth_um = {GROWTH_UM}
"""
    )
    (folder / CONFIG_FILE).write_text(triton_config(load_model(folder)))


def _as_onnx(network: NucleusNet) -> bytes:
    exported = io.BytesIO()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        torch.onnx.export(
            ServedNet(network).eval(),
            (torch.zeros((1, 64, 64, 3), dtype=torch.uint8),),
            exported,  # type: ignore[arg-type]
            input_names=[INPUT],
            output_names=[OUTPUT],
            dynamic_axes={INPUT: {0: "n", 1: "h", 2: "w"}, OUTPUT: {0: "n", 2: "h", 3: "w"}},
            opset_version=17,
            dynamo=False,
        )
    model = onnx.load_from_string(exported.getvalue())
    model.graph.output[0].type.tensor_type.shape.dim[1].dim_value = len(MAPS)
    return bytes(model.SerializeToString())


def _at_working_scale(image: LabelledImage) -> Pixels:
    rgb = image.read_rgb()
    height, width = (STRIDE * round(n * image.mpp / WORKING_MPP / STRIDE) for n in rgb.shape[:2])
    return np.asarray(cv2.resize(rgb, (width, height), interpolation=cv2.INTER_AREA))


def _label_image(maps: Pixels, core_threshold: float, size: tuple[int, int]) -> np.ndarray:
    thresholds = FOREGROUND_THRESHOLD, core_threshold
    shapes = kernels.separate_instances(maps, thresholds, _ZOOM, round(GROWTH_UM / SHAPE_MPP))
    shapes = shapes.where(shapes.areas() * SHAPE_MPP**2 >= SMALLEST_NUCLEUS_UM2)
    labels = np.zeros((maps.shape[1] * _ZOOM, maps.shape[2] * _ZOOM), np.int32)
    kernels.paint(shapes, np.arange(1, len(shapes) + 1), labels)
    return np.asarray(cv2.resize(labels, size, interpolation=cv2.INTER_NEAREST_EXACT))
