"""Random values on the training device. Each is (crops, 1, 1, 1) unless it says otherwise."""

from collections.abc import Sequence
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
# Emulated, it is slower than fp32.
HAS_BFLOAT16 = DEVICE.type == "cuda" or torch.cpu._is_avx512_bf16_supported()


def uniform(count: int, low: float, high: float, channels: int = 1) -> Tensor:
    return torch.rand((count, channels, 1, 1), device=DEVICE) * (high - low) + low


def happens(count: int, share: float) -> Tensor:
    return uniform(count, 0, 1) < share


def noise_field(count: int, side: int, grain_px: float) -> Tensor:
    """(crops, 1, side, side) of smooth noise, with an SD near 1."""
    cells = round(side / grain_px)
    noise = torch.randn((count, 1, cells, cells), device=DEVICE)
    field: Tensor = functional.interpolate(noise, side, mode="bicubic")
    return field * 1.2


@cache
def constant(values: Sequence[float] | Sequence[Sequence[float]]) -> Tensor:
    """A tuple on the device. It is copied once, since a CUDA graph cannot copy from the host."""
    return torch.tensor(values, dtype=torch.float32, device=DEVICE)


def colour(*rgb: float) -> Tensor:
    return constant(rgb).view(1, 3, 1, 1)
