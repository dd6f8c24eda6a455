"""Write the features that an encoder gives for each tile, as an HDF5 file for each slide."""

import argparse
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from slidemeter.cli import tiles
from slidemeter.cli.options import add_triton_options
from slidemeter.errors import ModelError, UsageError
from slidemeter.tables import printable

if TYPE_CHECKING:
    from slidemeter.inference.manifest import Model
    from slidemeter.pipeline.tiler import Origin
    from slidemeter.sheets import SlideRow

DEFAULT_ENCODER = "dinov2-small"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    tiles.add_input_options(parser)
    add_embedding_options(parser)


def add_embedding_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--encoder", type=Path, metavar="DIR", help=f"its folder (default: {DEFAULT_ENCODER})")
    add("--fetch", action="store_true", help=f"download {DEFAULT_ENCODER} (88 MB), the first time")
    tiles.add_tiling_options(parser, "the encoder's")
    add("--device", choices=("auto", "cpu", "cuda"), default="auto", help="where networks run")
    add_triton_options(parser)


def run(options: argparse.Namespace) -> int:
    named = tiles.named_slides(options)
    made = embedded(options, named, encoder_of(options), options.out)
    return tiles.summed_up(made, len(named), options.out)


def embedded(
    options: argparse.Namespace,
    named: Sequence[tuple["SlideRow", str]],
    encoder: "Model",
    out: Path,
) -> list[tuple["SlideRow", Path, "Origin"]]:
    """Each slide that has its file of features in `out` by the end."""
    from slidemeter.cli.printing import tell
    from slidemeter.inference.triton.target import triton_target
    from slidemeter.learning.features import SUFFIX
    from slidemeter.pipeline.embedder import Embedder

    triton = triton_target(options.triton, options.triton_tls, options.triton_ca_file)
    with (
        tiles.tiler_of(options, [row for row, _ in named], encoder) as tiler,
        Embedder(tiler, encoder, options.device, triton) as embedder,
    ):
        if embedder.gpu_declined:
            tell(f"Embedding on the CPU: {embedder.gpu_declined}")
        return list(tiles.each_slide(named, out, SUFFIX, embedder.embed))


def encoder_of(options: argparse.Namespace) -> "Model":
    """The encoder that was asked for. A DINOv2 as its hub keeps it is converted, once."""
    from platformdirs import user_cache_path

    from slidemeter.inference.manifest import ENCODER
    from slidemeter.inference.manifest_file import MANIFEST_FILE, load_model
    from slidemeter.slides.fingerprint import files_sha256

    cache, folder = user_cache_path("slidemeter") / "encoders", options.encoder
    if folder is None:
        if not ((folder := cache / DEFAULT_ENCODER).exists() or options.fetch):
            raise UsageError(
                f"the encoder {DEFAULT_ENCODER} is not on this machine: give --fetch to download "
                "it from huggingface.co (88 MB), or name another with --encoder"
            )
        _convert(None, folder)
    elif not (folder / MANIFEST_FILE).exists() and (weights := [*folder.glob("*.safetensors")]):
        sha256 = files_sha256([*weights, *folder.glob("*config.json")])
        _convert(folder, folder := cache / f"{folder.resolve().name}-{sha256[:12]}")
    if (encoder := load_model(folder)).task != ENCODER:
        raise ModelError(f"{folder} is no encoder: its `task` is {encoder.task}, not {ENCODER}")
    return encoder


def require_training(what: str) -> None:
    if not all(map(find_spec, ("torch", "safetensors", "huggingface_hub"))):
        raise UsageError(f"{what} needs PyTorch: pip install 'slidemeter[train]'")


def _convert(source: Path | None, folder: Path) -> None:
    """Without a `source`, the default encoder is fetched."""
    if folder.exists():
        return
    require_training("converting a DINOv2, which is done once,")
    from slidemeter.cli.printing import tell
    from slidemeter.inference.model_folder import new_folder
    from slidemeter.training import dinov2

    with new_folder(folder) as new:
        if source:
            dinov2.write_encoder(source, new, f"the DINOv2 {printable(source.resolve().name)}")
        else:
            name = f"{dinov2.SMALL} (Apache-2.0)"
            dinov2.write_encoder(dinov2.fetch_small(), new, name, dinov2.SMALL_LAYERS)
    tell(f"Encoder: {folder}")
