"""DINOv2 (Oquab et al., 2023) as an encoder, with its published weights."""

from collections.abc import Sequence

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional
from torch.optim import Optimizer

from recipes.chance import colour
from recipes.optimisers import adamw

ENCODER = "facebook/dinov2-small"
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
        stored = load_file(hf_hub_download(ENCODER, "model.safetensors"))
        weights = {name.removeprefix("embeddings."): each.float() for name, each in stored.items()}
        first, grid = weights["position_embeddings"].split([1, 37 * 37], 1)
        grid = functional.interpolate(grid.mT.unflatten(2, (37, 37)), side, mode="bicubic")
        bias = weights["patch_embeddings.projection.bias"]
        self.register_buffer("positions", grid.flatten(2).mT + bias)
        self.register_buffer("summary", weights["cls_token"] + first)
        self.register_buffer("patches", weights["patch_embeddings.projection.weight"].flatten(1))
        self.blocks = nn.ModuleList(
            _Block(weights, f"encoder.layer.{i}.") for i in range(tapped[-1] + 1)
        )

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


class _Block(nn.Module):
    def __init__(self, weights: dict[str, Tensor], prefix: str) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(WIDTH, 1e-6), nn.LayerNorm(WIDTH, 1e-6)
        self.qkv, self.dense = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.fc1, self.fc2 = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)
        self.scale1, self.scale2 = (nn.Parameter(torch.empty(WIDTH)) for _ in range(2))
        published = {
            "norm1": ["norm1"],
            "norm2": ["norm2"],
            "qkv": [f"attention.attention.{part}" for part in ("query", "key", "value")],
            "dense": ["attention.output.dense"],
            "fc1": ["mlp.fc1"],
            "fc2": ["mlp.fc2"],
        }
        state = {f"scale{i}": weights[f"{prefix}layer_scale{i}.lambda1"] for i in (1, 2)}
        for own, names in published.items():
            for kind in ("weight", "bias"):
                state[f"{own}.{kind}"] = torch.cat([weights[f"{prefix}{n}.{kind}"] for n in names])
        self.load_state_dict(state)

    def forward(self, tokens: Tensor) -> Tensor:
        joined = self.qkv(self.norm1(tokens)).reshape(*tokens.shape[:2], 3, _HEADS, WIDTH // _HEADS)
        heads = joined.permute(2, 0, 3, 1, 4).unbind()
        attended = functional.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2)
        tokens = tokens.addcmul(self.dense(attended), self.scale1)
        return tokens.addcmul(self.fc2(functional.gelu(self.fc1(self.norm2(tokens)))), self.scale2)
