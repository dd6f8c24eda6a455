"""The tissue networks: a quick one, and a more accurate one for sTILs.

Each maps NCHW RGB from 0 to 255 to a logit per class, for cells of `MAP_PX` pixels.
"""

from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional
from torch.optim import Optimizer

from recipes import dinov2
from recipes.layers import convolution, doubled
from recipes.optimisers import muon_and_adamw
from recipes.tissue.labels import CLASSES

ENCODER = "timm/resnet18.a1_in1k"
MPP = 1.0
MAP_PX = 8
WIDTH = 128
SIDE_PX = 224
# Of `TissueNet`: input sides are multiples of the first, and it sees the second beyond that.
STRIDE_PX = 16
REACH_PX = 121


class TissueNet(nn.Module):
    """Three stages of an ImageNet ResNet-18, named as in its weights, and a light decoder."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False)
        self.bn1 = nn.BatchNorm2d(64)
        self.layer1 = nn.Sequential(_Residual(64, 64), _Residual(64, 64))
        self.layer2 = nn.Sequential(_Residual(64, 128), _Residual(128, 128))
        self.layer3 = nn.Sequential(_Residual(128, 256), _Residual(256, 256))
        self.lift = nn.Conv2d(256, WIDTH, 1)
        self.decoder = convolution(WIDTH, WIDTH)
        self.head = nn.Conv2d(WIDTH, len(CLASSES), 1)

    def load_encoder(self) -> None:
        self.load_state_dict(load_file(hf_hub_download(ENCODER, "model.safetensors")), strict=False)

    def optimisers(self, whole: nn.Module) -> list[Optimizer]:
        return muon_and_adamw(whole, 1.5e-3)

    def features(self, rgb: Tensor) -> Tensor:
        rgb = dinov2.normalised(rgb)
        stem = functional.max_pool2d(functional.relu(self.bn1(self.conv1(rgb))), 3, 2, 1)
        middle = self.layer2(self.layer1(stem))
        features: Tensor = self.decoder(middle + doubled(self.lift(self.layer3(middle))))
        return features

    def forward(self, rgb: Tensor) -> Tensor:
        logits: Tensor = self.head(self.features(rgb))
        return logits


class StromaNet(nn.Module):
    """A teacher cut down to eight layers and fewer tokens. It takes squares of `SIDE_PX` only."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = dinov2.Encoder(side=21, tapped=(2, 5, 7))
        self.join = nn.Conv2d(3 * dinov2.WIDTH, WIDTH, 1)
        self.decoder = nn.Sequential(convolution(WIDTH, WIDTH), convolution(WIDTH, WIDTH))
        self.head = nn.Conv2d(WIDTH, len(CLASSES), 1)

    def optimisers(self, whole: nn.Module) -> list[Optimizer]:
        return dinov2.fine_tuning(whole, self.encoder)

    def features(self, rgb: Tensor) -> Tensor:
        tokens = self.join(self.encoder(dinov2.normalised(rgb)))
        features: Tensor = self.decoder(
            functional.interpolate(tokens, SIDE_PX // MAP_PX, mode="bilinear")
        )
        return features

    def forward(self, rgb: Tensor) -> Tensor:
        logits: Tensor = self.head(self.features(rgb))
        return logits


class _Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        shortcut = nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)
        self.downsample = nn.Sequential(*shortcut) if stride > 1 else nn.Identity()

    def forward(self, features: Tensor) -> Tensor:
        changed = self.bn2(self.conv2(functional.relu(self.bn1(self.conv1(features)))))
        return functional.relu(changed + self.downsample(features))
