"""Cells in H&E, and whether each is a lymphocyte."""

from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from slidemeter.evaluation.cells import lymphocyte_tally, lymphocytes_in, objects_of
from slidemeter.evaluation.marked import MarkedImage, read_classed_nuclei, read_dotted_patches
from slidemeter.evaluation.stroma import agreement, comparable, estimated_regions, fitted_cell_um2
from slidemeter.slides import Pixels
from slidemeter.training.augment import blurred_for, coarsened, degrade, posed, restain
from slidemeter.training.export import halo_px, write_model
from slidemeter.training.fit import Schedule, fit
from slidemeter.training.network import REACH_PX, STRIDE, CellNet
from slidemeter.training.points import MAP_PX, at_centres, heat_loss, moved, point_targets

STEPS, BATCH, SIDE_PX = 10_000, 8, 144
# A small tumour nucleus differs from a lymphocyte mostly by its neighbours, so this sees further.
SPREAD, COLON_SHARE = 2, 0.2
MPP, COARSEST_MPP, SIGMA_UM = 0.5, 1.35, 2.0
SUPPRESSION_UM, THRESHOLDS = 3.0, (0.2, 0.25, 0.3, 0.35, 0.4, 0.45, 0.5, 0.6, 0.7)
LIMITS = (
    "The cell model's data have no plasma cell class, and it takes some small tumour nuclei for "
    "lymphocytes. In a smoke test, 3 of 6 regions that experts put at 5% or less scored over 20%."
)


def build(data: Path, folder: Path, steps: int, checkpoints: Path) -> Iterator[str]:
    """Needs the nucleus network's checkpoint, and the shipped tissue model."""
    splits = read_dotted_patches(data / "stils/brca_m2c")
    colon, start = read_classed_nuclei(data / "nuclei/consep"), checkpoints / "nuclei.pt"
    network = trained(splits["train"], colon, steps, checkpoints / "lymphocytes.pt", start)
    # The eight validation patches alone are far richer in lymphocytes than the rest.
    tuning = splits["train"] + splits["val"]
    candidates = objects_of(tuning, "stils", _written(network, folder, (THRESHOLDS[0],) * 2, 1))

    def f1_at(thresholds: tuple[float, ...]) -> float:
        kept = (
            c[(c.confidence >= thresholds[0]) & (c.class_probability >= thresholds[1])]
            for c in candidates
        )
        return lymphocyte_tally(tuning, [each[["x", "y"]].to_numpy() for each in kept]).f1

    best = max(product(THRESHOLDS, repeat=2), key=f1_at)
    regions = estimated_regions(data / "stils/htt_feedback", _written(network, folder, best, 1))
    _written(network, folder, best, fitted_cell_um2(comparable(regions)))
    for split in ("val", "test"):
        tally = lymphocyte_tally(splits[split], lymphocytes_in(splits[split], folder))
        yield f"{split}: {tally}, F1 {tally.f1:.3f}"
    yield from map(str, [*regions, agreement(comparable(regions))])


def _written(network: CellNet, folder: Path, thresholds: Sequence[float], cell_um2: float) -> Path:
    return write_model(
        network,
        folder,
        {"lymphocyte_um2": cell_um2},
        task="points",
        stain="H&E",
        limits=LIMITS,
        mpp=MPP,
        coarsest_mpp=COARSEST_MPP,
        halo_px=halo_px(REACH_PX + 16 * (SPREAD - 1) + SUPPRESSION_UM / MPP, STRIDE),
        stride_px=STRIDE,
        classes=["cell", "lymphocyte"],
        thresholds=thresholds,
        map_px=MAP_PX,
        suppression_um=SUPPRESSION_UM,
    )


def trained(
    patches: Sequence[MarkedImage],
    colon: Sequence[MarkedImage],
    steps: int,
    checkpoint: Path,
    start: Path,
) -> CellNet:
    """`start` is the nucleus network's checkpoint, whose trunk is taken over."""
    torch.manual_seed(0)
    network = CellNet(64, 96, is_graded=False, spread=SPREAD)
    network.load_state_dict(torch.load(start, weights_only=True)["network"], strict=False)
    chances = np.repeat(
        [(1 - COLON_SHARE) / len(patches), COLON_SHARE / len(colon)], [len(patches), len(colon)]
    )
    images = [*patches, *colon]
    pixels = [blurred_for(image.read_rgb(), image.mpp, MPP) for image in images]

    def crop(random: np.random.Generator) -> tuple[Pixels, NDArray[np.float32]]:
        index = random.choice(len(images), p=chances)
        patch, rgb = images[index], pixels[index]
        margin = 0.7 * SIDE_PX * MPP / patch.mpp
        centre = random.uniform(margin, np.array(rgb.shape[1::-1]) - margin)
        pose = posed(patch.mpp, centre, SIDE_PX, MPP, random, (-0.08, 0.08))
        rgb = np.asarray(cv2.warpAffine(rgb, pose, (SIDE_PX,) * 2, borderMode=cv2.BORDER_REFLECT))
        rgb = restain(rgb, random)
        factor = random.uniform(1.5, 1.05 * COARSEST_MPP / MPP)
        rgb = coarsened(rgb, factor, random) if random.random() < 0.35 else degrade(rgb, random)
        return rgb, point_targets(
            moved(patch.points - 0.5, pose), patch.values, SIDE_PX, SIGMA_UM / MPP
        )

    def loss(maps: Tensor, targets: Tensor) -> Tensor:
        wrong = functional.binary_cross_entropy_with_logits(
            maps[:, 1], targets[:, 2], reduction="none"
        )
        return heat_loss(maps, targets) + at_centres(wrong, targets)

    fit(
        network,
        lambda random: [crop(random) for _ in range(BATCH)],
        loss,
        Schedule(steps, 2e-3),
        checkpoint,
    )
    return network
