"""The training loop. Each step's batch follows from its number, so a run resumes where it was."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from tqdm import tqdm

from slidemeter.training.augment import random_crop
from slidemeter.training.examples import Example
from slidemeter.training.network import NucleusNet

WORKING_MPP = 0.5
CONTACT_WEIGHT = 2.0
CHECKPOINT_EVERY = 500


@dataclass(frozen=True)
class Schedule:
    steps: int
    batch: int = 12
    crop_px: int = 112
    learning_rate: float = 4e-3
    weight_decay: float = 0.05

    def rate_at(self, step: int) -> float:
        warm_up = min(1.0, (step + 1) / (0.02 * self.steps))
        return self.learning_rate * warm_up * (1 + math.cos(math.pi * step / self.steps)) / 2


def fit(sets: Sequence[Sequence[Example]], schedule: Schedule, checkpoint: Path) -> NucleusNet:
    """Train from scratch, or from `checkpoint` if it exists."""
    torch.manual_seed(0)
    network = NucleusNet().to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    groups: list[dict[str, Any]] = [
        {"params": [p for p in network.parameters() if p.ndim > 1]},
        {"params": [p for p in network.parameters() if p.ndim == 1], "weight_decay": 0.0},
    ]
    optimiser = torch.optim.AdamW(groups, weight_decay=schedule.weight_decay, fused=True)
    done = 0
    if checkpoint.exists():
        state = torch.load(checkpoint, weights_only=True)
        network.load_state_dict(state["network"])
        optimiser.load_state_dict(state["optimiser"])
        done = state["steps"]

    progress = tqdm(range(done, schedule.steps), initial=done, total=schedule.steps, mininterval=5)
    losses = []
    has_bfloat16 = torch.cpu._is_avx512_bf16_supported()  # emulated, it is slower than fp32
    for step in progress:
        for group in optimiser.param_groups:
            group["lr"] = schedule.rate_at(step)
        rgb, targets = _batch(sets, schedule, np.random.default_rng(step))
        with torch.autocast("cpu", torch.bfloat16, enabled=has_bfloat16):
            logits = network(rgb)
        loss = _loss(logits.float(), targets)
        optimiser.zero_grad()
        torch.autograd.backward(loss)
        optimiser.step()
        losses.append(loss.item())
        if (step + 1) % CHECKPOINT_EVERY == 0 or step + 1 == schedule.steps:
            progress.set_postfix(loss=np.mean(losses[-CHECKPOINT_EVERY:]))
            partial = checkpoint.with_suffix(".partial")
            state = {"network": network.state_dict(), "optimiser": optimiser.state_dict()}
            torch.save({**state, "steps": step + 1}, partial)
            partial.replace(checkpoint)
    trained: NucleusNet = network.eval()
    return trained


def _batch(
    sets: Sequence[Sequence[Example]], schedule: Schedule, random: np.random.Generator
) -> tuple[Tensor, Tensor]:
    # Sets count by the square root of their pixels, so that a small one is not drowned.
    weights = np.sqrt([sum(example.rgb.size for example in examples) for examples in sets])
    chosen = random.choice(len(sets), schedule.batch, p=weights / weights.sum())
    side_px = schedule.crop_px
    crops = [
        random_crop(examples[int(random.integers(len(examples)))], side_px, WORKING_MPP, random)
        for examples in (sets[i] for i in chosen)
    ]
    rgb, targets = (
        torch.from_numpy(np.stack(part)).permute(0, 3, 1, 2).float()
        for part in zip(*crops, strict=True)
    )
    return rgb, targets.contiguous() / 255


def _loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Cross-entropy, heavier where nuclei meet, plus soft Dice."""
    logits = logits.contiguous()
    maps, contact = targets[:, :2], targets[:, 2:]
    entropy = functional.binary_cross_entropy_with_logits(
        logits, maps, weight=1 + CONTACT_WEIGHT * contact
    )
    predicted, pixels = logits.sigmoid(), (0, 2, 3)
    dice = (2 * (predicted * maps).sum(pixels) + 1) / ((predicted + maps).sum(pixels) + 1)
    return entropy + 0.5 * (1 - dice.mean())
