"""Optimisers whose learning rates are tensors, so that a CUDA graph can hold their steps."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import AdamW, Optimizer

from recipes.chance import DEVICE, HAS_BFLOAT16

WEIGHT_DECAY = 0.05
_QUINTIC = 3.4445, -4.7750, 2.0315
_MOMENTUM = 0.9


def adamw(rates: Iterable[tuple[Tensor, float]]) -> Optimizer:
    """From parameters, each with its peak learning rate. Biases and norms do not decay."""
    groups: dict[tuple[float, bool], list[Tensor]] = {}
    for parameter, rate in rates:
        groups.setdefault((rate, parameter.ndim > 1), []).append(parameter)
    listed = [
        {"params": members, "weight_decay": WEIGHT_DECAY if decays else 0.0, **_rate(rate)}
        for (rate, decays), members in groups.items()
    ]
    return AdamW(listed, betas=(0.9, 0.98), fused=True, capturable=DEVICE.type == "cuda")


def muon_and_adamw(network: nn.Module, rate: float) -> list[Optimizer]:
    """Muon takes the hidden convolutions, and AdamW the rest."""
    hidden, rest = [], []
    for name, values in network.named_parameters():
        if values.ndim == 4 and values.shape[1] > 3 and "head" not in name:
            hidden.append(values)
        else:
            rest.append((values, rate))
    return [Muon(hidden, _rate(rate)), adamw(rest)]


class Muon(Optimizer):
    """Jordan et al., 2024, for convolutions: momentum with its singular values evened out."""

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        for weight in (each for each in group["params"] if each.grad is not None):
            if "momentum" not in (state := self.state[weight]):
                state["momentum"] = torch.zeros_like(weight)
            state["momentum"].lerp_(weight.grad, 1 - _MOMENTUM)
            step = _orthogonalised(weight.grad.lerp(state["momentum"], _MOMENTUM).flatten(1))
            # This makes a step as large as AdamW's.
            step = step.view(weight.shape) * (0.2 * max(step.shape) ** 0.5)
            weight.sub_(step.add(weight, alpha=WEIGHT_DECAY) * group["lr"])


def _orthogonalised(matrix: Tensor) -> Tensor:
    a, b, c = _QUINTIC
    matrix = matrix / (matrix.norm() + 1e-12)
    matrix = matrix.bfloat16() if HAS_BFLOAT16 else matrix
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=b, alpha=c), matrix, beta=a)
    return matrix.float()


def _rate(peak: float) -> dict[str, Any]:
    return {"lr": torch.tensor(peak, device=DEVICE), "peak": peak}
