"""A grid of the paper's fields over a larger area, and how scores vary across it."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from msgspec import Struct

from slidemeter.assays.nuclear_statistics import SIZE, Statistics, Values, size_scores
from slidemeter.results.record import ImageRecord

FIELD_MM2 = 0.1185
FIELD_WIDTH_UM = 1000 * math.sqrt(FIELD_MM2 * (4 / 3))
FIELD_HEIGHT_UM = 1000 * math.sqrt(FIELD_MM2 * (3 / 4))
LEAST_NUCLEI = 100
# An area of about one field is that field, wherever the grid happens to cut it.
LEAST_MAPPED_MM2 = 1.1 * FIELD_MM2


def scored_fields(
    image: ImageRecord, x: Values, y: Values, area_um2: Values
) -> Iterator[tuple[dict[str, float], Statistics]]:
    """The place and scores of each field with enough nuclei. The grid starts at the origin."""
    if image.analysed_area_mm2 <= LEAST_MAPPED_MM2:
        return
    width, height = FIELD_WIDTH_UM / image.mpp_x, FIELD_HEIGHT_UM / image.mpp_y
    across = math.ceil(image.width_px / width) + 1
    fields = (y / height).astype(np.int64) * across + (x / width).astype(np.int64)
    order = np.argsort(fields, kind="stable")
    for held in np.split(order, np.flatnonzero(np.diff(fields[order])) + 1):
        if len(held) >= LEAST_NUCLEI:
            row, column = divmod(int(fields[held[0]]), across)
            left, top = column * width, row * height
            place = {
                "x": left,
                "y": top,
                "width_px": min(width, image.width_px - left),
                "height_px": min(height, image.height_px - top),
                "count": len(held),
            }
            yield place, size_scores(area_um2[held])


class Heterogeneity(Struct, frozen=True):
    """The SD and coefficient of variation of each size score, `between` regions or fields."""

    between: str
    count: int
    sd: Statistics
    cv: Statistics


def heterogeneity(between: str, parts: Sequence[Statistics]) -> Heterogeneity | None:
    """How the size scores vary between parts. A single part has no spread."""
    if len(parts) < 2:
        return None
    spread = Heterogeneity(between, len(parts), {}, {})
    for key in (each.key for each in SIZE):
        values = np.array([part[key] for part in parts if part[key] is not None])
        sd = spread.sd[key] = float(values.std(ddof=1)) if len(values) > 1 else None
        if sd is None or key == "area_skewness" or not values.any():
            spread.cv[key] = None
        else:
            spread.cv[key] = sd / float(values.mean())
    return spread
