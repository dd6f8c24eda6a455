"""Outlines as SVG paths."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

import slidemeter_kernels as kernels


def shapes_path(shapes: kernels.Shapes) -> str:
    """An SVG path along the shapes' pixel edges, in their own pixels."""
    if not len(shapes):
        return ""
    points, rings, _, _ = kernels.trace_outlines(shapes)
    steps = np.diff(points, axis=0, prepend=points[:1])
    steps[rings[:-1]] = 0
    codes = 2 * steps.sum(axis=1) + (steps[:, 1] != 0)
    lowest = int(codes.min())
    words = [f"{'hv'[code % 2]}{code // 2}" for code in range(lowest, int(codes.max()) + 1)]
    codes[rings[:-1]] = lowest + len(words)
    padded: bytes = np.array([*words, "M%d %d"], bytes)[codes - lowest].tobytes()
    return padded.translate(None, b"\0").decode() % tuple(points[rings[:-1]].ravel().tolist())


def areas_path(areas: Sequence[Any], tolerance_px: float) -> str:
    """An SVG path around polygons."""
    rings = shapely.get_rings(shapely.get_parts(shapely.simplify(areas, tolerance_px)))
    return "".join("M" + " ".join(f"{x:.1f} {y:.1f}" for x, y in ring.coords) for ring in rings)


def rings_path(x: NDArray[Any], y: NDArray[Any], radius: int) -> str:
    """An SVG path with a circle around each point."""
    half = f"a{radius} {radius} 0 1 0"
    circle = f"{half} {2 * radius} 0{half} {-2 * radius} 0"
    return "".join(f"M{a - radius:.0f} {b:.0f}{circle}" for a, b in zip(x, y, strict=True))
