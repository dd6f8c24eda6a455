"""Layers that the small networks share."""

from torch import Tensor, nn
from torch.nn import functional


def convolution(
    inputs: int, outputs: int, size: int = 3, stride: int = 1, spread: int = 1
) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, size, stride, padding=spread, dilation=spread, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


def doubled(features: Tensor) -> Tensor:
    larger: Tensor = functional.interpolate(features, scale_factor=2.0)
    return larger
