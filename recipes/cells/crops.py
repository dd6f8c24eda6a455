"""Batches of varied crops for the networks of nuclei."""

from torch import Tensor

from recipes.cells.labels import SURROUNDINGS_UM
from recipes.cells.lookalikes import with_cytoplasm, with_deposits, with_nucleoli
from recipes.chance import happens
from recipes.variation import degraded, density_of, light_through, restained

ROUND_CELL_SHARE = 0.2
NUCLEOLI_SHARE = 0.25
DEPOSIT_SHARE = 0.15
MOST_BLUR_PX = 2.0


def varied(
    rgb: Tensor, outlines: Tensor, surroundings: Tensor, is_enlarged: Tensor, has_outlines: Tensor
) -> tuple[Tensor, Tensor]:
    """Crops with lookalikes, as another lab would show them, and which ones' cells were altered.

    `outlines` are the foreground and the core. Nothing is drawn into a crop that has none.
    """
    count, foreground, core = len(rgb), outlines[:, :1], outlines[:, 1:2]
    is_round = happens(count, ROUND_CELL_SHARE) & has_outlines
    is_vesicular = happens(count, NUCLEOLI_SHARE) & has_outlines & is_enlarged
    density = with_nucleoli(density_of(rgb), core, is_vesicular)
    density = with_cytoplasm(density, foreground, surroundings * (255 * SURROUNDINGS_UM), is_round)
    has_deposits = happens(count, DEPOSIT_SHARE) & has_outlines
    density = with_deposits(restained(density), foreground, has_deposits)
    return degraded(light_through(density), MOST_BLUR_PX), is_round | is_enlarged
