"""Whole data sets on the training device, and random views of them.

Places are (x, y) in µm from an image's corner, so pixels and labels may differ in resolution.
Nothing here waits for the device, which lets a whole training step run as one CUDA graph.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from recipes.chance import DEVICE, happens, uniform
from recipes.datasets import Sample

# Some views are folded into a square of this side, as the smallest images always are.
SMALLEST_IMAGE_UM = 32.0


class View(NamedTuple):
    """For each crop its image, and for each of its pixels a place in that image."""

    images: Tensor
    places_um: Tensor

    def every(self, step: int) -> "View":
        """The centres of cells of `step` pixels, for an even `step`."""
        before, after = (
            self.places_um[:, start::step, start::step] for start in (step // 2 - 1, step // 2)
        )
        return View(self.images, (before + after) / 2)


class Atlas:
    """uint8 images of any sizes and scales, each (rows, columns, channels), in one tensor."""

    def __init__(self, pixels: Tensor, shapes: Sequence[Sequence[int]], mpps: Sequence[float]):
        self.pixels, self.shapes, self.mpps = pixels, shapes, mpps
        self.starts = np.cumsum([0, *(rows * columns for rows, columns in shapes)])
        self._starts = torch.tensor(self.starts, device=DEVICE)
        self._sizes = torch.tensor([shape[::-1] for shape in shapes], device=DEVICE)
        self._mpps = torch.tensor(mpps, device=DEVICE)

    @classmethod
    def of(cls, images: Sequence[NDArray[Any]], mpps: Sequence[float]) -> "Atlas":
        rows = [torch.from_numpy(np.atleast_3d(image)).flatten(0, 1) for image in images]
        return cls(
            torch.cat([each.to(DEVICE) for each in rows]), [i.shape[:2] for i in images], mpps
        )

    def image(self, index: int) -> Tensor:
        pixels = self.pixels[self.starts[index] : self.starts[index + 1]]
        return pixels.view(*self.shapes[index], -1)

    def nearest(self, view: View) -> Tensor:
        """(crops, rows, columns, channels), as stored."""
        return self._at(view, self._in_pixels(view).long())

    def smooth(self, view: View) -> Tensor:
        """(crops, channels, rows, columns) from 0 to 1, interpolated."""
        places = self._in_pixels(view) - 0.5
        first = places.floor()
        across, down = (places - first).split(1, -1)
        x, y = first.long().unbind(-1)
        corners = [
            self._at(view, torch.stack([x + right, y + below], -1)).float()
            for below in (0, 1)
            for right in (0, 1)
        ]
        top, bottom = corners[0].lerp(corners[1], across), corners[2].lerp(corners[3], across)
        return (top.lerp(bottom, down) / 255).permute(0, 3, 1, 2)

    def _in_pixels(self, view: View) -> Tensor:
        return view.places_um / self._mpps[view.images].view(-1, 1, 1, 1)

    def _at(self, view: View, places: Tensor) -> Tensor:
        sizes = self._sizes[view.images].view(-1, 1, 1, 2)
        x, y = places.clamp(min=0).minimum(sizes - 1).unbind(-1)
        return self.pixels[self._starts[view.images].view(-1, 1, 1) + y * sizes[..., 0] + x]


class Images:
    """The pixels of some samples, ready to be viewed at about `mpp`."""

    def __init__(self, samples: Sequence[Sample], mpp: float) -> None:
        self.samples, self.mpp = samples, mpp
        self.rgb = Atlas.of(*zip(*(_for_interpolation(each, mpp) for each in samples), strict=True))
        sizes = [np.multiply(each.rgb.shape[1::-1], each.mpp) for each in samples]
        self.sizes_um = torch.tensor(np.array(sizes), dtype=torch.float32, device=DEVICE)

    def odds(self, shares: Mapping[str, float], held_out: int | None) -> Tensor:
        """Running totals of each image's chance: its set's share, split by the root of its area."""
        weights = self.sizes_um.prod(1).sqrt().cpu().numpy()
        weights *= [held_out is None or each.fold != held_out for each in self.samples]
        sources, chances = np.array([each.source for each in self.samples]), np.zeros(len(weights))
        for source, share in shares.items():
            own = weights * (sources == source)
            chances += share * own / max(own.sum(), 1e-9)
        return torch.tensor(np.cumsum(chances) / chances.sum(), dtype=torch.float32, device=DEVICE)

    def random_view(self, odds: Tensor, offsets_px: Tensor, folded_share: float = 0) -> View:
        """Crops in any pose. `offsets_px` is each pixel's (x, y) from its crop's centre."""
        count, side = offsets_px.shape[:2]
        images = torch.searchsorted(odds, torch.rand(count, device=DEVICE) * 0.999999)
        sizes = self.sizes_um[images].view(-1, 1, 1, 2)
        windows = torch.where(happens(count, folded_share), SMALLEST_IMAGE_UM, sizes).minimum(sizes)
        corners = torch.rand_like(sizes) * (sizes - windows)
        margins = (windows / 2).clamp(max=0.3 * side * self.mpp)
        centres = margins + torch.rand_like(sizes) * (windows - 2 * margins)
        angles = uniform(count, 0, 2 * math.pi)
        x, y = (offsets_px * self.mpp).split(1, -1)
        x = torch.where(happens(count, 0.5), x, -x)
        turned = [x * angles.cos() - y * angles.sin(), x * angles.sin() + y * angles.cos()]
        return View(images, corners + mirrored(centres + torch.cat(turned, -1), windows))

    def upright_view(self, images: Tensor, corners_px: Tensor, side: int) -> View:
        offsets = corners_px.view(-1, 1, 1, 2) + offsets_of(side) + side / 2
        return View(images, mirrored(offsets * self.mpp, self.sizes_um[images].view(-1, 1, 1, 2)))


def offsets_of(side: int) -> Tensor:
    """(1, side, side, 2): each pixel's (x, y) from the centre of its square."""
    steps = torch.arange(side, device=DEVICE) - (side - 1) / 2
    return torch.stack(torch.meshgrid(steps, steps, indexing="xy"), -1)[None]


def zoomed(side: int, log_zooms: Tensor) -> Tensor:
    """Offsets under which each crop's tissue looks larger, and is a little stretched."""
    stretch = (torch.rand((len(log_zooms), 1, 1, 2), device=DEVICE) - 0.5) * 0.14
    return offsets_of(side) * (stretch - log_zooms).exp()


def mirrored(places: Tensor, sizes: Tensor) -> Tensor:
    return sizes - (places.remainder(2 * sizes) - sizes).abs()


def _for_interpolation(sample: Sample, mpp: float) -> tuple[NDArray[Any], float]:
    """Bilinear reading blurs a coarse image and aliases a fine one, so both are prepared."""
    if sample.mpp > 0.75 * mpp:
        larger = cv2.resize(sample.rgb, None, fx=2, fy=2, interpolation=cv2.INTER_CUBIC)
        return larger, sample.mpp / 2
    return cv2.GaussianBlur(sample.rgb, (0, 0), 0.22 * mpp / sample.mpp), sample.mpp
