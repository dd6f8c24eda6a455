"""One model's pass over a slide: blocks are decoded and run on a pool, and answered in order."""

from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, TypeVar

from slidemeter.clock import Clock
from slidemeter.errors import DeviceError
from slidemeter.inference.devices.cpu import Device
from slidemeter.inference.manifest import Model
from slidemeter.pipeline.parallel import in_order
from slidemeter.pipeline.tiling import Block, Tile, alike_in, in_blocks, in_whole_window, plan_tiles
from slidemeter.preparation.coarse_map import CoarseMap
from slidemeter.slides import Grid, Pixels

Answer = TypeVar("Answer")
Finished = TypeVar("Finished")
InTiles = Callable[[list[Tile], Pixels], Answer]
BLOCKS_AHEAD_PER_THREAD = 3
# With less tissue than this many tiles hold, larger ones would leave cores idle.
LARGE_TILES_FROM = 32


class Engine(NamedTuple):
    """What does the work: a device, and a pool of threads that each decode a block at a time."""

    device: Device
    pool: Executor
    threads: int
    block_px: int | None


def planned(
    grid: Grid, wanted: CoarseMap, model: Model, device: Device
) -> tuple[Model, list[Tile]]:
    """The model with the side of tile that suits the job and the device, and its tiles.

    A tile of twice the side has half the share of halo, and in int8 takes what one did in fp32.
    """
    tile_count = wanted.cells.sum() * (wanted.cell_um / grid.mpp / model.tile_px) ** 2
    if device.takes_large_tiles and model.int8_sha256 and tile_count >= LARGE_TILES_FROM:
        model = model if model.fixed_size else replace(model, tile_px=2 * model.tile_px)
    return model, list(plan_tiles(grid, wanted, model, may_part=not device.needs_one_shape))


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
        return closing(self._answers(partial(self._in_blocks, in_tiles, on_host)))

    def _answers(
        self, in_turn: Callable[[Grid, list[Block]], list[Answer]]
    ) -> Generator[Answer, None, None]:
        (device, pool, threads, block_px), tiles = self.engine, self.tiles
        if device.needs_one_shape:
            tiles = [in_whole_window(tile, self.grid, self.model) for tile in tiles]
        # A thread takes a batch of tiles, which need not be neighbours, or else one block.
        count = device.batch_tiles
        blocks = in_blocks(tiles, self.model, block_px if count == 1 else None)
        shares = [blocks[start : start + count] for start in range(0, len(blocks), count)]
        grid = self.grid.for_reading(block.window for block in blocks)
        work, ahead = partial(in_turn, grid), BLOCKS_AHEAD_PER_THREAD * threads
        with closing(in_order(pool, work, shares, ahead)) as done:
            for share, answers in zip(shares, done, strict=True):
                yield from answers
                self.on_done(sum(len(block.tiles) for block in share))

    def _in_blocks(
        self,
        in_tiles: InTiles[Answer],
        on_host: Callable[[Answer], Finished],
        grid: Grid,
        blocks: list[Block],
    ) -> list[Finished]:
        tiles = [tile for block in blocks for tile in block.tiles]
        parts = [part for block in blocks for part in self._decoded(grid, block)]
        answers: list[Finished] = []
        for begun in self._in_batches(in_tiles, tiles, parts):
            with self.clock.stage("objects"):
                answers += map(on_host, begun)
        return answers

    def _decoded(self, grid: Grid, block: Block) -> list[Pixels]:
        with self.clock.stage("decode"):
            pixels = grid.read(window := block.window)
        if self.recolour:
            with self.clock.stage("colour"):
                pixels = self.recolour(pixels)
        return [pixels[tile.window.within(window)] for tile in block.tiles]

    def _in_batches(
        self, in_tiles: InTiles[Answer], tiles: list[Tile], parts: list[Pixels]
    ) -> Iterator[list[Answer]]:
        """Running out of memory halves the device's batch."""
        device = self.engine.device
        while tiles:
            size = device.batch_for(self.model)
            try:
                begun = self._in_batch(in_tiles, tiles[:size], parts[:size])
            except MemoryError as error:
                if size == 1:
                    raise DeviceError(f"{device.name}: no memory for one tile: {error}") from error
                device.batch_tiles = min(device.batch_tiles, size // 2)
            else:
                tiles, parts = tiles[size:], parts[size:]
                yield begun

    def _in_batch(
        self, in_tiles: InTiles[Answer], tiles: list[Tile], parts: list[Pixels]
    ) -> list[Answer]:
        device = self.engine.device
        with device.maps(self.model, parts, self.clock) as maps, self.clock.stage("objects"):
            return [in_tiles(tiles[alike], maps[alike]) for alike in alike_in(tiles, self.grid)]
