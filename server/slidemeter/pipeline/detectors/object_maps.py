"""What a model says of each object besides its place: its class, and its embedding."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

import slidemeter_kernels as kernels
from slidemeter.inference.manifest import Model
from slidemeter.pipeline.tiling import Tile
from slidemeter.results.objects import HIGHEST_PROBABILITY, Columns
from slidemeter.slides import Pixels

# For each object, the sum of each of a model's cell values over its pixels, and their number.
Sums = NDArray[np.int64]


def likeliest_class(names: Sequence[Any], probabilities: NDArray[np.float64]) -> Columns:
    """The columns `class` and `class_probability`, from a row of probabilities per object."""
    likeliest = np.array(names)[probabilities.argmax(axis=1)]
    return {"class": likeliest, "class_probability": probabilities.max(axis=1)}


def cell_fields(model: Model) -> list[tuple[str, Any]]:
    """The name and Arrow type of each column that `cell_columns` gives."""
    fields = [("class", "string"), ("class_probability", "float64")] if model.cell_classes else []
    if model.embedding_size:
        fields.append(("embedding", pa.list_(pa.uint8(), model.embedding_size)))
    return fields


def cell_sums(model: Model, shapes: kernels.Shapes, tiles: Sequence[Tile], packed: Pixels) -> Sums:
    """Over the pixels in these tiles' cores. `packed` has their planes of cell values."""
    if not model.cell_values:
        return np.zeros((len(shapes), 1), np.int64)
    count, _, rows, columns = packed.shape
    cells = packed.reshape(count, rows // model.cell_px, columns // model.cell_px, -1)
    origins = np.array([tile.window[:2] for tile in tiles]) * model.zoom
    cores = np.array([tile.core for tile in tiles]) * model.zoom
    sums = kernels.pool_cells(shapes, cells, model.cell_px * model.zoom, origins, cores)
    return sums[:, [*range(model.cell_values), -1]]


def cell_columns(model: Model, sums: Sums) -> Columns:
    """Each object's class, by probabilities that add up to 1, and its mean embedding."""
    classes, embedding, pixels = np.split(sums, [len(model.cell_classes), -1], axis=1)
    columns: Columns = {}
    if model.cell_classes:
        shares = classes / np.maximum(classes.sum(axis=1, keepdims=True), 1)
        shares = np.minimum(shares, HIGHEST_PROBABILITY)
        columns = likeliest_class([name.encode() for name in model.cell_classes], shares)
    if model.embedding_size:
        columns["embedding"] = ((embedding + pixels // 2) // np.maximum(pixels, 1)).astype(np.uint8)
    return columns
