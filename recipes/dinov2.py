"""DINOv2 (Oquab et al., 2023) as an encoder, with its published weights."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.optim import Optimizer

from recipes.chance import colour
from recipes.optimisers import adamw
from slidemeter.training import dinov2

WIDTH = 384
ENCODER_RATE = 1.2e-4
LAYER_DECAY = 0.85
DECODER_RATE = 1.5e-3
_PATCH_PX = 14
_HEADS = 6


def normalised(rgb: Tensor) -> Tensor:
    """As networks that learnt from ImageNet expect it."""
    return (rgb - colour(123.7, 116.3, 103.5)) / colour(58.4, 57.1, 57.4)


def fine_tuning(network: nn.Module, encoder: "Encoder") -> list[Optimizer]:
    """The encoder learns slowly, and its first layers slowest, to keep what it knows."""
    rates = dict.fromkeys(network.parameters(), DECODER_RATE)
    for depth, block in enumerate(reversed(encoder.blocks)):
        rates |= dict.fromkeys(block.parameters(), ENCODER_RATE * LAYER_DECAY**depth)
    return [adamw(rates.items())]


class Encoder(nn.Module):
    """Gives the `tapped` layers' tokens as one map. Any square is resized to `side` tokens across.

    The patch embedding is frozen, and layers past the last tapped one are left out.
    """

    patches: Tensor
    positions: Tensor
    summary: Tensor

    def __init__(self, side: int, tapped: Sequence[int]) -> None:
        super().__init__()
        self._side, self._tapped = side, tapped
        weights = dinov2.read_weights(dinov2.fetch_small())
        patches, positions, summary = dinov2.embeddings(weights, side)
        self.register_buffer("positions", positions)
        self.register_buffer("summary", summary)
        self.register_buffer("patches", patches.flatten(1))
        self.blocks = nn.ModuleList(dinov2.Block(weights, i, _HEADS) for i in range(tapped[-1] + 1))

    def forward(self, rgb: Tensor) -> Tensor:
        count, side = rgb.shape[0], self._side
        larger = functional.interpolate(rgb, side * _PATCH_PX, mode="bilinear")
        patches = larger.reshape(-1, 3, side, _PATCH_PX, side, _PATCH_PX).permute(0, 2, 4, 1, 3, 5)
        patches = patches.reshape(-1, side**2, 3 * _PATCH_PX**2)
        tokens = functional.linear(patches, self.patches) + self.positions
        tokens, tapped = torch.cat([self.summary.expand(count, -1, -1), tokens], 1), []
        for index, block in enumerate(self.blocks):
            tokens = block(tokens)
            if index in self._tapped:
                tapped.append(functional.layer_norm(tokens[:, 1:], [WIDTH]))
        return torch.cat(tapped, 2).reshape(count, side, side, -1).permute(0, 3, 1, 2)
