"""One model's pass over a slide: blocks are decoded and run on a pool, and answered in order."""

from collections.abc import Callable, Generator
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypeVar

from slidemeter.clock import Clock
from slidemeter.errors import DeviceError
from slidemeter.inference.devices.cpu import Device
from slidemeter.inference.manifest import Model
from slidemeter.pipeline.parallel import in_order
from slidemeter.pipeline.tiling import Block, Tile, in_batches, in_blocks
from slidemeter.slides import Grid, Pixels

Answer = TypeVar("Answer")
Finished = TypeVar("Finished")
InTiles = Callable[[list[Tile], Pixels], Answer]
BLOCKS_AHEAD_PER_THREAD = 3


class Engine(NamedTuple):
    """What does the work: a device, and a pool of threads that each decode a block at a time."""

    device: Device
    pool: Executor
    threads: int
    block_px: int | None


@dataclass(frozen=True)
class Search:
    """A model's pass over its tiles. `on_done` is told how many more of them are done."""

    grid: Grid
    tiles: list[Tile]
    model: Model
    engine: Engine
    clock: Clock
    on_done: Callable[[int], None] = lambda count: None
    recolour: Callable[[Pixels], Pixels] | None = None

    def answers(self, in_tiles: InTiles[Answer]) -> closing[Generator[Answer, None, None]]:
        """What `in_tiles`, on any thread, makes of each batch of tiles and their maps."""
        return self.finished(in_tiles, lambda answer: answer)

    def finished(
        self, in_tiles: InTiles[Answer], on_host: Callable[[Answer], Finished]
    ) -> closing[Generator[Finished, None, None]]:
        """The `answers`, each finished by `on_host` in its thread once the device is free again."""
        return closing(self._answers(partial(self._in_block, in_tiles, on_host)))

    def _answers(
        self, in_block: Callable[[Grid, Block], list[Answer]]
    ) -> Generator[Answer, None, None]:
        device, pool, threads, block_px = self.engine
        blocks = in_blocks(self.tiles, self.model, block_px, threads, device.batch_tiles)
        grid = self.grid.for_reading(block.window for block in blocks)
        work, ahead = partial(in_block, grid), BLOCKS_AHEAD_PER_THREAD * threads
        with closing(in_order(pool, work, blocks, ahead)) as done:
            for block, answers in zip(blocks, done, strict=True):
                yield from answers
                self.on_done(len(block.tiles))

    def _in_block(
        self,
        in_tiles: InTiles[Answer],
        on_host: Callable[[Answer], Finished],
        grid: Grid,
        block: Block,
    ) -> list[Finished]:
        window, device = block.window, self.engine.device
        with self.clock.stage("decode"):
            pixels = grid.read(window)
        if self.recolour:
            with self.clock.stage("colour"):
                pixels = self.recolour(pixels)
        answers: list[Finished] = []
        for tiles in in_batches(block, grid, 1 if self.model.fixed_size else device.batch_tiles):
            parts = [pixels[tile.window.within(window)] for tile in tiles]
            begun = self._in_batch(in_tiles, tiles, parts)
            with self.clock.stage("objects"):
                answers += map(on_host, begun)
        return answers

    def _in_batch(
        self, in_tiles: InTiles[Answer], tiles: list[Tile], parts: list[Pixels]
    ) -> list[Answer]:
        device = self.engine.device
        try:
            with device.maps(self.model, parts, self.clock) as maps, self.clock.stage("objects"):
                return [in_tiles(tiles, maps)]
        except MemoryError as error:
            if len(tiles) == 1:
                raise DeviceError(f"{device.name}: no memory for one tile: {error}") from error
        maps, half = None, len(tiles) // 2
        device.batch_tiles = min(device.batch_tiles, half)
        first = self._in_batch(in_tiles, tiles[:half], parts[:half])
        return first + self._in_batch(in_tiles, tiles[half:], parts[half:])
