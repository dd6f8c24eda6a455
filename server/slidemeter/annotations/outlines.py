"""Outlines of single nuclei, and polygons as pixels."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray

import slidemeter_kernels as kernels
from slidemeter.annotations.classes import choose_classes
from slidemeter.annotations.features import (
    BOX,
    CELL_WITHOUT_NUCLEUS,
    Feature,
    classed_by_name,
    faults_of,
)
from slidemeter.annotations.formats import read_annotation_file
from slidemeter.annotations.geometry import joined
from slidemeter.errors import InputError

# The class under which exports mark a nucleus that the image's edge has cut.
EDGE_CLASS = "Nucleus cut by edge"
# A nucleus may be drawn in a few pieces. A feature with more holds a whole class of them.
MOST_PIECES = 4
SPECK_SHARE = 0.1
_AREAS_AT_ONCE = 1024
# What is no nucleus's outline: how a note names it, and the remedy if there is nothing else.
_NO_OUTLINES = {
    CELL_WITHOUT_NUCLEUS: (
        "cell(s) with no outline of a nucleus",
        "export them with their nucleusGeometry, or export the nuclei as detections",
    ),
    BOX: ("box(es) or circle(s)", "those give no nucleus's area, so draw polygons"),
}


class DrawnNuclei(NamedTuple):
    areas: NDArray[np.object_]
    marked_on_edge: NDArray[np.bool_]
    notes: list[str]
    format: str
    is_from_qupath: bool


def read_nuclei(path: Path, classes: Sequence[str] = (), image: str | None = None) -> DrawnNuclei:
    """Each detection is a nucleus. Without any, so is each part of an annotation.

    `classes` are chosen as `choose_classes` says. `image` is the file name of the one drawn on.
    """
    file = read_annotation_file(path, apart=True)
    features = list(one_each(file.on_image(image, "choose with --image")))
    drawn = list(compress(features, ~shapely.is_empty(_areas(features))))
    usable = [each for each in drawn if each.kind != "tile"]
    ignored = [each for each in usable if each.is_left_out(classes)]
    nuclei = _without_frames(_without(usable, ignored))
    notes = []
    if others := len(features) - len(ignored) - len(nuclei):
        notes.append(
            f"{others} feature(s) that are not nuclei are left out: regions, points or lines."
        )
    if ignored:
        nuclei = _without(nuclei, _covered(nuclei, ignored))
        count = len(features) - others - len(nuclei)
        notes.append(f"{count} outline(s) of an ignored class, or inside one, are left out.")
    for kind, (what, remedy) in _NO_OUTLINES.items():
        if unfit := [each for each in nuclei if each.kind == kind]:
            if not (nuclei := _without(nuclei, unfit)):
                raise InputError(f"the file holds only {len(unfit):,} {what}; {remedy}")
            notes.append(f"{len(unfit)} {what} are left out.")
    if not nuclei:
        raise InputError("the file holds no outline with an area, outside the ignored classes")
    nuclei = classed_by_name(nuclei, classes)
    names = [each.classification for each in nuclei if each.classification != EDGE_CLASS]
    choice = choose_classes(names, classes, "--classes", "outline")
    nuclei = [each for each in nuclei if each.classification in (*choice.classes, EDGE_CLASS)]
    areas = _areas(nuclei)
    traits = np.column_stack([shapely.bounds(areas), shapely.area(areas), shapely.length(areas)])
    first = np.sort(np.unique(traits, axis=0, return_index=True)[1])
    if repeated := len(areas) - len(first):
        notes.append(f"{repeated} repeated outline(s) count once.")
    on_edge = np.array([each.classification == EDGE_CLASS for each in nuclei])
    notes += choice.notes
    return DrawnNuclei(areas[first], on_edge[first], notes, file.format, file.is_from_qupath)


def one_each(features: Sequence[Feature]) -> Iterator[Feature]:
    """A feature for each cell, from features that were read with their parts apart.

    The parts of a detection are one nucleus, unless the file's detections are whole classes. Those
    of an annotation are a nucleus each, unless all but one are specks.
    """
    areas = _areas(features)
    is_parted = shapely.get_type_id(areas) == shapely.GeometryType.GEOMETRYCOLLECTION
    counts = np.where(is_parted, shapely.get_num_geometries(areas), 1)
    of_detections = counts[np.array([each.is_detection for each in features], bool)]
    are_classes = bool(len(of_detections)) and of_detections.mean() > MOST_PIECES
    for feature, count in zip(features, counts.tolist(), strict=True):
        if count == 1:
            yield feature
            continue
        parts = shapely.get_parts(feature.area)
        second, largest = np.sort(shapely.area(parts))[-2:]
        has_specks = count <= MOST_PIECES and second < SPECK_SHARE * largest
        if has_specks or (feature.is_detection and not are_classes):
            with faults_of(f"feature {feature.number}"):
                whole = joined(parts.tolist())
            yield replace(feature, area=whole)
        else:
            yield from (replace(feature, area=part) for part in parts)


def _without_frames(features: list[Feature]) -> list[Feature]:
    """The detections, or else the outlines that do not hold several others."""
    detections = [feature for feature in features if feature.is_detection]
    if 0 < 2 * len(detections) < len(features) - 2:
        raise InputError(
            f"the file holds {len(detections):,} detection(s) among {len(features):,} outlines, so "
            "it is unclear which are the nuclei; export only those"
        )
    return detections or list(compress(features, enclosed_counts(_areas(features)) < 2))


def _covered(nuclei: list[Feature], ignored: list[Feature]) -> list[Feature]:
    """The nuclei whose centres lie in an ignored annotation."""
    cuts = _areas([each for each in ignored if not (each.is_detection or each.is_frame)])
    _, inside = shapely.STRtree(shapely.centroid(_areas(nuclei))).query(cuts, "contains")
    return [nuclei[index] for index in inside]


def _without(features: list[Feature], others: list[Feature]) -> list[Feature]:
    gone = {*map(id, others)}
    return [each for each in features if id(each) not in gone]


def _areas(features: Sequence[Feature]) -> NDArray[np.object_]:
    return np.fromiter((feature.area for feature in features), object, len(features))


def rasterised(
    areas: Sequence[Any] | NDArray[np.object_], pixel_px: tuple[float, float]
) -> tuple[kernels.Shapes, NDArray[Any]]:
    """Shapes on a grid whose pixels are `pixel_px` wide and high, and the areas that gave one."""
    parts, kept = [], []
    for start in range(0, len(areas), _AREAS_AT_ONCE):
        some = areas[start : start + _AREAS_AT_ONCE]
        kind, points, offsets = shapely.to_ragged_array(some)
        if kind == shapely.GeometryType.POLYGON:
            offsets = (*offsets, np.arange(len(some) + 1))
        shapes, indices = kernels.fill_polygons(kernels.Outlines(points / pixel_px, *offsets))
        parts.append(shapes)
        kept.append(indices + start)
    return kernels.Shapes.concatenate(parts), np.concatenate(kept)


def filled(
    areas: Sequence[Any], pixel_px: tuple[float, float], shape: tuple[int, ...]
) -> NDArray[np.bool_]:
    """The pixels of such a grid whose centres lie in any of the areas."""
    shapes, _ = rasterised(areas, pixel_px)
    inside = np.zeros(shape, np.uint8)
    kernels.paint(shapes, np.ones(len(shapes)), inside)
    return inside.view(bool)


def enclosed_counts(areas: NDArray[np.object_]) -> NDArray[np.intp]:
    """How many clearly smaller outlines each one holds. A region holds many."""
    outer, inner = shapely.STRtree(shapely.centroid(areas)).query(areas, "contains")
    size = shapely.area(areas)
    return np.bincount(outer[size[outer] > 4 * size[inner]], minlength=len(areas))
