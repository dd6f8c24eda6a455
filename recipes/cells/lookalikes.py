"""What the labelled sets lack, drawn into them: round cells, giant nuclei, pigment and keratin.

Crops are optical densities, NCHW. Only the chosen ones are changed.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from recipes.atlas import zoomed
from recipes.chance import DEVICE, colour, constant, happens, noise_field, uniform

# Optical densities: melanin, haemosiderin, dust or carbon, keratin, and keratohyalin.
_DEPOSITS = (
    (0.55, 0.85, 1.1),
    (0.3, 0.62, 1.15),
    (1.2, 1.2, 1.15),
    (0.15, 1.1, 0.55),
    (0.9, 1.2, 0.5),
)
_DEPOSIT_ODDS = 0.35, 0.6, 0.75, 0.9
_KERATOHYALIN = 4
BULGED_SHARE = 0.12


class Enlargement(NamedTuple):
    """The share of crops that are enlarged, and by how much. e to the 0.95 reaches 400 µm²."""

    share: float
    log_zooms: tuple[float, float]


def enlarged_offsets(count: int, side: int, enlargement: Enlargement) -> tuple[Tensor, Tensor]:
    """Offsets for a view in which some crops are enlarged, wholly or in one place."""
    is_enlarged, is_bulged = happens(count, enlargement.share), happens(count, BULGED_SHARE)
    usual, large = uniform(count, -0.17, 0.15), uniform(count, *enlargement.log_zooms)
    offsets = zoomed(side, torch.where(is_enlarged, large, usual))
    for _ in range(2):
        from_lens = offsets - (torch.rand((count, 1, 1, 2), device=DEVICE) - 0.5) * 0.7 * side
        bell = (-0.5 * from_lens.square().sum(3, keepdim=True) / uniform(count, 16, 30) ** 2).exp()
        offsets = offsets - from_lens * bell * uniform(count, 0.3, 0.6) * (is_bulged & ~is_enlarged)
    return offsets, is_enlarged | is_bulged


def with_cytoplasm(
    density: Tensor, foreground: Tensor, surroundings_um: Tensor, is_chosen: Tensor
) -> Tensor:
    """Round cells: a rim of grainy cytoplasm that is nearly as dark as the nucleus, then a gap."""
    count, _, side, _ = density.shape
    widths_um = uniform(count, 1.0, 3.5) * (1 + 0.35 * noise_field(count, side, 14))
    cell = torch.sigmoid((widths_um - surroundings_um) * uniform(count, 2, 6)).maximum(foreground)
    nuclear = _mean_within(density, foreground)
    eosin = colour(0.45, 1.45, 0.95) * nuclear.mean(1, keepdim=True)
    dye = nuclear.lerp(eosin, uniform(count, 0, 0.9))
    grains = (noise_field(count, side, 2) * uniform(count, 0.03, 0.25)).exp()
    uneven = (0.2 * noise_field(count, side, 16)).exp()
    cytoplasm = 0.35 * density + dye * uniform(count, 0.25, 0.62) * uneven * grains
    between = density * (uniform(count, -0.3, 0.9).clamp(min=0.03))
    drawn = between.lerp(cytoplasm, cell).lerp(density, foreground)
    return torch.where(is_chosen, drawn, density)


def with_nucleoli(density: Tensor, core: Tensor, is_chosen: Tensor) -> Tensor:
    """Vesicular nuclei: cleared chromatin within a dark rim, and large nucleoli."""
    count, _, side, _ = density.shape
    field = torch.where(
        happens(count, 0.5), noise_field(count, side, 7), noise_field(count, side, 12)
    )
    spots = torch.sigmoid((field - uniform(count, 0.8, 1.5)) * 7) * core
    nucleolus = (
        _mean_within(density, core) * uniform(count, 1.1, 1.9) * uniform(count, 0.85, 1.15, 3)
    )
    cleared = density * (1 - core * uniform(count, 0.1, 0.55))
    return torch.where(is_chosen, cleared.lerp(nucleolus, spots), density)


def with_deposits(density: Tensor, foreground: Tensor, is_chosen: Tensor) -> Tensor:
    """Clumps and granules between the nuclei. Half have the very shapes of other crops' nuclei."""
    count, _, side, _ = density.shape
    kinds = torch.searchsorted(constant(_DEPOSIT_ODDS), torch.rand(count, device=DEVICE))
    dye = constant(_DEPOSITS)[kinds].view(count, 3, 1, 1) * uniform(count, 0.9, 1.1, 3)
    broad = torch.where(
        happens(count, 0.5), noise_field(count, side, 11), noise_field(count, side, 22)
    )
    fine = noise_field(count, side, 2.5)
    clumps = torch.sigmoid((broad + fine * uniform(count, 0, 0.4) - uniform(count, 0.8, 1.8)) * 9)
    borrowed = foreground.roll(1, 0) * torch.sigmoid(8 * noise_field(count, side, 40))
    granules = torch.sigmoid((fine - 1.2) * 6) * torch.sigmoid((broad - 0.5) * 3)
    cover = torch.where(happens(count, 0.5), clumps, borrowed)
    is_granular = (kinds.view(-1, 1, 1, 1) == _KERATOHYALIN) | happens(count, 0.1)
    cover = torch.where(is_granular, granules, cover) * (1 - foreground * uniform(count, 0.7, 1))
    deposit = dye * uniform(count, 0.7, 1.9) * (fine * uniform(count, 0, 0.3)).exp()
    drawn = density + cover * (deposit - density * uniform(count, 0.3, 1))
    return torch.where(is_chosen, drawn, density)


def _mean_within(density: Tensor, mask: Tensor) -> Tensor:
    return (density * mask).sum((2, 3), keepdim=True) / (mask.sum((2, 3), keepdim=True) + 1)
