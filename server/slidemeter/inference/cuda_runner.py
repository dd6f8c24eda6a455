"""ONNX Runtime on a GPU, bound to arrays that stay there."""

import ctypes
from contextlib import suppress
from importlib import import_module
from typing import Any

import numpy as np
from platformdirs import user_cache_path

from slidemeter.errors import DeviceError, ModelError
from slidemeter.inference import embedded
from slidemeter.inference.foreign import INPUT, OUTPUT
from slidemeter.inference.manifest import Model
from slidemeter_kernels import cuda

Provider = tuple[str, dict[str, object]]
MOST_TILES = 4
TENSORRT = "TensorrtExecutionProvider"
CUDA = "CUDAExecutionProvider"
_NO_MEMORY = ("failed to allocate", "out of memory", "alloc_failed")


class CudaRunner:
    """One model on one GPU. One thread at a time may call it."""

    def __init__(self, model: Model, gpu: int, precision: str) -> None:
        """The CUDA provider computes in fp32, and TensorRT in tf32 or fp16."""
        self._model, self._gpu, self._precision = model.in_fp32(), gpu, precision
        self._session = _session(self._model, _providers(self._model, gpu, precision))

    def run(self, tiles: Any, batch: int) -> Any:
        """From (tiles, rows, columns, RGB) to (tiles, classes, rows, columns), on the device.

        Blank tiles fill up the `batch`, so that the network's input keeps its shape.
        """
        if (count := len(tiles)) < batch:
            blank = cuda.xp.zeros((batch - count, *tiles.shape[1:]), np.uint8)
            tiles = cuda.xp.concatenate([tiles, blank])
        shape = len(tiles), *self._model.map_shape(*tiles.shape[1:3])
        maps, binding = cuda.xp.empty(shape, self._model.map_type), self._session.io_binding()
        binding.bind_input(INPUT, *self._described(tiles))
        binding.bind_output(OUTPUT, *self._described(maps))
        cuda.wait()  # ONNX Runtime has a stream of its own
        try:
            self._session.run_with_iobinding(binding)
        except Exception as error:  # its errors share no base class
            if any(words in str(error).lower() for words in _NO_MEMORY):
                raise MemoryError(str(error)) from error
            if "no kernel image" in str(error):
                raise DeviceError("ONNX Runtime has no code for this model of GPU") from error
            raise ModelError(f"'{self._model.name}' failed on the GPU: {error}") from error
        binding.synchronize_outputs()
        return maps[:count]

    def provenance(self) -> dict[str, str]:
        return embedded.facts(self._session, self._precision)

    def _described(self, array: Any) -> tuple[str, int, type, tuple[int, ...], int]:
        if cuda.IS_SIMULATED:
            return "cpu", 0, array.dtype.type, array.shape, array.ctypes.data
        return "cuda", self._gpu, array.dtype.type, array.shape, array.data.ptr


def _providers(model: Model, gpu: int, precision: str) -> list[Provider]:
    """Best first. TensorRT leaves to CUDA whatever operators it lacks."""
    in_fp32: Provider = (
        CUDA,
        {"device_id": gpu, "cudnn_conv_algo_search": "HEURISTIC", "use_tf32": 0},
    )
    if precision == "fp32":
        return [in_fp32]
    _load_tensorrt()
    return [(TENSORRT, _tensorrt_options(model, gpu, precision)), in_fp32]


def _session(model: Model, providers: list[Provider]) -> Any:
    if cuda.IS_SIMULATED:
        return embedded.open_session(model)
    embedded.load_cuda_libraries()
    try:
        return embedded.open_session(model, providers)
    except ModelError as error:
        raise DeviceError(f"{providers[0][0]}: {error}") from error


def _load_tensorrt() -> None:
    with suppress(ImportError, OSError):
        import_module("tensorrt_libs")  # loads them, where pip has installed them
    try:
        ctypes.CDLL("libnvinfer.so.10")
    except OSError as error:
        raise DeviceError("TensorRT 10 is missing: pip install 'slidemeter[tensorrt]'") from error


def _tensorrt_options(model: Model, gpu: int, precision: str) -> dict[str, object]:
    """One engine serves every size of tile. Its cache does not notice new weights by itself."""
    least, most = model.window_bounds_px
    tiles = 1 if model.fixed_size else MOST_TILES
    cache = user_cache_path("slidemeter") / "tensorrt" / f"{model.engine_name}-{precision}"
    with suppress(OSError):
        cache.mkdir(parents=True, exist_ok=True)
    return {
        "device_id": gpu,
        "trt_fp16_enable": precision == "fp16",
        "trt_engine_cache_enable": cache.is_dir(),
        "trt_engine_cache_path": str(cache),
        "trt_profile_min_shapes": f"{INPUT}:1x{least}x{least}x3",
        "trt_profile_opt_shapes": f"{INPUT}:{tiles}x{most}x{most}x3",
        "trt_profile_max_shapes": f"{INPUT}:{tiles}x{most}x{most}x3",
    }
