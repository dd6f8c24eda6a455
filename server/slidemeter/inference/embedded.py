"""ONNX Runtime, in this process."""

import json
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout, suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from slidemeter.errors import DeviceError, ModelError
from slidemeter.inference import agreement
from slidemeter.inference.foreign import read_graph, wrapped
from slidemeter.inference.manifest import INT8_FILE, NETWORK_FILE, Model

_CPU = "CPUExecutionProvider"
_FATAL_ONLY = 4
onnxruntime.set_default_logger_severity(_FATAL_ONLY)
onnxruntime.disable_telemetry_events()


class EmbeddedRunner:
    """Runs a network on the calling thread: whole tiles share out better than a tile's layers."""

    is_on_gpu = False

    def __init__(self, model: Model) -> None:
        self._model, self._session = model, open_session(model)

    def run(self, tile: NDArray[np.uint8]) -> NDArray[np.uint8]:
        return agreement.maps_of(self._session, self._model, tile)

    def close(self) -> None:
        """The session stays loaded for the next slide."""

    def provenance(self) -> dict[str, str]:
        return facts(self._session, "int8" if self._model.int8_sha256 else "fp32")


def facts(session: Any, precision: str) -> dict[str, str]:
    provider = session.get_providers()[0]
    return {
        "runner": "embedded",
        "runtime": f"ONNX Runtime {onnxruntime.__version__}",
        "provider": provider,
        "device": "cpu" if provider == _CPU else "cuda",
        "precision": precision,
    }


@cache
def load_cuda_libraries() -> None:
    """Load CUDA from pip's NVIDIA packages, keeping its complaints out of `--json`."""
    if "CUDAExecutionProvider" not in onnxruntime.get_available_providers():
        raise DeviceError(
            "this ONNX Runtime is for the CPU alone: pip uninstall onnxruntime onnxruntime-gpu, "
            "then pip install 'onnxruntime-gpu[cuda,cudnn]==1.32.*'"
        )
    with redirect_stdout(sys.stderr):
        onnxruntime.preload_dlls()


def open_session(model: Model, providers: Sequence[Any] = (_CPU,)) -> Any:
    """Load a network, once. Raises `ModelError` unless it is as its manifest says."""
    return _session(model, json.dumps(providers))


def served_graph(model: Model) -> bytes:
    """The network that runs: uint8 NHWC in, uint8 maps out."""
    if not model.foreign:
        return (model.folder / (INT8_FILE if model.int8_sha256 else NETWORK_FILE)).read_bytes()
    graph = read_graph(model.folder / model.foreign.file)
    network, channels = agreement.check_foreign(load_graph(graph, model.name), model)
    classes = len(model.classes) if model.task == "regions" else None
    return wrapped(graph, network, channels, classes, model.map_px)


def load_graph(
    graph: bytes, name: str, providers: Sequence[Any] = (_CPU,), fp32_form: bytes | None = None
) -> Any:
    """An int8 form may name weights in its `fp32_form`, which by path could not be a link."""
    options = onnxruntime.SessionOptions()
    if fp32_form:
        shared = [Path(NETWORK_FILE).name], [fp32_form], [len(fp32_form)]
        options.add_external_initializers_from_files_in_memory(*shared)
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    # A plan of the memory is kept for each shape of tile, and tiles at a border have many.
    options.enable_mem_pattern = False
    if list(providers) == [_CPU]:
        _share_one_arena()
        options.add_session_config_entry("session.use_env_allocators", "1")
    try:
        return onnxruntime.InferenceSession(graph, options, providers, enable_fallback=0)
    except Exception as error:  # its errors share no base class
        raise ModelError(f"the network of '{name}' does not load: {error}") from error


@cache
def _share_one_arena() -> None:
    """Give all networks one memory arena, since they run in turn and an arena never shrinks."""
    kinds = onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR, onnxruntime.OrtMemType.DEFAULT
    memory = onnxruntime.OrtMemoryInfo("Cpu", kinds[0], 0, kinds[1])
    with suppress(RuntimeError):  # the program around this one has registered its own
        onnxruntime.create_and_register_allocator(memory, onnxruntime.OrtArenaCfg({}))


@lru_cache(maxsize=32)
def _session(model: Model, providers: str) -> Any:
    chosen = [each if isinstance(each, str) else tuple(each) for each in json.loads(providers)]
    fp32_form = served_graph(model.in_fp32()) if model.int8_sha256 else None
    session = load_graph(served_graph(model), model.name, chosen, fp32_form)
    if chosen == [_CPU]:  # a GPU is used only after the CPU
        agreement.check_served(session, model)
    # Where a provider's libraries do not load, ONNX Runtime goes on without it.
    elif session.get_providers()[0] != (wanted := chosen[0][0]):
        raise DeviceError(
            f"{wanted} does not load: its NVIDIA libraries are missing, or mismatched"
        )
    return session
