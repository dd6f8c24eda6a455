"""Fitting a `BagNetwork`. The schedule is fixed, so held-out slides decide nothing."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from slidemeter.learning.features import read_features
from slidemeter.training.slides.network import BagNetwork, Pooling

EPOCHS = 20
LEAST_STEPS = 200
BAGS_A_STEP = 16
# A step sees so many of a larger bag's tiles, drawn anew each time.
MOST_TILES = 2048
RATE = 5e-4
BIAS_RATE = 0.05
# The weight decay is this over the number of slides, so that a larger cohort is held back less.
PRIOR_STRENGTH = 8.0
MEMORY_BYTES = 2**31


class Bags:
    """Slides' features. Those that do not fit in `MEMORY_BYTES` are read each time."""

    def __init__(self, files: Sequence[Path], device: str = "cpu") -> None:
        self._files, self.device = files, device
        self._kept: dict[int, Tensor] = {}
        self._room_bytes = MEMORY_BYTES
        moments = [
            torch.stack([bag.mean(0), bag.square().mean(0)])
            for bag in (self[index].double() for index in range(len(files)))
        ]
        self._moments = torch.stack(moments)

    def __getitem__(self, index: int) -> Tensor:
        if (bag := self._kept.get(index)) is None:
            bag = torch.from_numpy(read_features(self._files[index]))
            if bag.nbytes <= self._room_bytes:
                self._kept[index], self._room_bytes = bag, self._room_bytes - bag.nbytes
        return bag

    def mean_and_sd(self, slides: NDArray[np.intp]) -> tuple[Tensor, Tensor]:
        """Of each feature, where each of these slides weighs the same."""
        mean, squares = self._moments[slides.tolist()].mean(0)
        sd = (squares - mean**2).clamp(0).sqrt()
        # A feature that hardly varies here must not outweigh the rest on a slide where it does.
        return mean.float(), sd.clamp(float(sd.mean()) / 10 or 1).float()

    def padded(self, bags: list[Tensor]) -> tuple[Tensor, Tensor]:
        features, counts = pad_sequence(bags, True), torch.tensor([*map(len, bags)])
        is_tile = torch.arange(features.shape[1]) < counts[:, None]
        return features.to(self.device), is_tile.to(self.device)


def fitted(
    pooling: Pooling,
    bags: Bags,
    is_positive: NDArray[np.bool_],
    slides: NDArray[np.intp],
    seed: int,
) -> BagNetwork:
    """A network that has learnt from those `slides` alone."""
    torch.manual_seed(seed)
    torch.set_num_threads(1)  # the order of sums, and so the weights, would follow their number
    random, labels = np.random.default_rng(seed), torch.tensor(is_positive).float().to(bags.device)
    network = BagNetwork(pooling, *bags.mean_and_sd(slides)).to(bags.device)
    bias = network.evidence.bias
    others = [each for each in network.parameters() if each is not bias]
    groups: list[dict[str, Any]] = [
        {"params": others, "weight_decay": PRIOR_STRENGTH / len(slides)},
        {"params": [bias], "lr": BIAS_RATE},
    ]
    optimiser = torch.optim.Adam(groups, RATE)
    steps = max(LEAST_STEPS, math.ceil(EPOCHS * len(slides) / BAGS_A_STEP))
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    for _ in range(steps):
        chosen = random.permutation(slides)[:BAGS_A_STEP].tolist()
        log_odds = network(*bags.padded([_sample(bags[index]) for index in chosen]))
        optimiser.zero_grad()
        torch.nn.functional.binary_cross_entropy_with_logits(log_odds, labels[chosen]).backward()
        optimiser.step()
        schedule.step()
    return network.eval()


@torch.no_grad()
def probabilities(network: BagNetwork, bags: Bags, slides: NDArray[np.intp]) -> NDArray[np.float64]:
    """From all of each slide's tiles."""
    log_odds = [network(*bags.padded([bags[index]])) for index in slides.tolist()]
    return torch.cat(log_odds).double().sigmoid().cpu().numpy()


def _sample(bag: Tensor) -> Tensor:
    return bag if len(bag) <= MOST_TILES else bag[torch.randperm(len(bag))[:MOST_TILES]]
