"""Valid areas from what a hand or a program has drawn, at a bounded cost."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import shapely
from numpy.typing import ArrayLike, NDArray

from slidemeter.errors import InputError

MAX_COORDINATE_PX = 10_000_000
# Crossings can grow with the square of the corners, and time and memory faster still.
MAX_CROSSINGS = 1000
# Beyond this, GEOS takes longer to find a scribble invalid than it takes to count its crossings.
MANY_CORNERS = 20_000
NO_AREA = shapely.Polygon()
_MOST_EDGES_AT_ONCE = 1024
_PAIRS_AT_ONCE = 100_000


def corners_of(points: ArrayLike) -> NDArray[np.float64]:
    """Points as rows of x and y. Raises `ValueError`."""
    corners = np.asarray(points, float)
    if corners.size and (corners.ndim != 2 or corners.shape[1] < 2):
        raise ValueError("its coordinates are not pairs of numbers")
    corners = corners[:, :2] if corners.size else corners.reshape(0, 2)
    if not (np.abs(corners) <= MAX_COORDINATE_PX).all():
        raise ValueError(f"a coordinate is not a number within ±{MAX_COORDINATE_PX:,} px")
    return corners


def enclosed(shell: ArrayLike, holes: Sequence[ArrayLike] = ()) -> Any:
    """The area inside an outline. One that crosses itself keeps all that it encloses."""
    if len(corners := corners_of(shell)) < 3:
        return NO_AREA
    polygon = shapely.Polygon(corners, [ring for ring in map(corners_of, holes) if len(ring) > 2])
    if len(corners) <= MANY_CORNERS and polygon.is_valid:
        return polygon
    limit_crossings([polygon], MAX_CROSSINGS, "its outline crosses itself")
    if polygon.is_valid:
        return polygon
    return polygonal(shapely.make_valid(polygon, method="structure", keep_collapsed=False))


def box_around(points: ArrayLike) -> Any:
    corners = corners_of(points)
    box = shapely.box(*corners.min(axis=0), *corners.max(axis=0))
    return box if box.area else NO_AREA


def ellipse_within(points: ArrayLike) -> Any:
    """The upright ellipse in the box around the points."""
    corners = corners_of(points)
    low, high = corners.min(axis=0), corners.max(axis=0)
    angles = np.linspace(0, 2 * np.pi, 256, endpoint=False)
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    return enclosed((low + high) / 2 + circle * (high - low) / 2) if all(low < high) else NO_AREA


def joined(areas: Sequence[Any]) -> Any:
    """The union of the parts of one feature."""
    if len(areas) < 2:
        return areas[0] if areas else NO_AREA
    if (whole := shapely.multipolygons(shapely.get_parts(areas))).is_valid:
        return whole
    limit_crossings(areas, MAX_CROSSINGS, "its parts cross each other")
    return shapely.union_all(areas)


def polygonal(geometry: Any) -> Any:
    """A geometry without the lines and points that an intersection can leave."""
    if geometry.geom_type in ("Polygon", "MultiPolygon"):
        return geometry
    parts = shapely.get_parts(shapely.get_parts(geometry))
    return shapely.MultiPolygon([part for part in parts if part.geom_type == "Polygon"])


def limit_crossings(areas: Sequence[Any], most: int, fault: str) -> None:
    """Raise `InputError` as soon as the areas' edges are found to cross more than `most` times."""
    rings = shapely.get_rings(shapely.get_parts(areas))
    points, ring_of = shapely.get_coordinates(rings, return_index=True)
    ends = np.stack([points[:-1], points[1:]], axis=1)[ring_of[:-1] == ring_of[1:]]
    tree = shapely.STRtree(edges := shapely.linestrings(ends))
    crossings, start, step = 0, 0, 1
    while start < len(edges):
        own, other = tree.query(edges[start : start + step])
        first, second = ends[own + start], ends[other]
        crosses = _straddles(first, second) & _straddles(second, first) & (own + start < other)
        if (crossings := crossings + int(crosses.sum())) > most:
            raise InputError(f"{fault} more than {most:,} times; draw it again, or simplify it")
        start += step
        step = min(2 * step, _MOST_EDGES_AT_ONCE, 1 + step * _PAIRS_AT_ONCE // (len(own) + 1))


def _straddles(edges: NDArray[np.float64], lines: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Whether each edge has its ends on both sides of its line."""
    along, offsets = lines[:, 1:] - lines[:, :1], edges - lines[:, :1]
    sides = along[..., 0] * offsets[..., 1] - along[..., 1] * offsets[..., 0]
    return np.asarray(sides[:, 0] * sides[:, 1] < 0)
