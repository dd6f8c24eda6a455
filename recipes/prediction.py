"""A network's maps of whole images, from overlapping crops."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from recipes.atlas import Atlas, Images
from recipes.chance import DEVICE
from recipes.loop import reduced_precision

MARGIN_PX = 16
BATCH = 128 if DEVICE.type == "cuda" else 4
# From NCHW RGB to maps from 0 to 1, each at its own resolution.
Predictor = Callable[[Tensor], Sequence[Tensor]]


@torch.no_grad()
def predicted(
    images: Images, turns: Sequence[int], predictor: Predictor, side_px: int
) -> list[Atlas]:
    """An atlas for each of the maps. An image's maps are means over its number of quarter turns.

    An image with no turns is skipped, and its maps are zero.
    """
    step = side_px - 2 * MARGIN_PX
    atlases: list[Atlas] = []
    sizes_px = (images.sizes_um / images.mpp).round().long().tolist()
    for count in sorted({*turns} - {0}):
        crops = [
            (index, left, top)
            for index, (width, height) in enumerate(sizes_px)
            if turns[index] == count
            for top in range(0, height, step)
            for left in range(0, width, step)
        ]
        for start in range(0, len(crops), BATCH):
            batch = crops[start : start + BATCH]
            listed = torch.tensor(batch + batch[:1] * (BATCH - len(batch)), device=DEVICE)
            view = images.upright_view(listed[:, 0], listed[:, 1:] - MARGIN_PX, side_px)
            maps = _mean_of_turns(predictor, 255 * images.rgb.smooth(view), count)
            atlases = atlases or [_empty(each, side_px, sizes_px, images.mpp) for each in maps]
            for atlas, each in zip(atlases, maps, strict=True):
                _store(atlas, each, batch, side_px // each.shape[-1])
    return atlases


def _mean_of_turns(predictor: Predictor, rgb: Tensor, count: int) -> list[Tensor]:
    answers = []
    for turn in range(count):
        with reduced_precision():
            maps = predictor(rgb.rot90(turn, (2, 3)))
        answers.append([each.float().rot90(-turn, (2, 3)) for each in maps])
    return [torch.stack(each).mean(0) for each in zip(*answers, strict=True)]


def _empty(maps: Tensor, side_px: int, sizes_px: Sequence[Sequence[int]], mpp: float) -> Atlas:
    cell_px = side_px // maps.shape[-1]
    shapes = [[math.ceil(side / cell_px) for side in size[::-1]] for size in sizes_px]
    size = sum(rows * columns for rows, columns in shapes), maps.shape[1]
    pixels = torch.zeros(size, dtype=torch.uint8, device=DEVICE)
    return Atlas(pixels, shapes, [mpp * cell_px] * len(shapes))


def _store(atlas: Atlas, maps: Tensor, crops: Sequence[tuple[int, int, int]], cell_px: int) -> None:
    inner = slice(MARGIN_PX // cell_px, -MARGIN_PX // cell_px)
    levels = (255 * maps[:, :, inner, inner] + 0.5).byte().permute(0, 2, 3, 1)
    for (index, left, top), own in zip(crops, levels, strict=False):
        place = atlas.image(index)[top // cell_px :, left // cell_px :][: len(own), : len(own)]
        place.copy_(own[: place.shape[0], : place.shape[1]])
