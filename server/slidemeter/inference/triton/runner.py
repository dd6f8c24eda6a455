"""Triton over gRPC. Each thread has one call in flight, and Triton batches across them."""

import math
import random
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from tritonclient import grpc as triton
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from slidemeter.errors import ModelError, RunnerError
from slidemeter.inference.foreign import INPUT, OUTPUT
from slidemeter.inference.manifest import Model
from slidemeter.inference.triton import shared_memory
from slidemeter.inference.triton.shared_memory import SharedRegion
from slidemeter.inference.triton.target import TritonTarget

Answer = TypeVar("Answer")
Pixels = NDArray[np.uint8]

VERSION = "1"
CALL_DEADLINE_S = 60.0
CONTROL_DEADLINE_S = 5.0
FIRST_CONTACT_S = 3.0
_FIRST_PAUSE_S = 0.01
_LONGEST_PAUSE_S = 1.0
# Triton says UNAVAILABLE for these too.
_OVERLOAD = ("Exceeds maximum queue size", "Request timeout expired")
_CHANNEL = [
    ("grpc.enable_http_proxy", 0),
    ("grpc.max_receive_message_length", 2**30),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.use_local_subchannel_pool", 1),
]


class TritonRunner:
    def __init__(self, model: Model, target: TritonTarget) -> None:
        if model.foreign:
            raise ModelError(f"Triton needs '{model.name}' rewritten: run slidemeter convert on it")
        self._model, self._target = model, target
        self._client = triton.InferenceServerClient(
            f"dns:///{target.address}",
            ssl=target.tls,
            root_certificates=target.ca_file,
            channel_args=_CHANNEL,
        )
        self._lock, self._closing = threading.Lock(), threading.Event()
        self._idle: list[SharedRegion] = []
        self._facts: dict[str, str] = {}
        self._is_checked = self._shares_memory = self.is_on_gpu = False
        try:
            self._retry(lambda: None, min(FIRST_CONTACT_S, target.patience_s))
        except BaseException:
            self._client.close()
            raise

    def run(self, tile: Pixels) -> Pixels:
        return self._retry(partial(self._infer, tile), self._target.patience_s)

    def provenance(self) -> dict[str, str]:
        # gRPC can reconnect between two calls unnoticed, and Triton can reload a model.
        self._is_checked = False
        self._retry(self._sweep, self._target.patience_s)
        transport = "shared memory" if self._shares_memory else "gRPC"
        return {"runner": "triton", **self._facts, "transport": transport}

    def close(self) -> None:
        """Disconnect. Calls in flight end with an error, and their regions are left to a sweep."""
        self._closing.set()
        with self._lock, suppress(InferenceServerException):
            while self._idle:
                self._unregister(self._idle.pop().name)
        self._client.close()

    def _retry(self, call: Callable[[], Answer], patience_s: float) -> Answer:
        """Repeat a call with back-off. After anything but an overload, check the model first."""
        deadline, pause_s = None, _FIRST_PAUSE_S
        while True:
            try:
                self._check_model()
                return call()
            except InferenceServerException as error:
                if not _is_overload(error):
                    self._is_checked = False
                deadline = deadline or time.monotonic() + patience_s
                if time.monotonic() > deadline or self._closing.wait(
                    pause_s * random.uniform(0.5, 1)
                ):
                    raise self._failure(error) from error
            pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)

    def _failure(self, error: InferenceServerException) -> Exception:
        where = f"Triton at {self._target.address}"
        if "NOT_FOUND" in str(error.status()) or "unknown model" in error.message():
            return ModelError(f"{where} does not serve the model '{self._model.name}'")
        state = "is overloaded" if _is_overload(error) else "is not answering"
        return RunnerError(f"{where} {state}: {error.message()}")

    def _check_model(self) -> None:
        with self._lock:
            if self._is_checked:
                return
            model, quick = self._model, {"client_timeout": CONTROL_DEADLINE_S}
            config = self._client.get_model_config(model.name, VERSION, **quick).config
            if (theirs := config.parameters["sha256"].string_value) != model.sha256:
                raise ModelError(
                    f"Triton at {self._target.address} serves another '{model.name}' (SHA-256 "
                    f"{theirs[:12] or 'not stated'}, not {model.sha256[:12]}); give both one folder"
                )
            facts = _facts(config, self._client.get_server_metadata(**quick).version)
            if self._facts not in ({}, facts):
                raise RunnerError("Triton came back with another version, device or precision")
            self._facts, self.is_on_gpu = facts, facts["device"] == "cuda"
            if self._idle:  # a Triton that has restarted has forgotten them
                known = self._client.get_system_shared_memory_status(**quick).regions
                self._idle = [region for region in self._idle if region.name in known]
            self._shares_memory = self._target.may_share_memory and shared_memory.FOLDER.is_dir()
            if region := self._take_region():
                self._idle.append(region)
            self._is_checked = True

    def _infer(self, tile: Pixels) -> Pixels:
        image = triton.InferInput(INPUT, [1, *tile.shape], "UINT8")
        wanted = triton.InferRequestedOutput(OUTPUT)
        shape = self._model.map_shape(*tile.shape[:2])
        call = partial(
            self._client.infer,
            self._model.name,
            [image],
            VERSION,
            [wanted],
            client_timeout=min(CALL_DEADLINE_S, 2 * self._target.patience_s),
        )
        with self._lock:
            region = self._take_region()
        if region is None:
            image.set_data_from_numpy(tile[None])
            return np.array(self._checked(call(), shape).as_numpy(OUTPUT)[0])
        maps = np.ndarray(shape, self._model.map_type, region.memory, tile.size)
        np.ndarray(tile.shape, np.uint8, region.memory)[...] = tile
        image.set_shared_memory(region.name, tile.size)
        wanted.set_shared_memory(region.name, maps.nbytes, tile.size)
        # After any other error the call may still be running, so its region is left to a sweep.
        try:
            self._checked(call(), shape)
        except InferenceServerException as error:
            if _is_overload(error):
                self._give_back(region)
            raise
        maps = maps.copy()
        self._give_back(region)
        return maps

    def _checked(self, answer: Any, shape: tuple[int, ...]) -> Any:
        output = answer.get_output(OUTPUT)
        kind = np_to_triton_dtype(self._model.map_type)
        if (output.datatype, *output.shape) != (kind, 1, *shape):
            found = f"{output.datatype} {output.shape}"
            raise ModelError(f"Triton answered {found}, not {kind} {shape}")
        return answer

    def _take_region(self) -> SharedRegion | None:
        """An idle or new region, or None without shared memory. Call it with the lock held."""
        while self._idle and not self._idle[-1].is_leased:
            self._unregister(self._idle.pop().name)
        if self._idle:
            return self._idle.pop()
        if not self._shares_memory:
            return None
        model, side = self._model, self._model.window_bounds_px[1]
        size_bytes = 3 * side**2 + math.prod(model.map_shape(side, side)) * model.map_type.itemsize
        register = self._client.register_system_shared_memory
        try:
            return SharedRegion(size_bytes, partial(register, client_timeout=CONTROL_DEADLINE_S))
        except (OSError, InferenceServerException):  # no room, or Triton is elsewhere or forbids it
            self._shares_memory = False
            return None

    def _give_back(self, region: SharedRegion) -> None:
        with self._lock:
            self._idle.append(region)

    def _unregister(self, name: str) -> None:
        self._client.unregister_system_shared_memory(name, client_timeout=CONTROL_DEADLINE_S)

    def _sweep(self) -> None:
        if self._shares_memory:
            shared_memory.sweep_files()
            status = self._client.get_system_shared_memory_status(client_timeout=CONTROL_DEADLINE_S)
            for name in filter(shared_memory.is_abandoned, status.regions):
                with suppress(InferenceServerException):  # Triton itself knows that it is in use
                    self._unregister(name)


