"""Train the artefact network, on flaws that are drawn over real clean tissue."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from recipes.artefacts.flaws import CLASSES, SIDE_PX, UNSURE, flawed_crop
from recipes.datasets import Sample, read_samples
from recipes.hemosiderin.training import permitted
from recipes.layers import convolution
from recipes.loop import Draw, Run, on_device, reduced_precision, train
from recipes.optimisers import muon_and_adamw
from slidemeter.slides import Pixels, drawn
from slidemeter.training.fit import Crop

STEPS = 16000
BATCH = 32
MPP = 1.0
# Input sides are multiples of the first, and it sees the second beyond that.
STRIDE_PX = 16
REACH_PX = 96
SECTION_SHARES = {
    "brca_m2c": 0.24,
    "consep": 0.1,
    "nuinsseg": 0.12,
    "tnbc": 0.07,
    "bcss": 0.06,
    "bcss_more": 0.03,
    "wsss4luad": 0.04,
}
# Dense, dark tissue is what a fold is mistaken for: the darkest crops of each set, and hotspots.
DARKEST_SHARE = 0.13
HOTSPOT_SHARE = 0.07
DARKEST_CROPS = 40
DARKEST_SIDE_PX = 72


class CleanSet(NamedTuple):
    images: list[Pixels]
    is_section: bool
    share: float


class ArtefactNet(nn.Module):
    """A logit per class for each 16 px. It works on densities, to which flaws add."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 32, 4, 4, bias=False), nn.BatchNorm2d(32), nn.ReLU())
        self.reduce = nn.Sequential(convolution(32, 48, stride=2), convolution(48, 64, stride=2))
        self.context = nn.ModuleList(convolution(64, 64, spread=each) for each in (1, 2, 2))
        self.head = nn.Conv2d(64, len(CLASSES), 1)

    def forward(self, rgb: Tensor) -> Tensor:
        features = self.reduce(self.stem(torch.log((rgb + 16) * (1 / 190))))
        for block in self.context:
            features = features + block(features)
        logits: Tensor = self.head(features)
        return logits


def train_all(run: Run) -> None:
    torch.manual_seed(0)
    network = on_device(ArtefactNet())

    def loss(rgb: Tensor, targets: Tensor) -> Tensor:
        with reduced_precision():
            logits = network(rgb)
        return functional.cross_entropy(logits.float(), targets[:, 0].long(), ignore_index=UNSURE)

    checkpoint = run.checkpoint("artefacts", None)
    train(network, loss, muon_and_adamw(network, 4e-3), run.steps(STEPS), checkpoint, drawing(run))


def drawing(run: Run) -> Draw:
    """What draws a batch of crops, with the class of each of their cells."""
    sets = _clean_sets(run)
    shares = np.array([each.share for each in sets])
    centres = slice(STRIDE_PX // 2, None, STRIDE_PX)

    def draw(random: np.random.Generator) -> list[Crop]:
        chosen = (sets[i] for i in random.choice(len(sets), BATCH, p=shares / shares.sum()))
        crops = (flawed_crop(each.images, each.is_section, random) for each in chosen)
        return [(rgb, classes[centres, centres, None]) for rgb, classes in crops]

    return draw


def _clean_sets(run: Run) -> list[CleanSet]:
    def images_of(samples: Sequence[Sample]) -> list[Pixels]:
        return [_at_scale(each.rgb, each.mpp) for each in samples if each.mpp < 1.4]

    sections = {source: images_of(read_samples(run.data, [source])) for source in SECTION_SHARES}
    hotspots = images_of(read_samples(run.data, ["tumour_crops"]))
    fields = permitted(run.data / "hemosiderin")[0]
    iron = [_at_scale(each.read_rgb(), each.mpp) for each in fields if each.mpp < 1.4]
    return [
        *(CleanSet(images, True, SECTION_SHARES[source]) for source, images in sections.items()),
        CleanSet(
            [crop for each in sections.values() for crop in _darkest(each)], True, DARKEST_SHARE
        ),
        CleanSet(
            _mosaics([each for each in hotspots if each.max(2).min() > 10]), True, HOTSPOT_SHARE
        ),
        CleanSet(iron, False, 0.1),
        CleanSet([_at_scale(drawn.draw_tissue(1600, 1600).rgb, drawn.MPP)], True, 0.025),
        CleanSet([drawn.draw_cytospin(600, 600)[0]], False, 0.015),
    ]


def _darkest(images: Sequence[Pixels]) -> list[Pixels]:
    """The crops that pass least red light, which haematoxylin absorbs and eosin does not."""
    side = DARKEST_SIDE_PX
    crops = [
        rgb[top : top + side, left : left + side]
        for rgb in images
        for top in range(0, rgb.shape[0] - side + 1, side)
        for left in range(0, rgb.shape[1] - side + 1, side)
    ]
    return sorted(crops, key=lambda crop: crop[..., 0].mean())[:DARKEST_CROPS]


def _mosaics(crops: Sequence[Pixels]) -> list[Pixels]:
    """Small crops laid side by side with those that are about as dark and as red."""
    across = SIDE_PX // len(crops[0])
    ordered = sorted(crops, key=lambda crop: (crop[..., 1].mean() // 15, crop[..., 0].mean()))
    whole = np.array(ordered[: len(crops) // across**2 * across**2])
    squares = whole.reshape(-1, across, across, *whole.shape[1:]).swapaxes(2, 3)
    return list(squares.reshape(len(squares), across * whole.shape[1], -1, 3))


def _at_scale(rgb: Pixels, mpp: float) -> Pixels:
    method = cv2.INTER_AREA if mpp < MPP else cv2.INTER_CUBIC
    return np.asarray(cv2.resize(rgb, None, fx=mpp / MPP, fy=mpp / MPP, interpolation=method))
