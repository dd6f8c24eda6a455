"""The training loop. Each step's batch follows from its number, so a run resumes where it was."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from tqdm import tqdm

from slidemeter.files import writing_to

# Pixels and targets, each (rows, columns, channels).
Crop = tuple[NDArray[Any], NDArray[Any]]


@dataclass(frozen=True)
class Schedule:
    """A round ends with a checkpoint."""

    steps: int
    learning_rate: float = 4e-3
    weight_decay: float = 0.05
    round_steps: int = 500

    def rate_at(self, step: int) -> float:
        warm_up = min(1.0, (step + 1) / (0.02 * self.steps))
        return self.learning_rate * warm_up * (1 + math.cos(math.pi * step / self.steps)) / 2


@dataclass(frozen=True)
class Supervision:
    """Training stops after `patience` rounds in which the held-out loss has not fallen."""

    before_round: Callable[[int], None]
    held_out_loss: Callable[[], float]
    patience: int


def fit(
    network: nn.Module,
    draw: Callable[[np.random.Generator], Sequence[Crop]],
    loss_of: Callable[[Tensor, Tensor], Tensor],
    schedule: Schedule,
    checkpoint: Path,
    supervision: Supervision | None = None,
    device: str | None = None,
) -> int:
    """Train in place, going on from `checkpoint` if it exists. Returns the step that is kept.

    That is the last, or with `supervision` the best. The network ends up on the CPU.
    """
    device = device or ("cuda" if torch.cuda.is_available() else "cpu")
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimiser = _optimiser(network, schedule)
    state: dict[str, Any] = {"steps": 0, "stale": 0, "best_loss": math.inf}
    if checkpoint.exists():
        state |= torch.load(checkpoint, device, weights_only=True)
        network.load_state_dict(state["network"])
        optimiser.load_state_dict(state["optimisers"][0])

    def losses(steps: range) -> Iterator[float]:
        # Emulated, bfloat16 is slower than fp32.
        in_bfloat16 = device == "cpu" and torch.cpu._is_avx512_bf16_supported()
        for step in steps:
            rgb, targets = as_tensors(draw(np.random.default_rng(step)), device)
            with torch.autocast("cpu", torch.bfloat16, enabled=in_bfloat16):
                logits = network(rgb)
            loss = loss_of(logits.float().contiguous(), targets.contiguous())
            network.zero_grad()
            torch.autograd.backward(loss)
            for group in optimiser.param_groups:
                group["lr"] = schedule.rate_at(step)
            optimiser.step()
            progress.update()
            yield loss.item()

    patience = supervision.patience if supervision else 1
    with tqdm(initial=state["steps"], total=schedule.steps, mininterval=5, unit="step") as progress:
        while (start := state["steps"]) < schedule.steps and state["stale"] < patience:
            if supervision:
                supervision.before_round(start)
            state["steps"] = min(start + schedule.round_steps, schedule.steps)
            shown = {"loss": fmean(losses(range(start, state["steps"])))}
            state["network"] = network.state_dict()
            if supervision:
                shown["held_out"] = loss = supervision.held_out_loss()
                state["stale"] += 1
                if loss < state["best_loss"]:
                    best = copy.deepcopy(state["network"]), state["steps"]
                    state |= {"stale": 0, "best_loss": loss, "best": best}
            progress.set_postfix(shown)
            save_checkpoint(state | {"optimisers": [optimiser.state_dict()]}, checkpoint)
    weights, step = state.get("best", (state["network"], state["steps"]))
    network.load_state_dict(weights)
    network.cpu().eval()
    return int(step)


def as_tensors(crops: Sequence[Crop], device: Any) -> list[Tensor]:
    parts = (torch.from_numpy(np.stack(part)) for part in zip(*crops, strict=True))
    return [part.to(device).permute(0, 3, 1, 2).float() for part in parts]


def save_checkpoint(state: object, checkpoint: Path) -> None:
    """Write it whole or not at all."""
    with writing_to(checkpoint):
        checkpoint.parent.mkdir(parents=True, exist_ok=True)
        with (partial := checkpoint.with_suffix(".partial")).open("wb") as file:
            torch.save(state, file)
        partial.replace(checkpoint)


def _optimiser(network: nn.Module, schedule: Schedule) -> torch.optim.Optimizer:
    """Biases and norms do not decay."""
    weights = [values for values in network.parameters() if values.ndim != 1]
    biases = [values for values in network.parameters() if values.ndim == 1]
    groups: list[dict[str, Any]] = [{"params": weights}, {"params": biases, "weight_decay": 0.0}]
    return torch.optim.AdamW(groups, weight_decay=schedule.weight_decay, fused=True)
