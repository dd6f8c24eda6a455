"""An image as a bag of tiles: the numbers that a network gives for each, and their objects."""

from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slidemeter.errors import ModelError
from slidemeter.inference.manifest import Model
from slidemeter.learning.attention import as_levels, from_log_odds, relative_attention
from slidemeter.pipeline.search import Search
from slidemeter.pipeline.stages import OpenImage, SearchArea
from slidemeter.pipeline.tiling import Tile
from slidemeter.pipeline.whole_tiles import TileFrame, TilePlacer
from slidemeter.preparation.coarse_map import ClassMap
from slidemeter.results.objects import Columns
from slidemeter.slides import Grid


def bag_of(image: OpenImage, grid: Grid, area: SearchArea, model: Model) -> list[Tile]:
    """The tiles that a slide model is given."""
    frame = TileFrame(image, grid, model.tile_px)
    return frame.tiles(TilePlacer(frame, area, model.tissue_share).on_grid())


def tile_values(search: Search) -> Iterator[NDArray[np.float32]]:
    """Each tile's row of values, in the order of the tiles."""
    with search.answers(partial(_on_host, search)) as batches:
        yield from chain.from_iterable(batches)


def attended_tiles(search: Search, image: OpenImage) -> tuple[Columns, ClassMap]:
    """A slide model's tiles as objects, and as a map whose `certainty` holds their attention."""
    model, grid = search.model, search.grid
    side, side_um = model.tile_px, model.tile_px * model.mpp
    logits, evidence = np.array([*tile_values(search)], float).reshape(-1, 2).T
    corners = np.array([(t.core.left, t.core.top) for t in search.tiles], np.int64).reshape(-1, 2)
    is_positive = (evidence > 0).astype(np.uint8)
    columns = TileFrame(image, grid, side).centres(corners) | {
        "on_edge": np.zeros(len(corners), bool),
        "side_um": np.full(len(corners), side_um),
        "attention": relative_attention(logits),
        "attention_logit": logits,
        "evidence": evidence,
        "class": np.array(model.classes, object)[is_positive],
        "confidence": from_log_odds(np.abs(evidence)),
    }
    cells, levels = np.zeros((2, -(-grid.height // side), -(-grid.width // side)), np.uint8)
    places = tuple((corners // side).T[::-1])
    cells[places], levels[places] = is_positive + 1, as_levels(logits)
    return columns, ClassMap(cells, side_um, model.classes, certainty=levels)


def _on_host(search: Search, tiles: list[Tile], maps: Any) -> NDArray[np.float32]:
    values: NDArray[np.float32] = search.engine.device.to_host(maps).reshape(len(tiles), -1)
    if not np.isfinite(values).all():
        raise ModelError(f"the network of '{search.model.name}' gives values that are not finite")
    return values
