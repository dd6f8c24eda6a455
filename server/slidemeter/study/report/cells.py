"""How figures are written in a study's tables."""

import math

from slidemeter.study.values import Figures
from slidemeter.tables import number

Section = tuple[str, list[list[str]]]


def interval(figure: Figures | None, decimals: int = 1) -> str:
    if figure is None:
        return number(None)
    value, lower, upper = (number(figure[key], decimals) for key in ("value", "lower", "upper"))
    return value if lower == upper == number(None) else f"{value} [{lower}, {upper}]"


def decimals_for(value: float | None) -> int:
    """The decimals that show three digits of a typical value, and at least one."""
    return min(max(1, 2 - math.floor(math.log10(abs(value)))), 12) if value else 1


def figure(value: float | None) -> str:
    return number(value, decimals_for(value))
