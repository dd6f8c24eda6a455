"""From a network's foreground and core maps to separate objects, on a finer grid."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from slidemeter_kernels._compile import Array, also_on_gpu, kernel, portable
from slidemeter_kernels._components import component_numbers
from slidemeter_kernels._geometry import box
from slidemeter_kernels._runs import runs_of_bits
from slidemeter_kernels._shapes import Shapes, grouping

Window = tuple[int, int, int, int]
_UNCLAIMED = -1
_OUTSIDE = -2
# Eight bytes of 0 or 1, times this, have those eight bits as their highest byte.
_BYTES_TO_BITS = 0x0102040810204080


@also_on_gpu
def separate_tiles(
    maps: Array,
    origins: Sequence[tuple[int, int]],
    thresholds: tuple[float, float],
    zoom: int,
    reach: int,
    window: Window | None = None,
) -> Shapes:
    """`separate_instances(tile, thresholds, zoom, reach, window)` for each of `maps`.

    Each tile's objects are moved to its (row, column) in `origins`.
    """
    tiles = (separate_instances(tile, thresholds, zoom, reach, window) for tile in maps)
    return Shapes.concatenate([tile.shifted(*at) for tile, at in zip(tiles, origins, strict=True)])


@also_on_gpu
def separate_instances(
    maps: Array,
    thresholds: tuple[float, float],
    zoom: int,
    reach: int,
    window: Window | None = None,
) -> Shapes:
    """Give each foreground pixel to the nearest core, at most `reach` steps away.

    `maps` is uint8 (2, rows, columns): foreground, then core. Both are enlarged `zoom` times,
    bilinearly, and are on from their `thresholds` (shares of 255). A core is a 4-connected part
    of the foreground in which the core map is on. Steps cross pixel sides, within the
    foreground, and a tie goes to the core pixel that comes first in raster order. So a pixel's
    fate depends only on what lies within `reach`, and a tile agrees with the whole.

    Objects are cut to `window` (top, left, bottom, right on the fine grid).
    """
    height, width = maps.shape[1] * zoom, maps.shape[2] * zoom
    top, left, bottom, right = window or (0, 0, height, width)
    foreground, core = (
        _enlarged_bits(np.ascontiguousarray(layer), _taps(zoom), least_level(share, zoom))
        for layer, share in zip(maps, thresholds, strict=True)
    )
    core &= foreground
    claimed = runs_of_bits(_grown(core, foreground, reach))
    seeds = runs_of_bits(core)
    pieces, cores = (component_numbers(runs, connectivity=1) for runs in (claimed, seeds))
    return Shapes.grouped(*_shared_out(claimed, pieces, seeds, cores, top, left, bottom, right))


def least_level(threshold: float, zoom: int) -> int:
    """A share of 255, on the scale of the enlarged maps."""
    return int(np.ceil(threshold * (255 * (2 * zoom) ** 2)))


@portable
def blend(position: int, zoom: int) -> tuple[int, int, int]:
    """A fine pixel's sources: the step from the near one to the far one, and their weights."""
    lean = 2 * (position % zoom) + 1 - zoom
    return min(max(lean, -1), 1), 2 * zoom - abs(lean), abs(lean)


@cache
def _taps(zoom: int) -> tuple[tuple[int, ...], ...]:
    """For each phase, the weights of three neighbours. Compiled code knows a tuple's length."""
    blends = (blend(phase, zoom) for phase in range(zoom))
    return tuple((other * (step < 0), own, other * (step > 0)) for step, own, other in blends)


