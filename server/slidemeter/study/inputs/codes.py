"""Numbers that are no scores: those out of range, and the codes that stand for a missing value."""

import math
import re
from collections.abc import Iterable

import numpy as np

from slidemeter.assays.registry import usable_assays
from slidemeter.sheets import key_of
from slidemeter.study.values import Flags, Floats

Range = tuple[float, float]
ANY: Range = (-math.inf, math.inf)
_NINES = [float("9" * count + end) for count in range(2, 10) for end in ("", ".9", ".99", ".999")]
_NEAR_NINES = [10**count - less for count in range(3, 7) for less in (2, 3, 4)]
_REPEATED = [int(digit * count) for digit in "5678" for count in range(3, 7)]
CODES = (9, *_NINES, *_NEAR_NINES, *_REPEATED)
NEGATIVE_CODES = (*range(-9, 0), -66, -77, -88, -98, *(-code for code in CODES))
LEAST_OTHERS = 3
# Nine is a code only beside grades, and a small table of counts has the look of those by chance.
LEAST_OTHERS_OF_NINE = 10
HIGHEST_GRADE = 4


def known_range(names: Iterable[str]) -> Range:
    """The range of the first name that is a percentage, or is one of an assay's scores."""
    quantities = [(each, a.quantities[0]) for a in usable_assays() for each in a.quantities]
    for name in names:
        words = re.findall(r"[^\W_]+|%", name.casefold())
        if {"change", "difference", "diff", "delta", "error", "log", "z"} & {*words}:
            continue
        for each, main in quantities:
            is_named = key_of(name) in (key_of(each.key), key_of(each.label))
            if is_named or (each is main and each.key.removesuffix("_percent") in words):
                return each.range
        if {"%", "percent", "percentage", "pct"} & {*words}:
            return 0, 100
    return ANY


def like_codes(values: Floats) -> Flags:
    """Which values are usual codes for a missing one, and stand apart from all the others."""
    is_code = np.isin(values, (*CODES, *NEGATIVE_CODES))
    others = values[np.isfinite(values) & (~is_code | (values == 9))]
    if len(others) < LEAST_OTHERS:
        return np.zeros(values.shape, bool)
    low, high = others.min(), others.max()
    is_apart = (values < (0 if low >= 0 else low - (high - low))) | (values > max(1.5 * high, 9))
    is_apart &= (values < 0) | (values > 100) | (values > 2 * high)
    grades = others[others != 9]
    if len(grades) >= LEAST_OTHERS_OF_NINE and np.isin(grades, range(HIGHEST_GRADE + 1)).all():
        is_apart |= values == 9
    return np.asarray(is_code & is_apart)
