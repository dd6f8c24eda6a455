"""The nucleus network's last stage: outlines from people's labels, with its classes held still.

Where the teachers saw only dots, they draw nuclei too small, and their student copies that. Here
those images get the outlines of the first release's network, parted where one holds several dots.
"""

import subprocess
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from scipy import ndimage
from scipy.spatial import KDTree
from torch import Tensor
from torch.nn import functional

import slidemeter_kernels as kernels
from recipes.atlas import Atlas, Images
from recipes.cells import labels
from recipes.cells.crops import varied
from recipes.cells.lookalikes import Enlargement, enlarged_offsets
from recipes.cells.losses import entropy, outline_loss, weighted_mean
from recipes.cells.networks import CELL_PX, CLASSES, GROWTH_STEPS, MPP, SIDE_PX, NucleusNet
from recipes.cells.students import CLASS_WEIGHT, EMBEDDING_WEIGHT, ENLARGEMENT, THICK_SHARE
from recipes.cells.teachers import where_class_holds
from recipes.chance import DEVICE
from recipes.datasets import Sample, read_samples
from recipes.loop import Run, as_input, on_device, reduced_precision, restored, train
from recipes.optimisers import muon_and_adamw
from recipes.prediction import predicted
from recipes.variation import thickened
from slidemeter.inference.embedded import load_graph
from slidemeter.inference.foreign import INPUT
from slidemeter.inference.manifest import SHAPE_MPP

# Each round's checkpoint, steps and enlargement. The second has more giant nuclei.
ROUNDS = (
    ("nuclei-refined-first", 4200, ENLARGEMENT),
    ("nuclei-refined", 2600, Enlargement(0.28, (0.4, 0.95))),
)
BATCH = 12
CROP_PX = 144
RATE = 1.2e-3
SHARES = {
    "consep": 0.22,
    "nuinsseg": 0.2,
    "tnbc": 0.1,
    "brca_m2c": 0.38,
    "nucls": 0.03,
    "tumour_crops": 0.07,
}
OUTLINER = "31d4625:model_repository/nuclei/1/model.onnx"
OUTLINER_THRESHOLDS = 0.6, 0.8
SMALLEST_PX = 60


class Refinement:
    """The images, and their outlines as `labels.outline_maps`. Unlabelled crops get no weight."""

    def __init__(self, run: Run) -> None:
        samples = read_samples(run.data, list(SHARES))
        graph = subprocess.check_output(["git", "show", OUTLINER], cwd=Path(__file__).parent)
        outliner, self.images = load_graph(graph, OUTLINER), Images(samples, MPP)
        maps = []
        for sample in samples:
            if sample.source in labels.DOTTED_SETS:
                sample = _model_labelled(sample, outliner)
            is_labelled = sample.labels is not None
            maps.append(
                labels.outline_maps(sample) if is_labelled else np.zeros((1, 1, 7), np.uint8)
            )
        self.outlines = Atlas.of(maps, [SHAPE_MPP] * len(maps))

    def refined(self, run: Run) -> NucleusNet:
        network = restored(on_device(NucleusNet()), run.checkpoint("nuclei", None))
        images, odds = self.images, self.images.odds(SHARES, None)
        is_labelled = torch.tensor(
            [shape != (1, 1) for shape in self.outlines.shapes], device=DEVICE
        )

        def own_answer(rgb: Tensor) -> Sequence[Tensor]:
            outlines, cells = network(rgb)
            return [
                torch.cat([functional.avg_pool2d(outlines[:, :1], CELL_PX), cells], 1).sigmoid()
            ]

        (before,) = predicted(images, [1] * len(images.samples), own_answer, SIDE_PX)

        def loss(enlargement: Enlargement) -> Tensor:
            offsets, is_enlarged = enlarged_offsets(BATCH, CROP_PX, enlargement)
            view = images.random_view(odds, offsets, folded_share=0.05)
            targets, _, weights, _, around = self.outlines.smooth(view).split([2, 1, 2, 1, 1], 1)
            rgb, has_outlines = images.rgb.smooth(view), is_labelled[view.images].view(-1, 1, 1, 1)
            rgb, is_altered = varied(
                thickened(rgb, THICK_SHARE), targets, around, is_enlarged, has_outlines
            )
            with reduced_precision():
                outlines, cells = network(as_input(rgb))
            in_nuclei, classes, embedding = before.smooth(view.every(CELL_PX)).tensor_split(
                [1, 1 + len(CLASSES)], 1
            )
            in_nuclei = in_nuclei + functional.avg_pool2d(targets[:, :1], CELL_PX) / 2
            drift = (cells[:, len(CLASSES) :].float() - embedding.logit(0.01)) ** 2
            wrong = entropy(cells[:, : len(CLASSES)], classes)
            return (
                outline_loss(outlines, targets, 3 * weights)
                + CLASS_WEIGHT
                * weighted_mean(wrong, in_nuclei * where_class_holds(classes, is_altered))
                + EMBEDDING_WEIGHT * weighted_mean(drift, in_nuclei * ~is_altered)
            )

        for name, steps, enlargement in ROUNDS:
            optimisers, checkpoint = muon_and_adamw(network, RATE), run.checkpoint(name, None)
            train(network, partial(loss, enlargement), optimisers, run.steps(steps), checkpoint)
        return network


def _model_labelled(sample: Sample, outliner: Any) -> Sample:
    """The sample at the scale of shapes, labelled by the outliner's mean over two turns."""
    zoom = sample.mpp / MPP
    rgb = cv2.resize(sample.rgb, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_CUBIC)
    height, width = rgb.shape[:2]
    padded = np.pad(rgb, [(0, -height % 8), (0, -width % 8), (0, 0)], "reflect")
    turned = (outliner.run(None, {INPUT: np.rot90(padded, k)[None].copy()})[0][0] for k in (0, 1))
    maps = np.mean([np.rot90(each, -k, (1, 2)) for k, each in enumerate(turned)], 0).astype(
        np.uint8
    )
    shapes = kernels.separate_instances(
        maps[:, :height, :width], OUTLINER_THRESHOLDS, 2, GROWTH_STEPS
    )
    shapes, found = (
        shapes.where(shapes.areas() >= SMALLEST_PX),
        np.zeros((2 * height, 2 * width), np.int32),
    )
    kernels.paint(shapes, np.arange(1, len(shapes) + 1), found)

    dots = ((sample.dots[:, ::-1] + 0.5) * sample.mpp / SHAPE_MPP).astype(int)
    dots = dots.clip(0, np.subtract(found.shape, 1))
    owners = found[*dots.T]
    for label, pixels in ndimage.value_indices(found, ignore_value=0).items():
        if len(own := np.flatnonzero(owners == label)) > 1:
            found[pixels] = len(shapes) + 1 + own[KDTree(dots[own]).query(np.transpose(pixels))[1]]
    fine = cv2.resize(rgb, found.shape[::-1])
    return replace(sample, rgb=np.asarray(fine), mpp=SHAPE_MPP, labels=found)
