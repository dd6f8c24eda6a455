"""The edits that stand after a series of changes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import shapely

from slidemeter.annotations.geometry import polygonal
from slidemeter.drawing.paths import areas_path
from slidemeter.results.record import ImageRecord

Corners = Sequence[tuple[float, float]]


@dataclass(frozen=True, eq=False)
class DrawnArea:
    """An area in level-0 pixels, known by the revision that first drew it."""

    revision: int
    kind: str
    crop: int
    area: Any
    class_name: str | None = None

    @cached_property
    def shown(self) -> dict[str, object]:
        """As the page gets it."""
        return {
            "revision": self.revision,
            "kind": self.kind,
            "class": self.class_name,
            "crop": self.crop,
            "area": areas_path([self.area], 0.5),
            "box": self.area.bounds,
            "label_at": self.area.point_on_surface().coords[0],
        }


@dataclass(frozen=True, eq=False)
class DrawnObject:
    """An added or redrawn object: a point, or the area within its outline."""

    crop: int
    geometry: Any


class Remark(NamedTuple):
    """A reviewer's words, and the own value that they give the reason for, if any."""

    reviewer: str
    text: str
    value: float | None = None


@dataclass(frozen=True)
class Edits:
    """Objects go by their ids, own values by their keys, and the rest by their revisions.

    `refit` has, under 0, the classes that the cell classifier was last fitted to.
    """

    rejected: Mapping[int, bool] = field(default_factory=dict)
    grades: Mapping[int, int] = field(default_factory=dict)
    classes: Mapping[int, str] = field(default_factory=dict)
    refit: Mapping[int, Mapping[int, str]] = field(default_factory=dict)
    objects: Mapping[int, DrawnObject] = field(default_factory=dict)
    areas: Mapping[int, DrawnArea] = field(default_factory=dict)
    own_values: Mapping[str, Remark] = field(default_factory=dict)
    comments: Mapping[int, Remark] = field(default_factory=dict)

    def drawn(self, kind: str, crop: int) -> list[DrawnArea]:
        """In the order of their drawing."""
        areas = (self.areas[revision] for revision in sorted(self.areas))
        return [each for each in areas if each.kind == kind and each.crop == crop]


def enclosed(points: Corners, image: ImageRecord) -> Any:
    """The part of the image inside an outline. A hand that loops twice still means to enclose."""
    outline = shapely.Polygon(points if len(points) >= 3 else None)
    valid = shapely.make_valid(outline, method="structure", keep_collapsed=False)
    return polygonal(valid.intersection(shapely.box(0, 0, image.width_px, image.height_px)))
