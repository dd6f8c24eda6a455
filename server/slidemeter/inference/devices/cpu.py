"""The CPU as a device, which takes a tile at a time."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import Any

import slidemeter_kernels
from slidemeter.clock import Clock
from slidemeter.inference.devices.cores import usable_cores
from slidemeter.inference.manifest import Model
from slidemeter.inference.runner import open_runner
from slidemeter.inference.triton.target import TritonTarget
from slidemeter.slides import Pixels

# A large tile costs each thread 190 MB more, and each of a server's workers has a thread a core.
MOST_CORES_FOR_LARGE_TILES = 4


class Device:
    """Runs an assay's networks and kernels. Any thread may call it."""

    name = "cpu"
    batch_tiles = 1
    kernels: Any = slidemeter_kernels

    def __init__(self, models: Sequence[Model], triton: TritonTarget | None) -> None:
        with ExitStack() as stack:
            runners = (stack.enter_context(closing(open_runner(each, triton))) for each in models)
            self._runners = dict(zip((model.folder for model in models), runners, strict=True))
            self._closing = stack.pop_all()
        # Triton's buffers are made for the manifest's tiles.
        is_embedded = triton is None and not self.needs_one_shape
        self.takes_large_tiles = is_embedded and usable_cores() <= MOST_CORES_FOR_LARGE_TILES

    @property
    def needs_one_shape(self) -> bool:
        """A GPU plans its convolutions again whenever a shape changes, so all are of one size."""
        return any(runner.is_on_gpu for runner in self._runners.values())

    def batch_for(self, model: Model) -> int:
        """A network of fixed size takes one tile."""
        return 1 if model.fixed_size else self.batch_tiles

    @contextmanager
    def maps(self, model: Model, tiles: Sequence[Pixels], clock: Clock) -> Iterator[Any]:
        """The stacked maps of tiles of one size. Use `kernels` on them within the context."""
        with clock.stage("network"):
            (tile,) = tiles
            maps = self._runners[model.folder].run(tile)
        yield maps[None]

    def to_host(self, array: Any) -> Any:
        return array

    def tally(self, zones: Any, classes: Any, zone_count: int, class_count: int) -> Any:
        """From and to the host's arrays."""
        return self.kernels.tally(zones, classes, zone_count, class_count)

    def provenance(self) -> dict[str, str]:
        """Before a result is written: check the models again, and say what really ran."""
        return self._networks_facts() | {"kernels": self.name}

    def facts_of(self, model: Model) -> dict[str, str]:
        """What runs one of the networks."""
        return self._runners[model.folder].provenance()

    def close(self) -> None:
        self._closing.close()

    def _networks_facts(self) -> dict[str, str]:
        return in_common([runner.provenance() for runner in self._runners.values()])


def in_common(facts: Sequence[dict[str, str]]) -> dict[str, str]:
    """Where the runners differ, a fact lists each value."""
    return {name: ", ".join(dict.fromkeys(each[name] for each in facts)) for name in facts[0]}
