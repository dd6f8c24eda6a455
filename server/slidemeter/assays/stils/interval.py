"""The interval of an sTILs value. It widens where the models are unsure or contradict each other.

Densities are lymphocytes per mm² of stroma. Margins apply to their square roots, on which scale
the error of a count is about the same for low and high values.
"""

import math
from collections.abc import Mapping

from slidemeter.assays.stils.census import AREA, Amounts, Kind, Zone

# The constants with which a cell model and a tissue model say that they were calibrated.
MARGIN = "interval_margin"
WIDENING = "interval_widening"
# The margin grows by this share for each µm/px beyond the cell model's own scale.
FULL_DETAIL_MPP = 0.5
COARSE_WIDENING = 0.4
# One area per cell stands for small lymphocytes and large plasma cells, and for every reader's eye.
CELL_AREA_DOUBT = 1.25
LEAST_SURE_STROMA_MM2 = 0.001


def is_calibrated(constants: Mapping[str, float]) -> bool:
    return MARGIN in constants and WIDENING in constants


def margin_for(constants: Mapping[str, float], mpp: float) -> float:
    """Without calibration nothing can be ruled out, so the margin has no end."""
    if not is_calibrated(constants):
        return math.inf
    return constants[MARGIN] * constants[WIDENING] * coarse_factor(mpp)


def coarse_factor(mpp: float) -> float:
    return 1 + COARSE_WIDENING * max(mpp - FULL_DETAIL_MPP, 0)


def density_interval(amounts: Amounts, margin: float) -> tuple[float, float]:
    """The models' own range, and a margin that is at least the chance error of so small a count."""
    low, high = plausible_densities(amounts)
    margin = max(margin, 1 / math.sqrt(amounts[Zone.DOUBTFUL_STROMA :, AREA].sum()))
    return max(math.sqrt(low) - margin, 0) ** 2, (math.sqrt(high) + margin) ** 2


def plausible_densities(amounts: Amounts) -> tuple[float, float]:
    """The least and the most, as doubtful stroma and doubtful cells are taken or left."""
    readings = [
        amounts[first:].sum(axis=0) for first in (Zone.DOUBTFUL_STROMA, Zone.PERHAPS_STROMA)
    ]
    if amounts[Zone.SURE_STROMA, AREA] >= LEAST_SURE_STROMA_MM2:
        readings.append(amounts[Zone.SURE_STROMA])
    low = min(each[Kind.SURE_LYMPHOCYTE] / each[AREA] for each in readings)
    # Tumour is most often missed among dense lymphocytes, whose stroma then seems remote.
    readings.append(amounts[Zone.REMOTE_STROMA :].sum(axis=0))
    high = max(each[Kind.PERHAPS_LYMPHOCYTE : AREA].sum() / each[AREA] for each in readings)
    # Tumour cells in "stroma" hint at a tumour of small, dark cells that passes for an infiltrate.
    contradiction = readings[0][Kind.TUMOUR] / max(readings[0][:AREA].sum(), 1)
    return float(low * (1 - contradiction)), float(high)