def _is_overload(error: InferenceServerException) -> bool:
    return any(words in error.message() for words in _OVERLOAD)


def _facts(config: Any, version: str) -> dict[str, str]:
    """What runs the model, as its configuration states it."""
    kinds = triton.model_config_pb2.ModelInstanceGroup
    on_gpu = any(group.kind == kinds.KIND_GPU for group in config.instance_group)
    listed = config.optimization.execution_accelerators.gpu_execution_accelerator
    accelerators = {each.name: dict(each.parameters) for each in listed if on_gpu}
    on_cpu = "int8" if "int8_sha256" in config.parameters else "fp32"
    return {
        "runtime": f"Triton {version}",
        "provider": " with ".join([config.backend or config.platform, *accelerators]),
        "device": "cuda" if on_gpu else "cpu",
        "precision": _gpu_precision(accelerators) if on_gpu else on_cpu,
    }


def _gpu_precision(accelerators: dict[str, dict[str, str]]) -> str:
    """TF32 is allowed by default: by TensorRT even in its mode FP32, and by CUDA unless told."""
    if "tensorrt" in accelerators:
        mode = accelerators["tensorrt"].get("precision_mode", "FP32").lower()
        return "tf32" if mode == "fp32" else mode
    return "fp32" if accelerators.get("cuda", {}).get("use_tf32") == "0" else "tf32"
