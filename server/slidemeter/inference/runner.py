"""What the pipeline asks of whatever executes a network."""

from typing import Protocol

import numpy as np
from numpy.typing import NDArray


class Runner(Protocol):
    def run(self, tile: NDArray[np.uint8]) -> NDArray[np.uint8]:
        """From (rows, columns, RGB) to (classes, rows, columns). Any thread may call it."""

    def describe(self) -> dict[str, str]:
        """What really executes the network, for a result's provenance."""
