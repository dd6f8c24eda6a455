"""The nucleus network: a small U-Net that computes at half its input's resolution and below."""

import torch
from torch import Tensor, nn
from torch.nn import functional

# Input sides must be multiples of this, in pixels.
STRIDE = 8
# How far the network sees beyond an aligned square of `STRIDE` pixels.
REACH_PX = 37
MAPS = ("foreground", "core")


def _convolution(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, size, stride, padding=1, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


class NucleusNet(nn.Module):
    """Maps NCHW RGB in [0, 255] to a logit per pixel for each of `MAPS`.

    Widths are multiples of 16, the channel block of ONNX Runtime's AVX-512 convolutions.
    """

    def __init__(self, fine: int = 16, middle: int = 64, coarse: int = 96) -> None:
        super().__init__()
        self.encode_fine = nn.Sequential(
            _convolution(3, fine, size=4, stride=2), _convolution(fine, fine)
        )
        self.encode_middle = nn.Sequential(
            _convolution(fine, middle, stride=2), _convolution(middle, middle)
        )
        self.encode_coarse = _convolution(middle, coarse, stride=2)
        self.context = nn.Sequential(_convolution(coarse, coarse), _convolution(coarse, coarse))
        self.lift_coarse = nn.Conv2d(coarse, middle, 1)
        self.decode_middle = _convolution(middle, middle)
        self.lift_middle = nn.Conv2d(middle, fine, 1)
        self.decode_fine = _convolution(fine, fine)
        self.head = nn.Conv2d(fine, 4 * len(MAPS), 3, padding=1)

    def forward(self, rgb: Tensor) -> Tensor:
        # Zero is a mid-tissue grey, which is what the padding at an image's edge then shows.
        fine = self.encode_fine((rgb - 170.0) * (1 / 64))
        middle = self.encode_middle(fine)
        coarse = self.encode_coarse(middle)
        coarse = coarse + self.context(coarse)
        middle = self.decode_middle(middle + _doubled(self.lift_coarse(coarse)))
        fine = self.decode_fine(fine + _doubled(self.lift_middle(middle)))
        return functional.pixel_shuffle(self.head(fine), 2)


def _doubled(features: Tensor) -> Tensor:
    doubled: Tensor = functional.interpolate(features, scale_factor=2.0)
    return doubled


class ServedNet(nn.Module):
    """The served form: uint8 NHWC tiles in, uint8 NCHW probabilities (255 is 1) out."""

    def __init__(self, network: NucleusNet) -> None:
        super().__init__()
        self.network = network

    def forward(self, image: Tensor) -> Tensor:
        logits: Tensor = self.network(image.float().permute(0, 3, 1, 2))
        return (logits.sigmoid() * 255 + 0.5).to(torch.uint8)
