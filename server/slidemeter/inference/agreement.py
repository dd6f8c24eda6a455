"""Whether a loaded network is what its manifest says. A refusal names the field."""

from typing import Any, NoReturn

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from slidemeter.errors import ModelError
from slidemeter.inference.foreign import ENCODER_AXES, INPUT, OUTPUT, ForeignNetwork
from slidemeter.inference.manifest import Model
from slidemeter.slides.drawn import draw_tissue


def maps_of(session: Any, model: Model, tile: NDArray[np.uint8]) -> NDArray[np.uint8]:
    try:
        maps: NDArray[np.uint8] = session.run(None, {INPUT: np.ascontiguousarray(tile[None])})[0][0]
    except Exception as error:  # ONNX Runtime's share no base class
        field = "tile_px" if model.fixed_size else "stride_px"
        _refuse(model, field, f"fails on a tile of {tile.shape[:2]} px: {error}")
    if maps.shape != (wanted := model.map_shape(*tile.shape[:2])):
        of_planes = "cell_classes" if model.cell_values else "classes"
        of_planes = "embedding_size" if not model.classes else of_planes
        field = of_planes if len(maps) != wanted[0] else "map_px"
        _refuse(model, field, f"gives maps of {maps.shape}, and not {wanted}")
    return maps


def check_served(session: Any, model: Model) -> None:
    found = [(t.name, t.type, len(t.shape)) for t in session.get_inputs() + session.get_outputs()]
    kind = "float" if model.takes_whole_tiles else "uint8"
    if found != [(INPUT, "tensor(uint8)", 4), (OUTPUT, f"tensor({kind})", 4)]:
        _refuse(
            model,
            "network",
            f"does not map uint8 `{INPUT}` to {kind} `{OUTPUT}`, so it needs that table: {found}",
        )
    if not model.foreign:
        sizes = model.window_bounds_px if model.fixed_size else np.multiply((3, 5), model.stride_px)
        maps_of(session, model, np.zeros((*sizes, 3), np.uint8))


def check_foreign(session: Any, model: Model) -> tuple[ForeignNetwork, int]:
    """Try the bare network on drawn tissue. Returns its description, and its number of channels."""
    network = model.foreign
    assert network
    inputs, side = session.get_inputs(), network.input_px
    shape = [n if isinstance(n, int) else None for n in inputs[0].shape]
    is_nchw = len(shape) == 4 and shape[0] in (1, None) and shape[1] in (3, None)
    if [each.type for each in inputs] != ["tensor(float)"] or not is_nchw:
        found = [(each.type, each.shape) for each in inputs]
        _refuse(
            model, "network", f"takes {found}, and not one float image of (1, 3, rows, columns)"
        )
    try:
        pixels = network.normalised(draw_tissue(side, side).rgb)
        answer = session.run(None, {inputs[0].name: pixels})[0].astype(float)
    except Exception as error:  # ONNX Runtime's share no base class
        _refuse(model, "network.input_px", f"takes {shape}, and fails on {side} px: {error}")
    if network.output in ENCODER_AXES:
        axes, of_features = ENCODER_AXES[network.output]
        if answer.ndim != axes:
            _refuse(model, "network.output", f"gives {answer.shape}")
        if answer.shape[of_features] != model.embedding_size:
            _refuse(model, "embedding_size", f"gives {answer.shape[of_features]} features")
        return network, model.embedding_size
    answer = answer[..., None, None] if answer.ndim == 2 else answer
    if answer.ndim not in (3, 4) or answer.shape[-2:] != (network.output_px,) * 2:
        _refuse(model, "network.output_px", f"gives {answer.shape}")
    channels = answer.size // network.output_px**2
    channel = 0 if channels == 1 and network.channel == -1 else network.channel
    if model.task == "regions":
        if max(channels, 2) != len(model.classes):
            _refuse(model, "classes", f"has {channels} channel(s)")
    elif network.boundary_channel >= channels or network.boundary_channel == channel >= 0:
        _refuse(model, "network.boundary_channel", f"has {channels}; it must be another of them")
    elif not 0 <= channel < channels:
        _refuse(model, "network.channel", f"has {channels}; say which has the nuclei, from 0")
    lowest, highest = answer.min(), answer.max()
    are_shares = (lowest >= -1e-4 and highest <= 1 + 1e-4) or np.isin(answer, (0, 255)).all()
    if answer.size < 100 and network.output == "logits":  # so few can lie there by chance
        are_shares &= abs(answer.sum() - 1) < 1e-4
    if are_shares != (network.output == "probabilities"):
        _refuse(model, "network.output", f"gives values from {lowest:.3g} to {highest:.3g}")
    return replace(network, channel=channel), channels


def _refuse(model: Model, field: str, fact: str) -> NoReturn:
    raise ModelError(
        f"{model.folder / 'model.toml'}: `{field}` does not fit the network, which {fact}"
    )
