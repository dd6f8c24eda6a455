"""The macrophage network: a small U-Net that computes at half its input's resolution and below."""

import torch
from torch import Tensor, nn

from recipes.layers import convolution, doubled
from slidemeter.pipeline.detectors.points import HIGHEST_GRADE

# Input sides are multiples of the first, and it sees the second beyond that.
STRIDE_PX = 8
REACH_PX = 37
# The grey that the network sees beyond an image's edge.
GLASS_LEVEL = 243.0


class MacrophageNet(nn.Module):
    """Two maps at a quarter of the size: the logit of a cell's centre, and that cell's grade."""

    def __init__(self, fine: int = 16, middle: int = 48, coarse: int = 64) -> None:
        super().__init__()
        self.encode_fine = nn.Sequential(
            convolution(3, fine, size=4, stride=2), convolution(fine, fine)
        )
        self.encode_middle = nn.Sequential(
            convolution(fine, middle, stride=2), convolution(middle, middle)
        )
        self.encode_coarse = convolution(middle, coarse, stride=2)
        self.context = nn.Sequential(convolution(coarse, coarse), convolution(coarse, coarse))
        self.lift_coarse = nn.Conv2d(coarse, middle, 1)
        self.decode_middle = convolution(middle, middle)
        self.cell_head = nn.Conv2d(middle, 2, 1)
        with torch.no_grad():
            self.get_parameter("cell_head.bias").copy_(torch.tensor([-3.0, 0.0]))

    def forward(self, rgb: Tensor) -> Tensor:
        middle = self.encode_middle(self.encode_fine((rgb - GLASS_LEVEL) * (1 / 64)))
        coarse = self.encode_coarse(middle)
        coarse = coarse + self.context(coarse)
        maps: Tensor = self.cell_head(
            self.decode_middle(middle + doubled(self.lift_coarse(coarse)))
        )
        return maps


def shares(maps: Tensor) -> Tensor:
    return torch.cat([maps[:, :1].sigmoid(), (maps[:, 1:] / HIGHEST_GRADE).clamp(0, 1)], 1)
