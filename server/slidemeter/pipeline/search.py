"""One model's pass over a slide: blocks are decoded and run on a pool, and answered in order."""

from collections.abc import Callable, Generator
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from PIL import Image

from slidemeter.inference.manifest import Model
from slidemeter.inference.runner import Runner
from slidemeter.pipeline.clock import Clock
from slidemeter.pipeline.parallel import in_order
from slidemeter.pipeline.settings import Settings
from slidemeter.pipeline.tiling import Block, Tile, in_blocks
from slidemeter.slides import Grid, Pixels

Answer = TypeVar("Answer")
BLOCKS_AHEAD_PER_THREAD = 3


@dataclass(frozen=True)
class Search:
    """`on_done` is told how many more tiles are done. `colour_table` is for Pillow."""

    grid: Grid
    tiles: list[Tile]
    model: Model
    runner: Runner
    pool: Executor
    settings: Settings
    clock: Clock
    on_done: Callable[[int], None]
    colour_table: list[int] | None

    def answers(
        self, in_tile: Callable[[Tile, Pixels], Answer]
    ) -> closing[Generator[Answer, None, None]]:
        """What `in_tile`, on any thread, makes of each tile's maps."""
        return closing(self._answers(in_tile))

    def _answers(self, in_tile: Callable[[Tile, Pixels], Answer]) -> Generator[Answer, None, None]:
        def in_block(block: Block) -> list[Answer]:
            window, answers = block.window, []
            with self.clock.stage("decode"):
                pixels = self.grid.read(window)
                if self.colour_table:
                    pixels = np.asarray(Image.fromarray(pixels).point(self.colour_table))
            for tile in block.tiles:
                with self.clock.stage("network"):
                    maps = self.runner.run(pixels[tile.window.within(window)])
                with self.clock.stage("objects"):
                    answers.append(in_tile(tile, maps))
            return answers

        threads = self.settings.thread_count
        blocks = in_blocks(self.tiles, self.model, self.settings.block_size, threads)
        with closing(
            in_order(self.pool, in_block, blocks, BLOCKS_AHEAD_PER_THREAD * threads)
        ) as done:
            for answers in done:
                yield from answers
                self.on_done(len(answers))
