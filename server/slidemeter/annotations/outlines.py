"""Outlines of single nuclei, and polygons as pixels."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray

import slidemeter_kernels as kernels
from slidemeter.annotations.classes import Choice, choose_classes
from slidemeter.annotations.drawings import AT_ONCE, Drawings, Mask, outlines_of, read_plain_geojson
from slidemeter.annotations.features import (
    BOX,
    CELL_WITHOUT_NUCLEUS,
    Feature,
    areas_of,
    classed_by_name,
    faults_of,
)
from slidemeter.annotations.formats import GEOJSON, read_annotation_file
from slidemeter.annotations.geometry import joined
from slidemeter.errors import InputError

# The class under which exports mark a nucleus that the image's edge has cut.
EDGE_CLASS = "Nucleus cut by edge"
# A nucleus may be drawn in a few pieces. A feature with more holds a whole class of them.
MOST_PIECES = 4
SPECK_SHARE = 0.1
# What is no nucleus's outline: how a note names it, and the remedy if there is nothing else.
_NO_OUTLINES = {
    CELL_WITHOUT_NUCLEUS: (
        "cell(s) with no outline of a nucleus",
        "export them with their nucleusGeometry, or export the nuclei as detections",
    ),
    BOX: ("box(es) or circle(s)", "those give no nucleus's area, so draw polygons"),
}


class DrawnNuclei(NamedTuple):
    """`traits` are those of the `drawings`."""

    drawings: Drawings
    traits: NDArray[np.float64]
    marked_on_edge: NDArray[np.bool_]
    notes: list[str]
    format: str

    @property
    def is_from_qupath(self) -> bool:
        return self.format == GEOJSON


def read_nuclei(path: Path, classes: Sequence[str] = (), image: str | None = None) -> DrawnNuclei:
    """Each detection is a nucleus. Without any, so is each part of an annotation.

    `classes` are chosen as `choose_classes` says. `image` is the file name of the one drawn on.
    """
    drawings, format = read_plain_geojson(path), GEOJSON
    if drawings is None:
        file = read_annotation_file(path, apart=True)
        drawings, format = Drawings.of(file.on_image(image, "choose with --image")), file.format
    cells = drawings.parted(_cells(drawings.features, np.bincount(drawings.which)))
    nuclei, notes = _nuclei_among(cells, classes)
    nuclei, choice = _of_classes(nuclei, classes)
    traits = nuclei.traits()
    first = _first_of_each(traits)
    if repeated := len(nuclei) - len(first):
        notes.append(f"{repeated} repeated outline(s) count once.")
    nuclei = nuclei.where(first)
    on_edge = nuclei.are(lambda each: each.classification == EDGE_CLASS)
    return DrawnNuclei(nuclei, traits[first], on_edge, notes + choice.notes, format)


def _nuclei_among(cells: Drawings, classes: Sequence[str]) -> tuple[Drawings, list[str]]:
    """The outlines of nuclei, and notes on what is left out."""
    is_empty = shapely.is_empty(areas_of(cells.features))[cells.which]
    usable = cells.where(~is_empty & cells.are(lambda each: each.kind != "tile"))
    is_ignored = usable.are(lambda each: each.is_left_out(classes))
    ignored, nuclei = usable.where(is_ignored), _without_frames(usable.where(~is_ignored))
    notes = []
    if others := len(cells) - len(ignored) - len(nuclei):
        notes.append(
            f"{others} feature(s) that are not nuclei are left out: regions, points or lines."
        )
    if ignored:
        nuclei = nuclei.where(~_covered(nuclei, ignored))
        count = len(cells) - others - len(nuclei)
        notes.append(f"{count} outline(s) of an ignored class, or inside one, are left out.")
    kinds = np.array([each.kind for each in cells.features], object)
    for kind, (what, remedy) in _NO_OUTLINES.items():
        is_unfit = (kinds == kind)[nuclei.which]
        if unfit := int(is_unfit.sum()):
            if not (nuclei := nuclei.where(~is_unfit)):
                raise InputError(f"the file holds only {unfit:,} {what}; {remedy}")
            notes.append(f"{unfit} {what} are left out.")
    if not nuclei:
        raise InputError("the file holds no outline with an area, outside the ignored classes")
    return nuclei, notes


def _of_classes(nuclei: Drawings, classes: Sequence[str]) -> tuple[Drawings, Choice]:
    used, which = np.unique(nuclei.which, return_inverse=True)
    features = classed_by_name([nuclei.features[i] for i in used], classes)
    names = np.array([each.classification for each in features], object)[which]
    choice = choose_classes(names[names != EDGE_CLASS], classes, "--classes", "outline")
    nuclei, chosen = replace(nuclei, features=features, which=which), {*choice.classes, EDGE_CLASS}
    return nuclei.where(nuclei.are(lambda each: each.classification in chosen)), choice


def _first_of_each(traits: NDArray[np.float64]) -> NDArray[np.intp]:
    """The rows that repeat no earlier one."""
    order = np.lexsort(traits.T)
    return np.sort(order[np.append(True, np.diff(traits[order], axis=0).any(axis=1))])


def one_each(features: Sequence[Feature]) -> Iterator[Feature]:
    """A feature for each cell, from features that were read with their parts apart.

    The parts of a detection are one nucleus, unless the file's detections are whole classes. Those
    of an annotation are a nucleus each, unless all but one are specks.
    """
    return chain.from_iterable(_cells(features, np.ones(len(features), np.intp)))


def _cells(features: Sequence[Feature], copies: NDArray[np.intp]) -> list[list[Feature]]:
    """Those of each feature, which stands for so many `copies` in the file."""
    areas = areas_of(features)
    is_parted = shapely.get_type_id(areas) == shapely.GeometryType.GEOMETRYCOLLECTION
    counts = np.where(is_parted, shapely.get_num_geometries(areas), 1)
    detections = copies * np.array([each.is_detection for each in features], bool)
    are_classes = counts @ detections > MOST_PIECES * detections.sum()
    cells = [[feature] for feature in features]
    for index in sorted(np.flatnonzero(counts > 1).tolist(), key=lambda i: features[i].number):
        feature = features[index]
        parts = shapely.get_parts(feature.area)
        second, largest = np.sort(shapely.area(parts))[-2:]
        has_specks = len(parts) <= MOST_PIECES and second < SPECK_SHARE * largest
        if has_specks or (feature.is_detection and not are_classes):
            with faults_of(f"feature {feature.number}"):
                parts = [joined(parts.tolist())]
        cells[index] = [replace(feature, area=part) for part in parts]
    return cells


def _without_frames(drawn: Drawings) -> Drawings:
    """The detections, or else the outlines that do not hold several others."""
    detections = drawn.where(drawn.are(lambda each: each.is_detection))
    if 0 < 2 * len(detections) < len(drawn) - 2:
        raise InputError(
            f"the file holds {len(detections):,} detection(s) among {len(drawn):,} outlines, so "
            "it is unclear which are the nuclei; export only those"
        )
    return detections or drawn.where(enclosed_counts(drawn) < 2)


def _covered(nuclei: Drawings, ignored: Drawings) -> Mask:
    """The nuclei whose centres lie in an ignored annotation."""
    cuts = ignored.where(ignored.are(lambda each: not (each.is_detection or each.is_frame)))[:]
    is_covered = np.zeros(len(nuclei), bool)
    if len(cuts):
        is_covered[shapely.STRtree(_centres(nuclei)[0]).query(cuts, "contains")[1]] = True
    return is_covered


def _centres(areas: Drawings | NDArray[np.object_]) -> tuple[NDArray[np.object_], NDArray[Any]]:
    """Each one's centroid, and its size."""
    centres, sizes = np.empty(len(areas), object), np.empty(len(areas))
    for rows in _in_parts(len(areas)):
        some = areas[rows]
        centres[rows], sizes[rows] = shapely.centroid(some), shapely.area(some)
    return centres, sizes


