"""The training loop. Each step's batch follows from its number, so a run resumes where it was."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from tqdm import tqdm

CHECKPOINT_EVERY = 500


@dataclass(frozen=True)
class Schedule:
    steps: int
    learning_rate: float = 4e-3
    weight_decay: float = 0.05

    def rate_at(self, step: int) -> float:
        warm_up = min(1.0, (step + 1) / (0.02 * self.steps))
        return self.learning_rate * warm_up * (1 + math.cos(math.pi * step / self.steps)) / 2


def fit(
    network: nn.Module,
    draw: Callable[[np.random.Generator], Sequence[tuple[NDArray[Any], NDArray[Any]]]],
    loss_of: Callable[[Tensor, Tensor], Tensor],
    schedule: Schedule,
    checkpoint: Path,
) -> None:
    """Train in place, going on from `checkpoint` if it exists.

    `draw` gives a batch of pixels and targets, each (rows, columns, channels).
    """
    checkpoint.parent.mkdir(parents=True, exist_ok=True)
    network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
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
        rgb, targets = (
            torch.from_numpy(np.stack(part)).permute(0, 3, 1, 2).float()
            for part in zip(*draw(np.random.default_rng(step)), strict=True)
        )
        with torch.autocast("cpu", torch.bfloat16, enabled=has_bfloat16):
            logits = network(rgb)
        loss = loss_of(logits.float().contiguous(), targets.contiguous())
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
    network.eval()
