"""GPUs, a batch of tiles at a time. Threads decode while they wait for a GPU to come free."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from queue import SimpleQueue
from typing import Any

import numpy as np

from slidemeter.clock import Clock
from slidemeter.inference.cuda_runner import MOST_TILES, CudaRunner
from slidemeter.inference.devices.cpu import Device, in_common
from slidemeter.inference.manifest import Model
from slidemeter.inference.triton.target import TritonTarget
from slidemeter.slides import Pixels
from slidemeter_kernels import cuda


class GpuDevice(Device):
    """Runs networks and kernels on GPUs. With Triton, only the kernels run here."""

    name = "cuda simulator" if cuda.IS_SIMULATED else "cuda"
    kernels = cuda
    batch_tiles = MOST_TILES
    needs_one_shape = True

    def __init__(
        self, models: Sequence[Model], triton: TritonTarget | None, count: int, precision: str
    ) -> None:
        self._free: SimpleQueue[int] = SimpleQueue()
        self._cuda_runners = {}
        for gpu in range(count):
            self._free.put(gpu)
            with cuda.on_device(gpu):
                for model in () if triton else models:
                    self._cuda_runners[model.folder, gpu] = CudaRunner(model, gpu, precision)
        super().__init__(models if triton else (), triton)

    @contextmanager
    def maps(self, model: Model, tiles: Sequence[Pixels], clock: Clock) -> Iterator[Any]:
        with clock.stage("network"):
            remote = self._runners.get(model.folder)
            sent = np.stack([remote.run(tile) for tile in tiles] if remote else tiles)
        with self._turn() as gpu:
            with clock.stage("network"):
                maps = cuda.to_device(np.ascontiguousarray(sent))
                if not remote:
                    maps = self._cuda_runners[model.folder, gpu].run(maps, self.batch_for(model))
            yield maps

    def to_host(self, array: Any) -> Any:
        return cuda.to_host(array)

    def tally(self, zones: Any, classes: Any, zone_count: int, class_count: int) -> Any:
        with self._turn():
            return cuda.to_host(cuda.tally(zones, classes, zone_count, class_count))

    def _networks_facts(self) -> dict[str, str]:
        runners = self._cuda_runners or self._runners
        return in_common([runner.provenance() for runner in runners.values()])

    @contextmanager
    def _turn(self) -> Iterator[int]:
        gpu = self._free.get()
        try:
            with cuda.on_device(gpu):
                yield gpu
        finally:
            self._free.put(gpu)
