"""Touching nuclei parted for a stack of tiles, which lie one below another in one image."""

from collections.abc import Sequence

from numba import cuda, int64

from slidemeter_kernels._compile import Array, portable
from slidemeter_kernels._separate import Window, blend, least_level
from slidemeter_kernels.cuda._components import first_runs
from slidemeter_kernels.cuda._launch import Kernel, xp
from slidemeter_kernels.cuda._runs import label_runs, mask_runs, painted
from slidemeter_kernels.cuda._shapes import DeviceShapes

# Otherwise a pixel's depth is its steps from a core.
_UNCLAIMED = -1
_BACKGROUND = -2
_NO_SEED = 2**31 - 1


def separate_instances(
    maps: Array,
    thresholds: tuple[float, float],
    zoom: int,
    reach: int,
    window: Window | None = None,
) -> DeviceShapes:
    return separate_tiles(maps[None], [(0, 0)], thresholds, zoom, reach, window)


def separate_tiles(
    maps: Array,
    origins: Sequence[tuple[int, int]],
    thresholds: tuple[float, float],
    zoom: int,
    reach: int,
    window: Window | None = None,
) -> DeviceShapes:
    maps = xp.ascontiguousarray(maps)
    height, width = maps.shape[2] * zoom, maps.shape[3] * zoom
    top, left, bottom, right = window or (0, 0, height, width)
    # A clear border keeps the tiles apart, and every neighbour inside the image.
    framed = len(maps), height + 2, width + 2
    depths = xp.full(framed, _BACKGROUND, xp.int32)
    levels = (least_level(threshold, zoom) for threshold in thresholds)
    _enlarge_and_threshold(len(maps) * height * width, maps, zoom, *levels, depths)

    depths = depths.reshape(-1, width + 2)
    cores = mask_runs(depths == 0)
    seeds = painted(cores, xp.arange(1, len(cores) + 1, dtype=xp.int32), depths.shape)
    for depth in range(reach):
        _grow(depths.size, width + 2, depth, depths.ravel(), seeds.ravel())

    owners = xp.zeros(len(cores) + 1, xp.int32)
    owners[1:] = first_runs(cores, connectivity=1) + 1
    labels = owners[seeds.reshape(framed)[:, 1:-1, 1:-1][:, top:bottom, left:right]]
    count, rows, columns = labels.shape
    runs, values = label_runs(labels.reshape(count * rows, columns))
    moves = [(y + top - i * rows, x + left, x + left) for i, (y, x) in enumerate(origins)]
    return DeviceShapes.grouped(runs + xp.asarray(moves, xp.int32)[runs[:, 0] // rows], values)


@portable
def _enlarged(layer: Array, y: int, x: int, zoom: int) -> int:
    down, own_row, other_row = blend(y, zoom)
    across, own_column, other_column = blend(x, zoom)
    row, column = y // zoom, x // zoom
    far_row = min(max(row + down, 0), layer.shape[0] - 1)
    far_column = min(max(column + across, 0), layer.shape[1] - 1)
    near = own_row * int64(layer[row, column]) + other_row * int64(layer[far_row, column])
    far = own_row * int64(layer[row, far_column]) + other_row * int64(layer[far_row, far_column])
    level: int = own_column * near + other_column * far
    return level


@Kernel
def _enlarge_and_threshold(
    count: int, maps: Array, zoom: int, foreground: int, core: int, depths: Array
) -> None:
    height, width = maps.shape[2] * zoom, maps.shape[3] * zoom
    for pixel in range(cuda.grid(1), count, cuda.gridsize(1)):
        line, x = pixel // width, pixel % width
        tile, y = line // height, line % height
        if _enlarged(maps[tile, 0], y, x, zoom) >= foreground:
            is_core = _enlarged(maps[tile, 1], y, x, zoom) >= core
            depths[tile, y + 1, x + 1] = 0 if is_core else _UNCLAIMED


@Kernel
def _grow(count: int, width: int, depth: int, depths: Array, seeds: Array) -> None:
    """One step. Only pixels at `depth` are sources, and this launch changes none of those."""
    for pixel in range(cuda.grid(1), count, cuda.gridsize(1)):
        if depths[pixel] == _UNCLAIMED:
            earliest = _NO_SEED
            for neighbour in (pixel - width, pixel - 1, pixel + 1, pixel + width):
                if depths[neighbour] == depth:
                    earliest = min(earliest, seeds[neighbour])
            if earliest != _NO_SEED:
                depths[pixel], seeds[pixel] = depth + 1, earliest
