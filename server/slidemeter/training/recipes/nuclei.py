"""Outlines of nuclei in H&E."""

from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

import slidemeter_kernels as kernels
from slidemeter.assays.morphometry import SMALLEST_NUCLEUS_UM2
from slidemeter.evaluation.labelled import LabelledImage, read_labelled_folder
from slidemeter.evaluation.matching import Tally, match, pooled
from slidemeter.inference.manifest import SHAPE_MPP
from slidemeter.slides import Pixels
from slidemeter.training.augment import random_crop
from slidemeter.training.examples import Example, load_examples, split_by_group
from slidemeter.training.export import halo_px, write_model
from slidemeter.training.fit import Schedule, fit
from slidemeter.training.network import REACH_PX, STRIDE, NucleusNet, ServedNet

STEPS, BATCH, SIDE_PX, WORKING_MPP = 20_000, 12, 112, 0.5
# The sets whose licences allow shipped weights to learn from them.
PERMITTED_SETS = ("consep", "nuinsseg", "tnbc")
CONTACT_WEIGHT, GROWTH_UM = 2.0, 3.0
# The foreground stays at even odds, because any other threshold biases every area.
FOREGROUND_THRESHOLD, CORE_THRESHOLDS = 0.5, (0.4, 0.5, 0.6, 0.7, 0.8, 0.85, 0.9)
LIMITS = (
    "The model outlines every nucleus, not only neoplastic ones, and has seen no mast cell tumour."
)
_ZOOM = round(WORKING_MPP / SHAPE_MPP)


def build(
    data: Path, folder: Path, steps: int, checkpoints: Path, sets: Sequence[str] = PERMITTED_SETS
) -> Iterator[str]:
    splits = [split_by_group(read_labelled_folder(data / "nuclei" / name)) for name in sets]
    network = trained([load_examples(each) for each, _ in splits], steps, checkpoints / "nuclei.pt")
    threshold, tallies = choose_core_threshold(network, [held_out for _, held_out in splits])
    write_model(
        network,
        folder,
        task="instances",
        stain="H&E",
        limits=LIMITS,
        mpp=WORKING_MPP,
        coarsest_mpp=0.6,
        halo_px=halo_px(REACH_PX + GROWTH_UM / WORKING_MPP + 2, STRIDE),
        stride_px=STRIDE,
        classes=["foreground", "core"],
        thresholds=[FOREGROUND_THRESHOLD, threshold],
        growth_um=GROWTH_UM,
    )
    for name, tally in zip(sets, tallies, strict=True):
        yield f"{name}, held out: {tally}, F1 {tally.f1:.3f}"


def trained(sets: Sequence[Sequence[Example]], steps: int, checkpoint: Path) -> NucleusNet:
    torch.manual_seed(0)
    network = NucleusNet()
    # Sets count by the square root of their pixels, so that a small one is not drowned.
    weights = np.sqrt([sum(example.rgb.size for example in examples) for examples in sets])

    def draw(random: np.random.Generator) -> list[tuple[Pixels, Pixels]]:
        chosen = (sets[i] for i in random.choice(len(sets), BATCH, p=weights / weights.sum()))
        return [
            random_crop(each[int(random.integers(len(each)))], SIDE_PX, WORKING_MPP, random)
            for each in chosen
        ]

    fit(network, draw, _loss, Schedule(steps), checkpoint)
    return network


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


def _loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Cross-entropy, heavier where nuclei meet, plus soft Dice."""
    targets = targets / 255
    maps, contact = targets[:, :2], targets[:, 2:]
    entropy = functional.binary_cross_entropy_with_logits(
        logits, maps, weight=1 + CONTACT_WEIGHT * contact
    )
    predicted, pixels = logits.sigmoid(), (0, 2, 3)
    dice = (2 * (predicted * maps).sum(pixels) + 1) / ((predicted + maps).sum(pixels) + 1)
    return entropy + 0.5 * (1 - dice.mean())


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
