"""Regions of interest: reading them, placing them on a slide, and finding what they hold."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray

from slidemeter.annotations.classes import MOST_LISTED, UNCLASSIFIED, choose_classes
from slidemeter.annotations.features import Feature, classed_by_name
from slidemeter.annotations.formats import read_annotation_file
from slidemeter.annotations.geometry import limit_crossings, polygonal
from slidemeter.errors import InputError, UsageError

MAX_REGIONS = 10_000
MAX_CROSSINGS_OF_REGIONS = 100_000
OUTSIDE_SHARE_NOTED = 0.02
# A point on the border of two regions goes to one: that on its right, or below.
_NUDGE_PX = (1e-6, 1.7e-6)


@dataclass(frozen=True)
class Region:
    """`fault` is why it must not be scored."""

    name: str
    classification: str | None
    area: Any
    fault: str | None = None


class Marking(NamedTuple):
    """A file's regions, and what a reader of the scores should know about them."""

    regions: list[Region]
    notes: list[str]
    is_from_qupath: bool = True


def read_regions(path: Path, classes: Sequence[str] = ()) -> Marking:
    """Each annotation with an area is one region. Areas of ignored classes are cut out of them.

    `classes` are chosen as `choose_classes` says.
    """
    try:
        file = read_annotation_file(path)
        features = file.on_image(None, "export those of one")
        annotations = [feature for feature in features if not feature.is_detection]
        areas = [feature for feature in annotations if not feature.area.is_empty]
        regions, notes = _chosen(classed_by_name(areas, classes), classes)
    except InputError as error:
        raise UsageError(f"--roi {path}: {error}") from error
    if skipped := len(annotations) - len(areas):
        notes.append(f"{skipped} annotation(s) with no area, such as points or lines, are unused.")
    return Marking(regions, notes, file.is_from_qupath)


def read_written_regions(path: Path) -> Marking:
    """The regions that `write_regions` saved, whatever their classes."""
    features = read_annotation_file(path).features
    return Marking([Region(f.name or "", f.classification, f.area) for f in features], [])


def placed(marking: Marking, origin: tuple[int, int], width: int, height: int) -> Marking:
    """Move regions from QuPath's origin to the slide's, and cut them to the slide."""
    regions, notes = [], list(marking.notes)
    origin = origin if marking.is_from_qupath else (0, 0)
    for region in marking.regions:
        moved = shapely.transform(region.area, lambda points: points + origin)
        inside = polygonal(moved.intersection(shapely.box(0, 0, width, height)))
        if inside.is_empty:
            raise InputError(
                f"region '{region.name}' lies outside the {width} x {height} px image; "
                "regions must be drawn on this image, in level-0 pixels"
            )
        if (outside := 1 - inside.area / moved.area) > OUTSIDE_SHARE_NOTED:
            notes.append(f"{outside:.0%} of region '{region.name}' lies outside the image.")
        regions.append(replace(region, area=inside))
    return Marking(regions, notes)


def united(regions: Sequence[Region]) -> Any:
    return shapely.union_all([region.area for region in regions])


def members(
    regions: Sequence[Region], x: NDArray[np.float64], y: NDArray[np.float64]
) -> Iterator[NDArray[np.intp]]:
    """For each region, the indices of the points that it holds."""
    if not regions:
        return
    order = np.argsort(y, kind="stable")
    sorted_y = y[order]
    for region in regions:
        left, top, right, bottom = region.area.bounds
        near = order[slice(*np.searchsorted(sorted_y, [top - 1, bottom + 1]))]
        near = near[(x[near] >= left - 1) & (x[near] <= right + 1)]
        yield np.sort(near[holds(region.area, x[near], y[near])])


def holds(area: Any, x: NDArray[np.float64], y: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Not for several threads at once: GEOS indexes `area` as it goes."""
    shapely.prepare(area)
    return np.asarray(shapely.contains_xy(area, x + _NUDGE_PX[0], y + _NUDGE_PX[1]))


def write_regions(regions: Sequence[Region], origin: tuple[int, int], path: Path) -> None:
    """In QuPath's frame again, so that the file serves as a `--roi`."""
    features = []
    for region in regions:
        geometry = shapely.to_geojson(shapely.transform(region.area, lambda xy: xy - origin))
        classified = {"classification": {"name": region.classification}}
        properties = {"objectType": "annotation", "name": region.name}
        described = json.dumps(properties | (classified if region.classification else {}))
        features.append(f'{{"type":"Feature","geometry":{geometry},"properties":{described}}}')
    path.write_text(f'{{"type":"FeatureCollection","features":[{",".join(features)}]}}', "ascii")


def _chosen(areas: list[Feature], classes: Sequence[str]) -> tuple[list[Region], list[str]]:
    ignored: list[Feature] = []
    offered: list[Feature] = []
    for each in areas:
        (ignored if each.is_left_out(classes) else offered).append(each)
    if not areas:
        raise InputError("it holds no annotation with an area; draw closed outlines")
    if not offered:
        raise InputError(
            f"its areas all have ignored classes: {_classes_of(ignored)}; to score one, name it "
            "with --roi-classes"
        )
    names = [each.classification for each in offered]
    choice = choose_classes(names, classes, "--roi-classes", "region")
    chosen = [each for each in offered if each.classification in choice.classes]
    if (count := len(chosen) + len(ignored)) > MAX_REGIONS:
        raise InputError(f"it holds {count:,} regions; the limit is {MAX_REGIONS:,}")
    if count > 1:
        drawn = [each.area for each in (*chosen, *ignored)]
        limit_crossings(drawn, MAX_CROSSINGS_OF_REGIONS, "the outlines in it cross each other")
    regions, cuts = _cut(chosen, ignored)
    if not regions:
        raise InputError(f"areas of ignored classes cover every region: {_classes_of(cuts)}")
    notes = list(choice.notes)
    if cuts:
        notes.append(f"Areas classed {_classes_of(cuts)} are cut out of the regions.")
    others = [each for each in offered if each.classification not in choice.classes]
    middles = shapely.STRtree([each.area.point_on_surface() for each in others])
    _, held = middles.query([region.area for region in regions], "contains")
    if within := [others[index] for index in held]:
        notes.append(
            f"Areas classed {_classes_of(within)} lie in the regions, and are not cut out."
        )
    return regions, notes


def _cut(features: list[Feature], ignored: list[Feature]) -> tuple[list[Region], list[Feature]]:
    """The regions without the ignored areas, and those of them that took something away."""
    tree = shapely.STRtree([feature.area for feature in ignored])
    regions, used = [], []
    for feature in features:
        area = feature.area
        near = (ignored[index] for index in tree.query(area, "intersects"))
        if cuts := [each for each in near if not (each.is_frame and each.area.covers(area))]:
            area = polygonal(area.difference(shapely.union_all([each.area for each in cuts])))
            used += cuts
        name = feature.name or f"{feature.classification or 'Region'} {feature.number}"
        if not area.is_empty:
            regions.append(Region(name, feature.classification, area))
    return regions, used


def _classes_of(features: Sequence[Feature]) -> str:
    names = sorted({each.classification or UNCLASSIFIED for each in features})
    return ", ".join(names[:MOST_LISTED])
