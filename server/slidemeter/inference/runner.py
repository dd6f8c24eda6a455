"""What the pipeline asks of whatever executes a network."""

from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from slidemeter.inference.manifest import Model
from slidemeter.inference.triton.target import TritonTarget


class Runner(Protocol):
    is_on_gpu: bool

    def run(self, tile: NDArray[np.uint8]) -> NDArray[np.uint8]:
        """From (rows, columns, RGB) to (classes, rows, columns). Any thread may call it."""

    def provenance(self) -> dict[str, str]:
        """Before a result is written: check the model again, and say what really ran it."""

    def close(self) -> None: ...


def open_runner(model: Model, triton: TritonTarget | None) -> Runner:
    """Triton's runner or the embedded one. Only its own library is imported, as both are slow."""
    if triton:
        from slidemeter.inference.triton.runner import TritonRunner

        return TritonRunner(model, triton)
    from slidemeter.inference.embedded import EmbeddedRunner

    return EmbeddedRunner(model)
