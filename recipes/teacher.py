"""The teachers' network: DINOv2, with a token for each 8 pixels, and a convolutional decoder."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.optim import Optimizer

from recipes.dinov2 import WIDTH, Encoder, fine_tuning, normalised
from recipes.layers import convolution

TOKEN_PX = 8
# The decoder's widths at an eighth, a quarter and a half of the input's size.
WIDTHS = 192, 96, 48
_TAPPED_LAYERS = 3, 7, 11


class Teacher(nn.Module):
    """Maps NCHW RGB from 0 to 255 to a logit per output, for each cell of `map_px` pixels."""

    def __init__(self, side_px: int, outputs: int, map_px: int, finest_px: int | None = None):
        super().__init__()
        self._head_level = (8, 4, 2).index(map_px)
        widths = WIDTHS[: (8, 4, 2).index(finest_px or map_px) + 1]
        self.encoder = Encoder(side_px // TOKEN_PX, _TAPPED_LAYERS)
        self.join = nn.Sequential(
            nn.Conv2d(len(_TAPPED_LAYERS) * WIDTH, widths[0], 1), convolution(widths[0], widths[0])
        )
        self.lifts = nn.ModuleList(
            nn.Conv2d(coarse, 4 * fine, 1) for coarse, fine in pairwise(widths)
        )
        self.decoders = nn.ModuleList(_two_layers(width, width) for width in widths[1:])
        if len(widths) > 1:
            self.half_size = _two_layers(3, WIDTHS[2], size=4, stride=2)
            self.quarter_size = _two_layers(WIDTHS[2], WIDTHS[1], stride=2)
        self.head = nn.Conv2d(widths[self._head_level], outputs, 1)

    def forward(self, rgb: Tensor) -> Tensor:
        return self.logits(self.features(rgb)[1])

    def logits(self, levels: Sequence[Tensor]) -> Tensor:
        logits: Tensor = self.head(levels[self._head_level])
        return logits.float()

    def features(self, rgb: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The encoder's tokens as a map, and the decoder's levels, coarsest first."""
        rgb = normalised(rgb)
        tokens = self.encoder(rgb)
        levels = [self.join(tokens)]
        if self.lifts:
            fine = self.half_size(rgb.contiguous(memory_format=torch.channels_last))
            skips = self.quarter_size(fine), fine
            for lift, decoder, skip in zip(self.lifts, self.decoders, skips, strict=False):
                levels.append(decoder(skip + functional.pixel_shuffle(lift(levels[-1]), 2)))
        return tokens, levels

    def optimisers(self) -> list[Optimizer]:
        return fine_tuning(self, self.encoder)


def _two_layers(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(convolution(inputs, outputs, size, stride), convolution(outputs, outputs))