@kernel
def _enlarged_bits(layer: Array, taps: tuple[tuple[int, ...], ...], level: int) -> Array:
    """The `mask_bits` of where the enlarged layer reaches `level`. Weights sum to (2 zoom)²."""
    (height, width), zoom = layer.shape, len(taps)
    words = np.empty((height * zoom, width * zoom // 64 + 1), np.uint64)
    blended, line = np.empty(width + 2, np.int32), np.zeros(64 * words.shape[1], np.uint8)
    eights, packed = line.view(np.uint64), words.view(np.uint8)
    for y in range(height * zoom):
        step, own, other = blend(y, zoom)
        near, far = layer[y // zoom], layer[min(max(y // zoom + step, 0), height - 1)]
        for x in range(width):
            blended[x + 1] = np.int32(own) * near[x] + np.int32(other) * far[x]
        blended[0], blended[width + 1] = blended[1], blended[width]
        for x in range(width):
            for phase in range(zoom):
                before, at, after = taps[phase]
                total = before * blended[x] + at * blended[x + 1] + after * blended[x + 2]
                line[x * zoom + phase] = np.int32(total) >= np.int32(level)
        bits = packed[y]
        for i in range(len(eights)):
            bits[i] = (eights[i] * np.uint64(_BYTES_TO_BITS)) >> np.uint64(56)
    return words


@kernel
def _grown(cores: Array, allowed: Array, reach: int) -> Array:
    """Both are `mask_bits`, whose clear last bits keep the rows apart. 64 pixels step at once."""
    height, row = cores.shape
    one, last, within = np.uint64(1), np.uint64(63), allowed.ravel()
    now = np.zeros((height + 2) * row, np.uint64)
    then = np.zeros_like(now)
    now[row:-row] = cores.ravel()
    for _ in range(reach):
        before, at, after, below = now[row - 1 :], now[row:], now[row + 1 :], now[2 * row :]
        grown = then[row:]
        for i in range(len(within)):
            beside = at[i] << one | at[i] >> one | before[i] >> last | after[i] << last
            grown[i] = (now[i] | at[i] | below[i] | beside) & within[i]
        now, then = then, now
    return now[row:-row].reshape(height, row)


@kernel
def _shared_out(
    runs: Array,
    pieces: Array,
    seeds: Array,
    cores: Array,
    top: int,
    left: int,
    bottom: int,
    right: int,
) -> tuple[Array, Array]:
    """The claimed `runs` within the window, cut where their core changes, and that core.

    `pieces` and `cores` number the components of `runs` and `seeds`. Only a piece that holds
    several cores is gone through pixel by pixel.
    """
    seed_pieces, run, area = np.empty_like(cores), 0, 0
    for seed in range(len(seeds)):
        while runs[run, 0] < seeds[seed, 0] or runs[run, 2] < seeds[seed, 2]:
            run += 1
        seed_pieces[seed] = pieces[run]
    for run in range(len(runs)):
        area += runs[run, 2] - runs[run, 1]
    run_order, run_offsets = grouping(pieces)
    seed_order, seed_offsets = grouping(seed_pieces)
    cut, owners, count = np.empty((area, 3), np.int32), np.empty(area, np.int64), 0
    for piece in range(len(run_offsets) - 1):
        own_runs = run_order[run_offsets[piece] : run_offsets[piece + 1]]
        own_seeds = seed_order[seed_offsets[piece] : seed_offsets[piece + 1]]
        owner, is_shared = cores[own_seeds[0]], False
        for seed in own_seeds:
            is_shared |= cores[seed] != owner
        if is_shared:
            nearest, y, x = _nearest_cores(runs[own_runs], seeds[own_seeds], cores[own_seeds])
        for run in own_runs:
            row, start, stop = runs[run, 0], max(runs[run, 1], left), min(runs[run, 2], right)
            while start < stop and top <= row < bottom:
                end = stop
                if is_shared:
                    owner, end = nearest[row - y, start - x], start + 1
                    while end < stop and nearest[row - y, end - x] == owner:
                        end += 1
                cut[count, 0], cut[count, 1], cut[count, 2], owners[count] = row, start, end, owner
                count, start = count + 1, end
    return cut[:count], owners[:count]


@kernel
def _nearest_cores(runs: Array, seeds: Array, cores: Array) -> tuple[Array, int, int]:
    """Breadth first, from seeds in raster order. Returns an image, and its first row and column."""
    top, left, bottom, right = box(runs, 0, len(runs))
    top, left, width = top - 1, left - 1, right - left + 2
    nearest = np.full((bottom - top + 1) * width, _OUTSIDE, np.int32)
    queue, head, tail = np.empty(len(nearest), np.uint32), 0, 0
    for run in range(len(runs)):
        first = (runs[run, 0] - top) * width - left
        for pixel in range(first + runs[run, 1], first + runs[run, 2]):
            nearest[np.uint64(pixel)] = _UNCLAIMED
    for seed in range(len(seeds)):
        first = (seeds[seed, 0] - top) * width - left
        for pixel in range(first + seeds[seed, 1], first + seeds[seed, 2]):
            nearest[np.uint64(pixel)], queue[np.uint64(tail)] = cores[seed], pixel
            tail += 1
    while head < tail:
        pixel, head = queue[np.uint64(head)], head + 1
        core = nearest[np.uint64(pixel)]
        for step in (-width, -1, 1, width):
            neighbour = np.uint64(pixel + step)
            if nearest[neighbour] == _UNCLAIMED:
                nearest[neighbour], queue[np.uint64(tail)] = core, neighbour
                tail += 1
    return nearest.reshape(-1, width), top, left
