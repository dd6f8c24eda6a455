"""The size and shape parameters of one group of nuclei (Haghofer et al., Table 1)."""

import math

import numpy as np
from numpy.typing import NDArray

from slidemeter.assays.findings import NOT_VALIDATED, Quantity

LARGEST_NUCLEUS_UM2 = 2000.0

Values = NDArray[np.float64]
Statistics = dict[str, float | None]


_LARGE_UM2 = {"area_above_37_8_um2_percent": 37.8, "area_above_50_3_um2_percent": 50.3}
_INDENTED = {f"solidity_below_0_{limit}_percent": limit / 1000 for limit in (913, 936, 943)}

SIZE = (
    Quantity("area_sd_um2", "Area, SD (µm²)", 2),
    Quantity("area_mean_um2", "Area, mean (µm²)", 2),
    Quantity("area_median_um2", "Area, median (µm²)", 2),
    Quantity("area_p90_um2", "Area, 90th percentile (µm²)", 2),
    Quantity("area_p90_over_median", "Area, 90th percentile over median", 2),
    Quantity("area_largest_tenth_mean_um2", "Area, mean of the largest 10% (µm²)", 2),
    Quantity("area_max_um2", "Area, maximum (µm²)", 2),
    *(Quantity(key, f"Area above {limit} µm² (%)", 1) for key, limit in _LARGE_UM2.items()),
    Quantity("area_skewness", "Area, skewness", 2),
)
SHAPE = (
    *(
        Quantity(f"{name}_{statistic.lower()}", f"{name.title()}, {statistic}", 3, NOT_VALIDATED)
        for name in ("eccentricity", "solidity")
        for statistic in ("mean", "SD", "skewness")
    ),
    *(
        Quantity(key, f"Solidity below {limit} (%)", 1, NOT_VALIDATED)
        for key, limit in _INDENTED.items()
    ),
)
SOLIDITY_PERCENTAGES = tuple(_INDENTED)


def size_scores(area_um2: Values) -> Statistics:
    if not len(area_um2):
        return dict.fromkeys(each.key for each in SIZE)
    ordered = np.sort(area_um2)
    median, p90 = _quantile(ordered, 0.5), _quantile(ordered, 0.9)
    mean, sd, skewness = _moments(ordered)
    return {
        "area_sd_um2": sd,
        "area_mean_um2": mean,
        "area_median_um2": median,
        "area_p90_um2": p90,
        "area_p90_over_median": p90 / median,
        "area_largest_tenth_mean_um2": float(ordered[-math.ceil(len(ordered) / 10) :].mean()),
        "area_max_um2": float(ordered[-1]),
        **{key: _percent(ordered > limit) for key, limit in _LARGE_UM2.items()},
        "area_skewness": skewness,
    }


def shape_scores(eccentricity: Values, solidity: Values) -> Statistics:
    scores: Statistics = dict.fromkeys(each.key for each in SHAPE)
    if not len(solidity):
        return scores
    for name, values in (("eccentricity", eccentricity), ("solidity", solidity)):
        scores[f"{name}_mean"], scores[f"{name}_sd"], scores[f"{name}_skewness"] = _moments(values)
    return scores | {key: _percent(solidity < limit) for key, limit in _INDENTED.items()}


def _moments(values: Values) -> tuple[float, float | None, float | None]:
    """Mean, SD over n − 1, and Fisher-Pearson skewness, each where it is defined."""
    count, mean = len(values), float(values.mean())
    if values.min() == values.max():
        return float(values[0]), 0.0 if count > 1 else None, None
    deviations = values - mean
    squares = deviations * deviations
    variance = float(squares.mean())
    skewness = float((squares * deviations).mean()) / variance**1.5 if count > 2 else None
    return mean, math.sqrt(variance * count / (count - 1)), skewness


def _quantile(ordered: Values, share: float) -> float:
    place = share * (len(ordered) - 1)
    below, above = ordered[math.floor(place)], ordered[math.ceil(place)]
    return float(below + (above - below) * (place % 1))


def _percent(holds: NDArray[np.bool_]) -> float:
    return 100 * int(np.count_nonzero(holds)) / len(holds)
