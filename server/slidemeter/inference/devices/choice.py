"""`--device`: GPUs are used only once a drawn tile gives the CPU's objects on each of them."""

import os
from collections.abc import Sequence
from contextlib import ExitStack, closing
from importlib.util import find_spec
from typing import Any

import numpy as np
from PIL import Image

from slidemeter.clock import Clock
from slidemeter.errors import DeviceError, RunnerError, SlidemeterError
from slidemeter.inference.cleanup import cleaned_maps
from slidemeter.inference.devices.cpu import Device
from slidemeter.inference.gpus import visible_gpus
from slidemeter.inference.manifest import Model
from slidemeter.inference.triton.target import TritonTarget
from slidemeter.preparation.stain import IRON
from slidemeter.slides import Pixels, drawn

DEVICES = ("auto", "cpu", "cuda")
CHECK_TILE_PX = 512
# A total may differ from the CPU's by this share, or by that of this many objects.
TOLERANCE = 0.01
SPARE_OBJECTS = 2
# By models, Triton and whether TensorRT is tried: why that fails the test, or None if it passes.
_verdicts: dict[object, str | None] = {}


def open_device(
    wanted: str, models: Sequence[Model], triton: TritonTarget | None
) -> tuple[Device, str | None]:
    """The device for one of `DEVICES`, and why `auto` passed over a GPU, if it did."""
    if wanted == "cuda" or (wanted == "auto" and visible_gpus()):
        in_fp32 = [model.in_fp32() for model in models]
        Device(in_fp32, triton).close()  # so that a model's own fault is not laid on the GPU
        try:
            return _checked_gpus(wanted, in_fp32, triton), None
        except DeviceError as error:
            if wanted == "cuda":
                raise DeviceError(f"--device cuda: {error}") from error
            return Device(models, triton), str(error)
    return Device(models, triton), None


def gpu_count() -> int:
    """Raises `DeviceError` where none can be used."""
    count = len(visible_gpus()) or int(os.environ.get("NUMBA_ENABLE_CUDASIM") == "1")
    if not count:
        raise DeviceError("no NVIDIA GPU with a working driver was found")
    if not (find_spec("cupy") and find_spec("numba_cuda")):
        raise DeviceError("the GPU libraries are missing: pip install 'slidemeter[gpu]'")
    return count


def _checked_gpus(wanted: str, models: Sequence[Model], triton: TritonTarget | None) -> Device:
    """TensorRT, else CUDA. A failure is remembered, unless it was the last way to obey `cuda`."""
    count = gpu_count()
    for tries_tensorrt in (False,) if triton else (True, False):
        key = tuple(models), triton, tries_tensorrt
        if _verdicts.get(key) and (tries_tensorrt or wanted == "auto"):
            continue
        try:
            with ExitStack() as unless_sound:
                from slidemeter.inference.devices.gpu import GpuDevice

                gpus = GpuDevice(models, triton, count, tries_tensorrt)
                unless_sound.callback(gpus.close)
                if _verdicts.get(key, "untested"):
                    _test(gpus, count, models, triton)
                _verdicts[key] = None
                unless_sound.pop_all()
                return gpus
        except RunnerError:
            raise
        except Exception as error:  # CuPy's, Numba's and the driver's share no base class
            kind = "" if isinstance(error, SlidemeterError) else f"{type(error).__name__}: "
            _verdicts[key] = f"{kind}{error}"
    raise DeviceError(str(_verdicts[key]))


def _test(gpus: Device, count: int, models: Sequence[Model], triton: TritonTarget | None) -> None:
    with closing(Device(models, triton)) as cpu:
        for model in models:
            wanted = _totals(cpu, model)
            for _ in range(count):  # they take turns
                _require_equal(model, _totals(gpus, model), wanted)


def _require_equal(model: Model, found: dict[str, float], wanted: dict[str, float]) -> None:
    slack = min(SPARE_OBJECTS / (wanted.get("count") or np.inf), 0.05)
    for name, total in wanted.items():
        if abs(found[name] - total) > total * max(TOLERANCE, slack):
            raise DeviceError(
                f"on a test tile, '{model.name}' gives a total {name} of {found[name]:g} on the "
                f"GPU, and of {total:g} on the CPU"
            )


def _totals(device: Device, model: Model) -> dict[str, float]:
    """Of the maps, and of the objects in them."""
    kernels = device.kernels
    with device.maps(model, [_tile(model)], Clock()) as maps:
        columns: dict[str, Any] = {"probability": maps, "likeliest class": maps.max(axis=1)}
        if model.task == "instances":
            maps = cleaned_maps(maps, model)
            growth = model.separation_thresholds, model.zoom, model.growth_steps
            measured = kernels.measure_shapes(kernels.separate_tiles(maps, [(0, 0)], *growth))
            names = "area", "solidity", "eccentricity", "centroid_row", "centroid_column"
            columns |= {"count": measured["area"] > 0} | {name: measured[name] for name in names}
        elif model.task == "points":
            peaks, _ = kernels.find_peaks_in_tiles(maps[:, :2], *model.peak_rule)
            columns |= {"count": peaks.height > 0, "row": peaks.row, "value": peaks.value}
        return {name: float(column.sum()) for name, column in columns.items()}


def _tile(model: Model) -> Pixels:
    least, most = model.window_bounds_px
    side = min(max(CHECK_TILE_PX // model.stride_px * model.stride_px, least), most)
    is_iron = model.stain == IRON
    drawn_px = min(round(side * model.mpp / (1.0 if is_iron else drawn.MPP)), 2048)
    rgb = (drawn.draw_cytospin if is_iron else drawn.draw_tissue)(drawn_px, drawn_px)[0]
    return np.asarray(Image.fromarray(rgb).resize((side, side), Image.Resampling.BOX))
