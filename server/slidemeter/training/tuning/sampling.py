"""Where training crops are taken."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from slidemeter.errors import InputError
from slidemeter.training.fit import Crop, as_tensors
from slidemeter.training.tuning.targets import Example, Floats, Objective

BATCH = 8
# The shares of crops that go to a class drawn evenly, and to the network's worst false alarms.
BALANCED_SHARE = 0.4
HARD_SHARE = 0.2
TILES_SEARCHED = 192
TILES_KEPT = 24
TILES_CHECKED = 256
Place = tuple[Example, Floats]


class Sampler:
    def __init__(self, examples: Sequence[Example], side_um: float, method: str) -> None:
        self._side_um, self._is_random = side_um, method == "random"
        self._step_um = side_um / 2 if method == "overlap" else side_um
        self._tiles = tiles_of(examples, self._step_um)
        self._hard: list[Place] = []
        self._by_class: dict[int, list[Place]] = {}
        for example in examples:
            for kind, places in example.anchors.items():
                if len(places):
                    self._by_class.setdefault(kind, []).extend((example, each) for each in places)
        if not self._by_class:
            raise InputError(
                "the training images' labels hold nothing to find; check their classes"
            )

    def draw(self, random: np.random.Generator) -> list[Crop]:
        places = (self.place(random) for _ in range(BATCH))
        return [example.crop(place, random) for example, place in places]

    def place(self, random: np.random.Generator) -> Place:
        """On a grid, the place that is wanted moves to the nearest tile."""
        chance, pool, spread = random.random(), self._tiles, 0.5 * self._is_random
        if chance < BALANCED_SHARE:
            kinds = sorted(self._by_class)
            pool, spread = self._by_class[kinds[random.integers(len(kinds))]], 0.3
        elif chance < BALANCED_SHARE + HARD_SHARE and self._hard:
            pool, spread = self._hard, 0.1 * self._is_random
        example, place = pool[int(random.integers(len(pool)))]
        place = np.clip(
            place + random.uniform(-spread, spread, 2) * self._side_um, 0, example.size_um
        )
        if not self._is_random:
            axes = _axes(example, self._step_um)
            place = np.array(
                [axis[abs(axis - at).argmin()] for axis, at in zip(axes, place, strict=True)]
            )
        return example, place

    def mine(self, network: nn.Module, objective: Objective, seed: int) -> None:
        """Look through some tiles for those in which the network finds most that is not there."""
        tiles = some_of(self._tiles, TILES_SEARCHED, seed)
        alarms = torch.cat(
            [objective.false_alarms(*pair) for pair in answers(network, tiles)]
        ).cpu()
        worst = alarms.argsort(descending=True, stable=True)[: min(TILES_KEPT, len(tiles) // 4 + 1)]
        self._hard = [tiles[i] for i in worst if alarms[i] > 0]


def tiles_of(examples: Sequence[Example], step_um: float) -> list[Place]:
    """The centres of a grid that covers each image, where its labels apply."""
    tiles = []
    for example in examples:
        across, down = _axes(example, step_um)
        places = (np.array([x, y]) for y in down for x in across)
        tiles += [(example, place) for place in places if example.is_known(place)]
    if not tiles:
        raise InputError("no part of the images is labelled")
    return tiles


def some_of(tiles: list[Place], count: int, seed: int) -> list[Place]:
    return [tiles[i] for i in np.random.default_rng(seed).permutation(len(tiles))[:count]]


def answers(network: nn.Module, tiles: list[Place]) -> Iterator[tuple[Tensor, Tensor]]:
    """Logits and targets of unvaried crops, batch by batch."""
    device = next(network.parameters()).device
    for start in range(0, len(tiles), BATCH):
        crops = [example.crop(place, None) for example, place in tiles[start : start + BATCH]]
        rgb, targets = as_tensors(crops, device)
        with torch.no_grad():
            logits = network(rgb)
        yield logits, targets


def _axes(example: Example, step_um: float) -> list[Floats]:
    counts = np.ceil(example.size_um / step_um - 1e-6).astype(int).clip(1)
    return [
        (np.arange(n) + 0.5) * size / n for n, size in zip(counts, example.size_um, strict=True)
    ]
