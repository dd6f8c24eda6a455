"""A model's further maps, read under each object. They give the object its class."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from slidemeter.pipeline.tiling import Tile
from slidemeter.results.objects import Columns
from slidemeter.slides import Pixels
from slidemeter_kernels import Shapes


def likeliest_class(names: Sequence[str], probabilities: NDArray[np.float64]) -> Columns:
    """The columns `class` and `class_probability`, from a row of probabilities per object."""
    likeliest = np.array(names)[probabilities.argmax(axis=1)]
    return {"class": likeliest, "class_probability": probabilities.max(axis=1)}


class Samples(NamedTuple):
    """The maps' values at some of the network's pixels, and the object that covers each pixel.

    A pixel is read in the tile whose core holds it, so seams change no object's mean. `places`
    are rows and columns, as one number each. `values` is (maps, pixels).
    """

    places: NDArray[np.int64]
    owners: NDArray[np.intp]
    values: Pixels

    @classmethod
    def none(cls, map_count: int) -> Self:
        return cls(np.empty(0, np.int64), np.empty(0, np.intp), np.empty((map_count, 0), np.uint8))

    @classmethod
    def read(cls, shapes: Shapes, zoom: int, tiles: Sequence[Tile], maps: Pixels) -> Self:
        """Under the shapes, from the stacked maps of a batch of tiles, which lie alike."""
        owners, rows, columns = _pixels_of(shapes, zoom)
        first, lefts = tiles[0], np.array([tile.core.left for tile in tiles])
        index = np.searchsorted(lefts, columns, "right") - 1
        across = columns - lefts[index]
        in_core = (rows < first.core.bottom) & (across < first.core.width)
        y = rows[in_core] - first.window.top
        x = across[in_core] + first.core.left - first.window.left
        values = maps.swapaxes(0, 1)[:, index[in_core], y, x]
        return cls(_places(rows, columns)[in_core], owners[in_core], values)

    @classmethod
    def joined(cls, parts: Sequence["Samples"]) -> Self:
        """Each pixel once, in the order that `under` needs."""
        places, owners, values = (
            np.concatenate(each, axis=-1) for each in zip(*parts, strict=True)
        )
        places, firsts = np.unique(places, return_index=True)
        return cls(places, owners[firsts], values[:, firsts])

    def under(self, shapes: Shapes, zoom: int) -> Self:
        """Of joined samples, those that lie under other shapes, which then own them."""
        if not len(self.places):
            return self
        owners, rows, columns = _pixels_of(shapes, zoom)
        places = _places(rows, columns)
        index = np.minimum(np.searchsorted(self.places, places), len(self.places) - 1)
        is_read = self.places[index] == places
        return type(self)(places[is_read], owners[is_read], self.values[:, index[is_read]])

    def means(self, object_count: int) -> NDArray[np.float64]:
        """For each object, each map's mean, from 0 to 1. The sums are whole, and so exact."""
        counts = np.maximum(np.bincount(self.owners, minlength=object_count), 1)
        sums = [np.bincount(self.owners, each, object_count) for each in self.values]
        return np.asarray(np.column_stack(sums) / (255 * counts[:, None]))


def _pixels_of(shapes: Shapes, zoom: int) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """The owner, row and column of each network pixel whose first shape pixel is in a shape."""
    is_first = shapes.runs[:, 0] % zoom == 0
    rows, starts, stops = -(-shapes.runs[is_first].T.astype(np.int64) // zoom)
    lengths = stops - starts
    columns = np.arange(lengths.sum()) + np.repeat(stops - np.cumsum(lengths), lengths)
    return np.repeat(shapes.owners()[is_first], lengths), np.repeat(rows, lengths), columns


def _places(rows: NDArray[np.int64], columns: NDArray[np.int64]) -> NDArray[np.int64]:
    return rows << 32 | columns
