"""DINOv2 (Oquab et al., 2023) from weights as its hub keeps them, and as an encoder's folder."""

import hashlib
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import msgspec
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

from slidemeter.errors import ModelError
from slidemeter.inference.manifest import ENCODER
from slidemeter.inference.manifest_file import COARSER_BY
from slidemeter.inference.model_folder import write_model
from slidemeter.preparation.stain import H_AND_E
from slidemeter.slides.scale import FINEST_MPP
from slidemeter.training.exporting import exported
from slidemeter.typed_input import Count, Positive, Value, convert

SMALL = "facebook/dinov2-small"
SMALL_SHA256 = "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1"
# It has learnt from photographs, and its middle layers describe tissue better than its last.
SMALL_LAYERS = (6, 8)
CONFIG_FILE = "config.json"
PREPROCESSOR_FILE = "preprocessor_config.json"
WEIGHTS_FILE = "model.safetensors"
TILE_PX = 224
TILE_MPP = 0.5
# An ONNX file holds 2 GB.
MOST_WEIGHTS = 500_000_000

Weights = dict[str, Tensor]


class _Config(msgspec.Struct):
    model_type: Literal["dinov2"]
    num_attention_heads: Count
    num_hidden_layers: Count
    layer_norm_eps: Positive = 1e-6
    hidden_act: Literal["gelu"] = "gelu"
    use_swiglu_ffn: bool = False


class _Preprocessor(msgspec.Struct):
    image_mean: tuple[float, float, float]
    image_std: tuple[Positive, Positive, Positive]


def fetch_small() -> Path:
    """Download DINOv2-small, unless the hub's cache has it. Returns its folder there."""
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    from huggingface_hub import hf_hub_download

    try:
        *_, weights = (
            Path(hf_hub_download(SMALL, name, token=False))
            for name in (CONFIG_FILE, PREPROCESSOR_FILE, WEIGHTS_FILE)
        )
    except Exception as error:  # the hub's and its HTTP client's share no base class
        raise ModelError(f"{SMALL} cannot be fetched from its hub: {error}") from error
    if hashlib.sha256(weights.read_bytes()).hexdigest() != SMALL_SHA256:
        raise ModelError(f"{weights} is not the {SMALL} that Slidemeter was tested with")
    return weights.parent


def read_weights(folder: Path) -> Weights:
    stored = load_file(folder / WEIGHTS_FILE)
    return {name.removeprefix("embeddings."): each.float() for name, each in stored.items()}


def embeddings(weights: Weights, side: int) -> tuple[Tensor, Tensor, Tensor]:
    """For `side` tokens across: the patches' weights, their positions, and the class token."""
    learnt = weights["position_embeddings"]
    across = math.isqrt(learnt.shape[1] - 1)
    first, grid = learnt.split([1, across**2], 1)
    grid = functional.interpolate(grid.mT.unflatten(2, (across, across)), side, mode="bicubic")
    positions = grid.flatten(2).mT + weights["patch_embeddings.projection.bias"]
    return weights["patch_embeddings.projection.weight"], positions, weights["cls_token"] + first


def write_encoder(source: Path, folder: Path, name: str, layers: Sequence[int] = ()) -> None:
    """Make a model folder of a DINOv2's own. Its features are the last layer's class token.

    With `layers`, counted from 1, they are each one's class token and mean patch token instead.
    """
    try:
        config = _read_json(source / CONFIG_FILE, _Config)
        preprocessor = _read_json(source / PREPROCESSOR_FILE, _Preprocessor)
        weights = read_weights(source)
        if config.use_swiglu_ffn or sum(map(Tensor.numel, weights.values())) > MOST_WEIGHTS:
            raise ModelError(f"{source} has SwiGLU layers or over 2 GB, and cannot be converted")
        network = _TileEncoder(weights, config, preprocessor, layers)
    except (OSError, ValueError, KeyError, RuntimeError, SafetensorError) as error:
        raise ModelError(f"{source} does not hold a whole DINOv2: {error!r}") from error
    tile = torch.zeros((1, network.tile_px, network.tile_px, 3), dtype=torch.uint8)
    write_model(
        folder,
        exported(network, tile),
        task=ENCODER,
        stain=H_AND_E,
        limits=f"The encoder is {name}.",
        mpp=TILE_MPP,
        finest_mpp=FINEST_MPP,
        coarsest_mpp=COARSER_BY * TILE_MPP,
        tile_px=network.tile_px,
        embedding_size=weights["cls_token"].shape[-1] * (2 * len(layers) or 1),
    )


