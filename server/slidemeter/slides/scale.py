"""Micrometres per pixel: from the file or from the user, and never guessed."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from slidemeter.errors import ScaleError, UsageError
from slidemeter_client.errors import GIVE_SCALE

FINEST_MPP = 0.05
COARSEST_MPP = 1000.0
# A general resolution tag coarser than this holds a screen's or a printer's dpi.
COARSEST_TAG_MPP = 5.0
MAX_ASPECT = 1.1
AGREEMENT = 0.02
RESOLUTION_TAG = "resolution tag"


class StatedScale(NamedTuple):
    """What a file says of level 0, true or not. `doubt` is the reader's reason to distrust it."""

    x: float
    y: float
    source: str
    doubt: str | None = None

    def fault(self) -> str | None:
        """Why this cannot be the scale of a microscope's image, if it cannot."""
        if self.doubt:
            return self.doubt
        if not (self.x >= FINEST_MPP and self.y >= FINEST_MPP):
            return "finer than a light microscope"
        if self.source == RESOLUTION_TAG and self.x > COARSEST_TAG_MPP:
            return "a writer's default or a screen's dpi"
        if self.x >= COARSEST_MPP:
            return "a writer's default"
        if max(self.x / self.y, self.y / self.x) > MAX_ASPECT:
            return f"far from its {self.y:.4g} µm/px in y"
        return None


@dataclass(frozen=True)
class Scale:
    """The µm per level-0 pixel in use. `note` tells of another scale, which was not used."""

    x: float
    y: float
    source: str
    note: str | None = None

    @property
    def mpp(self) -> float:
        return self.x if self.x == self.y else math.sqrt(self.x * self.y)

    def as_record(self) -> dict[str, Any]:
        return {"mpp": self.mpp, "mpp_x": self.x, "mpp_y": self.y, "mpp_source": self.source}

    def require(self, finest: float, coarsest: float, user: str) -> None:
        source = "as given" if self.source == "--mpp" else self.source
        if self.mpp > coarsest:
            raise ScaleError(
                f"{self.mpp:.4g} µm/px ({source}) is too coarse: {user} needs {coarsest:g} "
                f"or finer; scan at a higher magnification or, if the scale is wrong, {GIVE_SCALE}"
            )
        if self.mpp < finest:
            raise ScaleError(
                f"{self.mpp:.4g} µm/px ({source}) is too fine: {user} needs {finest:g} or "
                f"coarser; reduce the image or, if the scale is wrong, {GIVE_SCALE}"
            )


def check_mpp(mpp: float | None) -> None:
    if mpp is not None and not FINEST_MPP <= mpp < COARSEST_MPP:
        raise UsageError(
            f"--mpp {mpp:g} is not a plausible scale: give µm per pixel, from {FINEST_MPP:g} to "
            f"under {COARSEST_MPP:g} (a 40x scan is near 0.25)"
        )


def resolve_scale(
    stated: StatedScale | None, mpp: float | None, is_fallback: bool = False
) -> Scale:
    """The given `mpp`, or else the file's. If it `is_fallback`, the file's comes first."""
    check_mpp(mpp)
    if mpp is not None:
        note = None
        if stated and not stated.fault():
            given, own = f"The given scale of {mpp:g} µm/px", f"{stated.x:.4g} µm/px"
            differs = abs(stated.x / mpp - 1) > AGREEMENT
            if is_fallback:
                note = f"{given} is for files without one. This file's own {own} was used."
                return Scale(stated.x, stated.y, stated.source, note if differs else None)
            note = f"{given} overrules the {own} that the file states." if differs else None
        return Scale(float(mpp), float(mpp), "--mpp", note)
    if stated is None:
        raise ScaleError(f"the file states no scale (µm per pixel); {GIVE_SCALE}")
    if fault := stated.fault():
        raise ScaleError(
            f"the scale in the file's {stated.source}, {stated.x:.4g} µm/px, is implausible: "
            f"it is {fault}; {GIVE_SCALE}"
        )
    return Scale(stated.x, stated.y, stated.source)
