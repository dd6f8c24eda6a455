"""The training loop of the recipes. On a GPU, each step is one CUDA graph."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import repeat
from pathlib import Path
from typing import Any, TypeVar

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.utils.data import DataLoader, Dataset

from recipes.chance import DEVICE, HAS_BFLOAT16
from slidemeter.training.fit import Crop, save_checkpoint

RESUMABLE_EVERY_S = 300
EAGER_STEPS = 3
REPORTS = 5
Draw = Callable[[np.random.Generator], Sequence[Crop]]
Network = TypeVar("Network", bound=nn.Module)

torch.backends.cudnn.benchmark = True


@dataclass(frozen=True)
class Run:
    """Where the data and checkpoints are. `effort` scales every stage's steps."""

    data: Path
    checkpoints: Path
    effort: float = 1.0

    def checkpoint(self, name: str, fold: int | None) -> Path:
        return self.checkpoints / f"{name}-{'all' if fold is None else fold}.pt"

    def steps(self, full: int) -> int:
        return math.ceil(full * self.effort)


def on_device(network: Network) -> Network:
    return network.to(DEVICE, memory_format=torch.channels_last)  # type: ignore[call-overload,no-any-return]


def restored(network: Network, checkpoint: Path) -> Network:
    network.load_state_dict(torch.load(checkpoint, DEVICE, weights_only=True))
    return network.eval()


def reduced_precision() -> torch.autocast:
    """bfloat16, where the hardware has it."""
    return torch.autocast(DEVICE.type, torch.bfloat16, enabled=HAS_BFLOAT16, cache_enabled=False)


def train(
    network: nn.Module,
    loss_of: Callable[..., Tensor],
    optimisers: Sequence[Optimizer],
    steps: int,
    checkpoint: Path,
    draw: Draw | None = None,
) -> None:
    """Train in place and write `checkpoint`, or load that if it exists. A stopped run resumes.

    `loss_of` draws its own batch on the device. Or `draw` makes crops on the CPU's cores, and
    `loss_of` is given their pixels and targets, NCHW.
    """
    if checkpoint.exists():
        restored(network, checkpoint)
        return
    unfinished, first = checkpoint.with_suffix(".unfinished"), 0
    parts: list[Any] = [network.train(), *optimisers]
    if unfinished.exists():
        first, states = torch.load(unfinished, DEVICE, weights_only=True)
        for part, state in zip(parts, states, strict=True):
            part.load_state_dict(state)
    torch.manual_seed(first)

    step, started = _Step(network, loss_of, optimisers), time.monotonic()
    saved, losses = started, []
    for number, batch in zip(range(first, steps), _batches(draw, first, steps), strict=False):
        share = min(1, (number + 1) / (0.04 * steps)) * min(1, (steps - number) / (0.7 * steps))
        for group in (group for each in optimisers for group in each.param_groups):
            group["lr"].fill_(group["peak"] * share)
        losses.append(step(batch).clone())
        if len(losses) >= steps / REPORTS or number + 1 == steps:
            loss, seconds = torch.stack(losses).mean().item(), time.monotonic() - started
            print(f"{checkpoint.stem}: {number + 1}/{steps}, loss {loss:.4f}, {seconds:.0f} s")
            losses.clear()
        if time.monotonic() > saved + RESUMABLE_EVERY_S:
            save_checkpoint((number + 1, [part.state_dict() for part in parts]), unfinished)
            saved = time.monotonic()
    network.zero_grad()
    save_checkpoint(network.eval().state_dict(), checkpoint)
    unfinished.unlink(missing_ok=True)


class _Step:
    """One update. A small network's step is mostly launches, which a graph replays at once."""

    def __init__(
        self, network: nn.Module, loss_of: Callable[..., Tensor], optimisers: Sequence[Optimizer]
    ) -> None:
        self._network, self._loss_of, self._optimisers = network, loss_of, optimisers
        self._taken = 0

    def __call__(self, batch: Sequence[Tensor]) -> Tensor:
        if DEVICE.type == "cpu":
            return self._update(batch)
        self._taken += 1
        if self._taken <= EAGER_STEPS:
            self._batch = [each.to(DEVICE) for each in batch]
            torch.cuda.synchronize()
            with torch.cuda.stream(torch.cuda.Stream()):  # type: ignore[no-untyped-call]
                loss = self._update(self._batch)
            torch.cuda.synchronize()
            return loss
        if self._taken == EAGER_STEPS + 1:
            self._graph = torch.cuda.CUDAGraph()
            self._network.zero_grad()
            with torch.cuda.graph(self._graph):
                self._loss = self._update(self._batch)
        for held, new in zip(self._batch, batch, strict=True):
            held.copy_(new)
        self._graph.replay()
        return self._loss

    def _update(self, batch: Sequence[Tensor]) -> Tensor:
        self._network.zero_grad()
        loss = self._loss_of(*(each.permute(0, 3, 1, 2).float() for each in batch))
        torch.autograd.backward(loss)
        nn.utils.clip_grad_norm_(self._network.parameters(), 1.0)
        for optimiser in self._optimisers:
            optimiser.step()
        return loss.detach()


class _Drawn(Dataset[list[NDArray[Any]]]):
    """Each step's batch follows from its number."""

    def __init__(self, draw: Draw) -> None:
        self._draw = draw

    def __getitem__(self, step: int) -> list[NDArray[Any]]:
        crops = self._draw(np.random.default_rng(step))
        return [np.stack(part) for part in zip(*crops, strict=True)]


def _batches(draw: Draw | None, first: int, steps: int) -> Iterator[Sequence[Tensor]]:
    if draw is None:
        return repeat(())
    cv2.setNumThreads(0)  # its threads do not survive a fork
    workers = torch.get_num_threads() // 2 if DEVICE.type == "cuda" else 0
    return iter(DataLoader(_Drawn(draw), None, sampler=range(first, steps), num_workers=workers))


def as_input(rgb: Tensor) -> Tensor:
    """Crops from 0 to 1, as the networks take them."""
    return (255 * rgb).contiguous(memory_format=torch.channels_last)
