"""Tumour, stroma, necrosis and other tissue in human breast carcinoma."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from slidemeter.evaluation.labelled import LabelledImage, read_labelled_folder
from slidemeter.evaluation.stroma import CLASS_OF_CODE, CLASSES, OTHER, UNLABELLED, dice_by_class
from slidemeter.slides import Pixels
from slidemeter.training.augment import degrade, posed, restain
from slidemeter.training.examples import split_by_group
from slidemeter.training.export import halo_px, write_model
from slidemeter.training.fit import Schedule, fit
from slidemeter.training.points import MAP_PX
from slidemeter.training.tissue_network import REACH_PX, STRIDE, TissueNet

STEPS, BATCH, SIDE_PX, MPP = 2500, 8, 128, 2.0
HELD_OUT_SHARE = 0.25
LIMITS = (
    "The tissue model knows only human breast carcinoma, from 14 regions, and does not reliably "
    "exclude DCIS or normal lobules."
)


def build(data: Path, folder: Path, steps: int, checkpoints: Path) -> Iterator[str]:
    training, held_out = split_by_group(read_labelled_folder(data / "stils/bcss"), HELD_OUT_SHARE)
    write_model(
        trained(training, steps, checkpoints / "breast_tissue.pt"),
        folder,
        task="regions",
        stain="H&E",
        limits=LIMITS,
        mpp=MPP,
        coarsest_mpp=1.35,
        halo_px=halo_px(REACH_PX, STRIDE),
        stride_px=STRIDE,
        classes=CLASSES,
        thresholds=[],
        map_px=MAP_PX,
    )
    yield f"Dice on {[image.group for image in held_out]}: {dice_by_class(held_out, folder)}"


def trained(images: Sequence[LabelledImage], steps: int, checkpoint: Path) -> TissueNet:
    torch.manual_seed(0)
    network = TissueNet(len(CLASSES))
    network.load_encoder()
    # Blurred as averaging down to `MPP` would, since a warp only interpolates.
    pixels = [cv2.GaussianBlur(i.read_rgb(), (0, 0), 0.3 * MPP / i.mpp) for i in images]
    classes = [CLASS_OF_CODE[image.read_labels()] for image in images]
    chances = np.sqrt([each.size for each in classes])

    def crop(random: np.random.Generator) -> tuple[Pixels, Pixels]:
        index, size = random.choice(len(images), p=chances / chances.sum()), (SIDE_PX, SIDE_PX)
        centre = random.uniform(0.05, 0.95, 2) * classes[index].shape[::-1]
        pose = posed(images[index].mpp, centre, SIDE_PX, MPP, random)
        rgb = np.asarray(
            cv2.warpAffine(pixels[index], pose, size, borderMode=cv2.BORDER_REFLECT), np.uint8
        )
        labels = np.asarray(
            cv2.warpAffine(
                classes[index], pose, size, flags=cv2.INTER_NEAREST, borderMode=cv2.BORDER_REFLECT
            )
        )
        if random.random() < 0.15:  # the labelled regions hold next to no glass
            place, radius = random.integers(SIDE_PX, size=2).tolist(), int(random.integers(10, 70))
            cv2.circle(rgb, place, radius, (243, 243, 243), -1)
            cv2.circle(labels, place, radius, OTHER, -1)
        return degrade(restain(rgb, random), random), labels[2::MAP_PX, 2::MAP_PX, None].astype(
            np.uint8
        )

    def loss(logits: Tensor, targets: Tensor) -> Tensor:
        return functional.cross_entropy(logits, targets[:, 0].long(), ignore_index=UNLABELLED)

    fit(
        network,
        lambda random: [crop(random) for _ in range(BATCH)],
        loss,
        Schedule(steps, 2e-3),
        checkpoint,
    )
    return network