def _read_json(path: Path, kind: type[Value]) -> Value:
    return convert(msgspec.json.decode(path.read_bytes()), kind, path, ModelError)


class Block(nn.Module):
    """One layer of the transformer."""

    def __init__(self, weights: Weights, index: int, heads: int, epsilon: float = 1e-6) -> None:
        super().__init__()
        prefix, self._heads = f"encoder.layer.{index}.", heads
        hidden, width = weights[f"{prefix}mlp.fc1.weight"].shape
        self._head_width = width // heads
        self.norm1, self.norm2 = nn.LayerNorm(width, epsilon), nn.LayerNorm(width, epsilon)
        self.qkv, self.dense = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.fc1, self.fc2 = nn.Linear(width, hidden), nn.Linear(hidden, width)
        self.scale1, self.scale2 = (nn.Parameter(torch.empty(width)) for _ in range(2))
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
        joined = self.qkv(self.norm1(tokens))
        joined = joined.reshape(*tokens.shape[:2], 3, self._heads, self._head_width)
        heads = joined.permute(2, 0, 3, 1, 4).unbind()
        attended = functional.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2)
        tokens = tokens.addcmul(self.dense(attended), self.scale1)
        return tokens.addcmul(self.fc2(functional.gelu(self.fc1(self.norm2(tokens)))), self.scale2)


class _TileEncoder(nn.Module):
    """From uint8 NHWC tiles to (tiles, features, 1, 1)."""

    def __init__(
        self, weights: Weights, config: _Config, preprocessor: _Preprocessor, layers: Sequence[int]
    ) -> None:
        super().__init__()
        self._patch_px = weights["patch_embeddings.projection.weight"].shape[-1]
        side, self._epsilon = TILE_PX // self._patch_px, config.layer_norm_eps
        self.tile_px = side * self._patch_px
        self._patches, self._positions, self._summary = embeddings(weights, side)
        self._mean = 255 * torch.tensor(preprocessor.image_mean)
        self._sd = 255 * torch.tensor(preprocessor.image_std)
        self._norm = weights["layernorm.weight"], weights["layernorm.bias"]
        self._width = len(self._norm[0])
        self._layers, heads = layers, config.num_attention_heads
        depth = max(layers, default=config.num_hidden_layers)
        self.blocks = nn.ModuleList(Block(weights, i, heads, self._epsilon) for i in range(depth))

    def forward(self, image: Tensor) -> Tensor:
        rgb = ((image.float() - self._mean) / self._sd).permute(0, 3, 1, 2)
        patches = functional.conv2d(rgb, self._patches, stride=self._patch_px)
        tokens = patches.flatten(2).transpose(1, 2) + self._positions
        tokens = torch.cat([self._summary.expand(image.shape[0], -1, -1), tokens], 1)
        features: list[Tensor] = []
        for layer, block in enumerate(self.blocks, 1):
            tokens = block(tokens)
            if layer in self._layers:
                standard = functional.layer_norm(tokens, [self._width])
                features += standard[:, 0], standard[:, 1:].mean(1)
        if not self._layers:
            features += [
                functional.layer_norm(tokens[:, 0], [self._width], *self._norm, self._epsilon)
            ]
        return torch.cat(features, 1)[:, :, None, None]
