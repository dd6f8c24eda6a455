"""Cut-offs. Each set belongs to one tumour and method, so none applies unasked."""

import math
import tomllib
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from slidemeter.assays.nuclear_statistics import SIZE
from slidemeter.errors import UsageError
from slidemeter.result import Document
from slidemeter.tables import printable

Outliner = Literal["model", "hand"]
SHIPPED_CUTOFFS = {path.stem: path for path in Path(__file__).parent.glob("*.toml")}


@dataclass(frozen=True)
class Threshold:
    value: float
    sensitivity_percent: float | None = None
    specificity_percent: float | None = None


@dataclass(frozen=True)
class Cutoffs:
    """`score` is a size parameter's key. The lowest threshold also defines a hotspot."""

    name: str
    source: str
    species: str
    tumour: str
    method: str
    score: str
    thresholds: tuple[Threshold, ...]

    def applied(
        self, value: float | None, region_values: Sequence[float], no_call: str | None
    ) -> Document:
        """With a reason in `no_call`, the cut-offs are shown and nothing is compared."""
        calls: list[str | None] = [None] * len(self.thresholds)
        hotspot_share = None
        if value is not None and not no_call:
            calls = ["at or above" if value >= t.value else "below" for t in self.thresholds]
            if region_values:
                hotspots = sum(each >= self.thresholds[0].value for each in region_values)
                hotspot_share = 100 * hotspots / len(region_values)
        return asdict(self) | {
            "validated": False,
            "thresholds": [
                asdict(threshold) | {"call": call}
                for threshold, call in zip(self.thresholds, calls, strict=True)
            ],
            "hotspot_regions_percent": hotspot_share,
            "no_call_reason": no_call,
        }


def load_cutoffs(name_or_file: str | Path, outliner: Outliner) -> Cutoffs:
    path = SHIPPED_CUTOFFS.get(str(name_or_file).lower(), Path(name_or_file))
    try:
        return _parsed(printable(path.stem), tomllib.loads(path.read_text("utf-8-sig")), outliner)
    except OSError as error:
        raise UsageError(
            f"--cutoffs {name_or_file}: {error.strerror}; give a TOML file or "
            + ", ".join(SHIPPED_CUTOFFS)
        ) from error
    except KeyError as error:
        raise UsageError(f"--cutoffs {name_or_file}: the file lacks {error}") from error
    except (ValueError, TypeError) as error:
        raise UsageError(f"--cutoffs {name_or_file}: {error}") from error


def _parsed(name: str, stored: dict[str, Any], outliner: Outliner) -> Cutoffs:
    keys = [parameter.key for parameter in SIZE]
    if stored["score"] not in keys:
        raise ValueError(f"`score` must be one of {', '.join(keys)}")
    listed = stored[outliner]["thresholds"]
    thresholds = [Threshold(**each) for each in listed if isinstance(each, dict)]
    numbers = [n for each in thresholds for n in asdict(each).values() if n is not None]
    are_numbers = all(type(n) in (int, float) and math.isfinite(n) for n in numbers)
    if not (thresholds and len(thresholds) == len(listed) and are_numbers):
        raise ValueError("`thresholds` must list tables of numbers, such as { value = 9.0 }")
    return Cutoffs(
        name=name,
        **{field: printable(str(stored[field])) for field in ("source", "species", "tumour")},
        method=printable(str(stored[outliner]["method"])),
        score=stored["score"],
        thresholds=tuple(sorted(thresholds, key=lambda threshold: threshold.value)),
    )
