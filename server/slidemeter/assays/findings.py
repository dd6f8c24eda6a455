"""A finding: one thing that a result says, with its value, unit, label and caveat."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple
from urllib.parse import quote

from slidemeter.results.record import Score, number_in
from slidemeter.tables import number

NOT_VALIDATED = "not validated"
OWN_VALUE = "the pathologist's own value"
# UCUM units, by the first of these endings that a score's key has.
_UNITS = {
    "percent": "%",
    "per_mm2": "/mm2",
    "um2": "um2",
    "mm2": "mm2",
    "um": "um",
    "mm": "mm",
    "count": "{count}",
}


@dataclass(frozen=True)
class Finding:
    """A number with its UCUM `unit`, or a call in words with none.

    A `value` of None could not be measured. Whoever shows the value shows the `caveat` too.
    `basis` says where the cut-off behind a call comes from. `of_class` names the class of tissue
    or cell that the finding is about, if it is about one.
    """

    key: str
    label: str
    value: float | str | None
    unit: str | None = None
    decimals: int = 0
    caveat: str | None = None
    role: Literal["main", "detail", "call"] = "detail"
    basis: str | None = None
    of_class: str | None = None

    @property
    def code(self) -> str:
        """Its name for programs, which is unique within a result."""
        if self.of_class is None:
            return self.key
        return f"class.{quote(self.of_class, safe='')}.{self.key}"

    @property
    def name(self) -> str:
        """Its name for people."""
        return self.label if self.of_class is None else f"Class {self.of_class}: {self.label}"

    @property
    def caption(self) -> str:
        """Its name with its caveat, to stand beside `text`."""
        return f"{self.name}, {self.caveat}" if self.caveat else self.name

    @property
    def text(self) -> str:
        """Its value for people."""
        return self.value if isinstance(self.value, str) else number(self.value, self.decimals)

    @property
    def sentence(self) -> str:
        caveat = f" ({self.caveat})" if self.caveat else ""
        return f"{self.name}: {self.text}{caveat}."


class Quantity(NamedTuple):
    """A numeric score, and how it is shown. Without `unit`, the end of its key gives one."""

    key: str
    label: str
    decimals: int
    caveat: str | None = None
    unit: str | None = None
    # The highest value of a score that runs from zero, unless it is a percentage.
    most: float | None = None

    @property
    def range(self) -> tuple[float, float]:
        """The values that the score can have. An amount of anything is never negative."""
        unit = self.finding(None).unit
        most = self.most or (100 if unit == "%" else math.inf)
        return 0 if self.most or unit in _UNITS.values() else -math.inf, most

    def finding(self, value: float | None, of_class: str | None = None) -> Finding:
        endings = (unit for end, unit in _UNITS.items() if f"_{self.key}".endswith(f"_{end}"))
        unit = self.unit or next(endings, "1")
        return Finding(
            self.key, self.label, value, unit, self.decimals, self.caveat, of_class=of_class
        )


def measured(
    quantities: Sequence[Quantity], scores: Mapping[str, Score], of_class: str | None = None
) -> list[Finding]:
    """A finding for each of the quantities that `scores` has."""
    present = (each for each in quantities if each.key in scores)
    return [each.finding(number_in(scores, each.key), of_class) for each in present]
