"""How labs differ: in stain, focus, resolution and compression. Crops are NCHW RGB from 0 to 1."""

import math
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional

from recipes.chance import DEVICE, colour, constant, happens, uniform
from slidemeter.preparation.stain import H_AND_E_DENSITIES

_STAINS = tuple(map(tuple, H_AND_E_DENSITIES.tolist()))
_TO_YCC = ((0.299, 0.587, 0.114), (-0.1687, -0.3313, 0.5), (0.5, -0.4187, -0.0813))
_BLUR_TAPS = 13
_FLARE = 4 / 255


def density_of(rgb: Tensor) -> Tensor:
    return -((rgb.clamp(0, 1) + _FLARE) / (1 + _FLARE)).log()


def light_through(density: Tensor) -> Tensor:
    return ((-density).exp() * (1 + _FLARE) - _FLARE).clamp(0, 1)


def restained(density: Tensor) -> Tensor:
    """Another batch of dyes: each one's hue and strength, and the scanner's tone curve."""
    count = len(density)
    strengths = (uniform(count, -0.45, 0.45, 3) + uniform(count, -0.3, 0.35)).exp()[..., 0]
    stains = constant(_STAINS) + 0.07 * torch.randn((count, 3, 3), device=DEVICE)
    curved = density.clamp(min=1e-4) ** uniform(count, -0.25, 0.25).exp()
    changed = _mixed(curved, _inverse(_STAINS) @ (strengths * stains))
    saturation = uniform(count, -0.4, 0.3).exp()
    changed = changed.mean(1, keepdim=True).lerp(changed, saturation)
    lamp = uniform(count, -0.04, 0.12) + uniform(count, -0.04, 0.04, 3)
    return torch.where(happens(count, 0.9), changed + lamp, density)


def thickened(rgb: Tensor, share: float) -> Tensor:
    """Some of the crops as thick sections, in which stain fills every gap."""
    count = len(rgb)
    haematoxylin, eosin = (colour(*each) * uniform(count, 0, 0.45) for each in _STAINS[:2])
    return rgb * (-(haematoxylin + eosin) * happens(count, share)).exp()


def degraded(rgb: Tensor, most_blur_px: float) -> Tensor:
    """Another scanner: softer or sharpened, noisier, and compressed."""
    count, is_soft = len(rgb), happens(len(rgb), 0.3)
    sigmas = torch.where(is_soft, uniform(count, 0.3, most_blur_px), 1.0)
    sharpening = uniform(count, 0, 1.3) * happens(count, 0.55)
    rgb = rgb.lerp(blurred(rgb, sigmas), torch.where(is_soft, 1.0, -sharpening))
    rgb = rgb + torch.randn_like(rgb) * uniform(count, 0.003, 0.025) * happens(count, 0.25)
    return torch.where(happens(count, 0.4), compressed(rgb.clamp(0, 1)), rgb).clamp(0, 1)


def coarsened(rgb: Tensor, factors: tuple[float, ...], share: float) -> Tensor:
    """Some of the crops, as if they had been stored as coarser JPEGs and enlarged again."""
    side, each = rgb.shape[-1], max(round(share * len(rgb) / len(factors)), 1)
    parts = []
    for index, factor in enumerate(factors):
        own, small_side = rgb[index * each : (index + 1) * each], 8 * round(side / factor / 8)
        small = functional.interpolate(own, small_side, mode="bilinear", antialias=True)
        small = small.lerp(blurred(small, uniform(each, 0.7, 1)), -uniform(each, 0, 1))
        larger = functional.interpolate(compressed(small.clamp(0, 1)), side, mode="bicubic")
        parts.append(larger.clamp(0, 1))
    return torch.cat([*parts, rgb[len(factors) * each :]])


def blurred(images: Tensor, sigmas_px: Tensor) -> Tensor:
    count, channels, rows, columns = images.shape
    steps = torch.arange(_BLUR_TAPS, device=DEVICE) - _BLUR_TAPS // 2
    taps = (-0.5 * (steps / sigmas_px) ** 2).softmax(-1).repeat_interleave(channels, 0)
    planes = images.reshape(1, -1, rows, columns)
    planes = functional.pad(planes, [_BLUR_TAPS // 2] * 4, "reflect")
    for weights in (taps, taps.transpose(2, 3)):
        planes = functional.conv2d(planes, weights.contiguous(), groups=count * channels)
    return planes.view(images.shape)


def compressed(rgb: Tensor) -> Tensor:
    """JPEG's losses at qualities from about 50 to 95: soft colour, and rounded cosines."""
    count, _, rows, columns = rgb.shape
    luma, chroma = _mixed(rgb, constant(_TO_YCC).T).split([1, 2], 1)
    soft = functional.interpolate(
        functional.avg_pool2d(chroma, 2), (rows, columns), mode="bilinear"
    )
    ycc = torch.cat([luma, torch.where(happens(count, 0.6), soft, chroma)], 1)
    blocks = ycc.reshape(count, 3, rows // 8, 8, columns // 8, 8).transpose(3, 4).flatten(4)
    cosines, frequencies = _cosines()
    steps = (10 + 7 * frequencies) / 255 * uniform(count, -2.3, 0).exp()[..., None]
    blocks = ((blocks @ cosines.T / steps).round() * steps) @ cosines
    ycc = blocks.unflatten(4, (8, 8)).transpose(3, 4).reshape(rgb.shape)
    return _mixed(ycc, _inverse(_TO_YCC).T)


def _mixed(images: Tensor, matrices: Tensor) -> Tensor:
    """Each pixel, as a row, times its crop's 3 x 3 matrix."""
    weights = matrices.expand(len(images), 3, 3)[..., None, None]
    return sum(
        (images[:, i : i + 1] * weights[:, i] for i in (1, 2)), images[:, :1] * weights[:, 0]
    )


@cache
def _inverse(matrix: tuple[tuple[float, ...], ...]) -> Tensor:
    return torch.tensor(matrix).inverse().to(DEVICE)


@cache
def _cosines() -> tuple[Tensor, Tensor]:
    """The 64 x 64 cosine transform of a block, and each coefficient's frequency."""
    steps = torch.arange(8.0)
    line = torch.cos((2 * steps + 1) * steps[:, None] * math.pi / 16) / 2
    line[0] /= math.sqrt(2)
    return torch.kron(line, line).to(DEVICE), (steps + steps[:, None]).flatten().to(DEVICE)
