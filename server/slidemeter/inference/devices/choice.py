"""`--device` and `--precision`. A GPU or a Triton is used only once it agrees with the CPU."""

import os
from collections.abc import Sequence
from contextlib import ExitStack, closing
from importlib.util import find_spec

from slidemeter.errors import DeviceError, ModelError, RunnerError, SlidemeterError
from slidemeter.inference.devices.comparison import disagreement
from slidemeter.inference.devices.cpu import Device
from slidemeter.inference.gpus import visible_gpus
from slidemeter.inference.manifest import Model
from slidemeter.inference.triton.target import TritonTarget

DEVICES = ("auto", "cpu", "cuda")
BY_TENSORRT = ("tf32", "fp16")
PRECISIONS = ("auto", "fp32", *BY_TENSORRT)
# Only what has passed is remembered, since a failure may be a passing one.
_gpu_precisions: dict[object, str] = {}
_agreeing_tritons: set[object] = set()


def open_device(
    wanted: str, models: Sequence[Model], triton: TritonTarget | None, precision: str = "auto"
) -> tuple[Device, str | None]:
    """The device for one of `DEVICES`, and why `auto` passed over a GPU, if it did."""
    if not (needs_gpu(wanted, precision) or (wanted == "auto" and visible_gpus())):
        return _checked_cpu(models, triton), None
    in_fp32 = [model.in_fp32() for model in models]
    # First on the CPU, so that a fault of a model or of Triton is not laid on the GPU.
    _checked_cpu(models if triton else in_fp32, triton).close()
    try:
        return _checked_gpus(precision, in_fp32, triton), None
    except DeviceError as error:
        if needs_gpu(wanted, precision):
            asked = "--device cuda" if wanted == "cuda" else f"--precision {precision}"
            raise DeviceError(f"{asked}: {error}") from error
        return Device(models, triton), str(error)


def needs_gpu(wanted: str, precision: str) -> bool:
    """Whether the CPU may not stand in."""
    return wanted == "cuda" or precision in BY_TENSORRT


def gpu_precision(precision: str, models: Sequence[Model]) -> str:
    """The precision in which all the models pass the test on every GPU. Raises `DeviceError`."""
    in_fp32 = [model.in_fp32() for model in models]
    _checked_gpus(precision, in_fp32, None).close()
    return _gpu_precisions[tuple(in_fp32), None, precision]


def gpu_count() -> int:
    """Raises `DeviceError` where none can be used."""
    count = len(visible_gpus()) or int(os.environ.get("NUMBA_ENABLE_CUDASIM") == "1")
    if not count:
        raise DeviceError("no NVIDIA GPU with a working driver was found")
    if not (find_spec("cupy") and find_spec("numba_cuda")):
        raise DeviceError("the GPU libraries are missing: pip install 'slidemeter[gpu]'")
    return count


def _checked_cpu(models: Sequence[Model], triton: TritonTarget | None) -> Device:
    with ExitStack() as unless_sound:
        device = unless_sound.enter_context(closing(Device(models, triton)))
        for model in models if triton else ():
            _test_triton(device, model, triton)
        unless_sound.pop_all()
        return device


def _test_triton(device: Device, model: Model, triton: TritonTarget | None) -> None:
    """Against this process's CPU: in fp32, unless Triton serves the int8 form."""
    facts = device.facts_of(model)
    if (key := (model, triton, *facts.values())) in _agreeing_tritons:
        return
    is_int8 = (facts["device"], facts["precision"]) == ("cpu", "int8")
    with closing(Device([model if is_int8 else model.in_fp32()], None)) as cpu:
        if fault := disagreement(model, device, cpu):
            raise ModelError(f"Triton ({facts['device']}, {facts['precision']}): {fault}")
    _agreeing_tritons.add(key)


def _checked_gpus(precision: str, models: Sequence[Model], triton: TritonTarget | None) -> Device:
    """For `auto`, TensorRT's TF32, else CUDA's fp32. A process keeps to the one that has passed."""
    count, key = gpu_count(), (tuple(models), triton, precision)
    passed = _gpu_precisions.get(key)
    may_choose = precision == "auto" and not (passed or triton)
    for each in ("tf32", "fp32") if may_choose else (passed or precision,):
        try:
            with ExitStack() as unless_sound:
                from slidemeter.inference.devices.gpu import GpuDevice

                gpus = unless_sound.enter_context(closing(GpuDevice(models, triton, count, each)))
                if not passed:
                    _test_gpus(gpus, count, models, triton)
                _gpu_precisions[key] = each
                unless_sound.pop_all()
                return gpus
        except RunnerError:
            raise
        except Exception as error:  # CuPy's, Numba's and the driver's share no base class
            kind = "" if isinstance(error, SlidemeterError) else f"{type(error).__name__}: "
            cause = f"{kind}{error}"
    raise DeviceError(cause)


def _test_gpus(
    gpus: Device, count: int, models: Sequence[Model], triton: TritonTarget | None
) -> None:
    """With Triton, which has had its own test, this is of the kernels."""
    with closing(Device(models, triton)) as cpu:
        for model in models:
            if fault := disagreement(model, gpus, cpu, count):
                raise DeviceError(fault)