def _in_parts(count: int) -> Iterator[slice]:
    return (slice(start, start + AT_ONCE) for start in range(0, count, AT_ONCE))


def rasterised(
    areas: Drawings | Sequence[Any] | NDArray[np.object_],
    pixel_px: tuple[float, float],
    shift_px: tuple[int, int] = (0, 0),
) -> tuple[kernels.Shapes, NDArray[Any]]:
    """Shapes on a grid whose pixels are `pixel_px` wide and high, and the areas that gave one."""

    def of_outlines(outlines: kernels.Outlines) -> tuple[kernels.Shapes, NDArray[Any]]:
        points = outlines.points + shift_px if any(shift_px) else outlines.points
        return kernels.fill_polygons(outlines._replace(points=points / pixel_px))

    parts, kept = [], []
    for rows in _in_parts(len(areas)):
        if isinstance(areas, Drawings):
            found = [(own, *of_outlines(each)) for own, each in areas.where(rows).outlines()]
            order = np.argsort(indices := np.concatenate([own[i] for own, _, i in found]))
            shapes = kernels.Shapes.concatenate([each for _, each, _ in found]).take(order)
            indices = indices[order]
        else:
            shapes, indices = of_outlines(outlines_of(areas[rows]))
        parts.append(shapes)
        kept.append(indices + rows.start)
    return kernels.Shapes.concatenate(parts), np.concatenate(kept)


def filled(
    areas: Sequence[Any], pixel_px: tuple[float, float], shape: tuple[int, ...]
) -> NDArray[np.bool_]:
    """The pixels of such a grid whose centres lie in any of the areas."""
    shapes, _ = rasterised(areas, pixel_px)
    inside = np.zeros(shape, np.uint8)
    kernels.paint(shapes, np.ones(len(shapes)), inside)
    return inside.view(bool)


def enclosed_counts(areas: Drawings | NDArray[np.object_]) -> NDArray[np.intp]:
    """How many clearly smaller outlines each one holds. A region holds many."""
    centres, size = _centres(areas)
    tree, counts = shapely.STRtree(centres), np.zeros(len(areas), np.intp)
    for rows in _in_parts(len(areas)):
        outer, inner = tree.query(areas[rows], "contains")
        outer += rows.start
        np.add.at(counts, outer[size[outer] > 4 * size[inner]], 1)
    return counts
