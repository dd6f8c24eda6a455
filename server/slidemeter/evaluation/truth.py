"""What an image's labels say, whatever their format: nuclei, marked cells, or classed areas."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import shapely
from numpy.typing import NDArray

import slidemeter_kernels as kernels
from slidemeter.annotations.classes import is_ignored
from slidemeter.annotations.features import Feature
from slidemeter.annotations.formats import read_annotation_file
from slidemeter.annotations.outlines import enclosed_counts, filled, one_each, rasterised
from slidemeter.annotations.reader_points import UNGRADED, grade_of, read_marks, same_image
from slidemeter.assays.nuclear_statistics import LARGEST_NUCLEUS_UM2
from slidemeter.errors import InputError, UsageError
from slidemeter.evaluation.labelled import LabelledImage, naming
from slidemeter.evaluation.marked import MarkedImage
from slidemeter.inference.manifest import Model
from slidemeter.sheets import is_missing, key_of
from slidemeter.slides.masks import read_mask
from slidemeter.slides.opening import sniff
from slidemeter.slides.slide import reading

UNLABELLED = 255
STRAY_SHARE = 0.1
LARGEST_CELL_BOX_UM2 = 8000.0
_SPELLINGS = {"tumor": "tumour", "lymphocytes": "lymphocyte", "immunecells": "lymphocyte"}
Item = TypeVar("Item")


class Nuclei(NamedTuple):
    """`labels` has an id from 1 for each nucleus. Only `known` pixels were looked at."""

    labels: NDArray[np.int32]
    known: NDArray[np.bool_]


def nuclei_of(image: LabelledImage, classes: Sequence[str] = ()) -> Nuclei:
    """With `classes`, outlines of any other class are background."""
    labels, known = np.zeros(image.shape, np.int32), np.ones(image.shape, bool)
    with naming(image.labels_path):
        if sniff(image.labels_path):
            if classes:
                raise InputError("a label image has no classes for --classes to choose from")
            mask = read_mask(image.labels_path)
            _require_size(image, (mask.height, mask.width))
            shapes = mask.shapes
            if (shapes.areas() * image.mpp**2 > LARGEST_NUCLEUS_UM2).any():
                raise InputError("an object is far too large for a nucleus; background must be 0")
        else:
            shapes, known = _outlined(image, classes)
    kernels.paint(shapes, np.arange(1, len(shapes) + 1), labels)
    return Nuclei(labels, known)


def _outlined(
    image: LabelledImage, classes: Sequence[str]
) -> tuple[kernels.Shapes, NDArray[np.bool_]]:
    """An outline around several others, or too large for a nucleus, bounds what was labelled."""
    features = _features(image, are_cells=True)
    ignored = [each.area for each in features if each.is_ignored]
    drawn = [each for each in features if not each.is_ignored]
    areas, owners = shapely.get_parts([each.area for each in drawn], return_index=True)
    is_region = shapely.area(areas) * image.mpp**2 > LARGEST_NUCLEUS_UM2
    is_region |= enclosed_counts(areas) >= 2
    known = _filled(areas[is_region], image) if is_region.any() else np.ones(image.shape, bool)
    _require_inside(known, shapely.get_coordinates(shapely.centroid(areas[~is_region])))
    wanted = {*map(_class_key, classes)}
    is_wanted = np.array(
        [not wanted or _class_key(f.classification) in wanted for f in drawn], bool
    )
    nuclei = areas[~is_region & is_wanted[owners]]
    nuclei = nuclei[np.argsort(-shapely.area(nuclei), kind="stable")]  # small ones lie on top
    shapes = rasterised(nuclei, (1, 1))[0] if len(nuclei) else kernels.Shapes.concatenate([])
    return shapes, known & ~_filled(ignored, image)


def _require_inside(known: NDArray[np.bool_], points: NDArray[Any]) -> None:
    """A region bounds what was labelled, so hardly any label may lie beyond it."""
    columns, rows = np.clip(points, 0, np.subtract(known.shape[::-1], 1)).astype(int).T
    if (outside := np.count_nonzero(~known[rows, columns])) > STRAY_SHARE * len(points):
        raise InputError(
            f"{outside} of its {len(points)} labels lie outside the large or enclosing outlines, "
            "which mark what was labelled; remove those outlines, or class them Ignore"
        )


def require_classes(images: Sequence[LabelledImage], model: Model, classes: Sequence[str]) -> None:
    """A misspelt class would turn its labels into background."""
    if not classes or model.task == "regions" or any(sniff(i.labels_path) for i in images[:1]):
        return
    present: set[str] = set()
    for image in images:
        with naming(image.labels_path):
            if model.task == "points":
                present |= {mark.label for mark in _cached(read_marks, image.labels_path).marks}
            else:
                present |= {each.classification or "" for each in _features(image)}
    if absent := [name for name in classes if _class_key(name) not in map(_class_key, present)]:
        listed = ", ".join(sorted(present - {""})[:20]) or "none"
        raise UsageError(f"--classes: no label has the class '{absent[0]}'; they have {listed}")


def cells_of(image: LabelledImage, model: Model, classes: Sequence[str] = ()) -> MarkedImage:
    """Values are grades, or 1 for the model's class or any of `classes`. A blank is ignored."""
    with naming(image.labels_path):
        file = _cached(read_marks, image.labels_path)
        marks, known = _of_image(file.marks, image), None
        areas = _features(image, False) if file.is_from_qupath else []
        if bounding := [
            f for f in areas if (f.is_ignored and f.area.area) or _is_region(f.area, image)
        ]:
            middles = [shapely.envelope(f.area).centroid.coords[0] for f in bounding]
            marks = [
                m
                for m in marks
                if not np.isclose(np.add(m[:2], image.origin), middles).all(axis=1).any()
            ]
            regions = [f.area for f in bounding if not f.is_ignored]
            known = _filled(regions, image) if regions else np.ones(image.shape, bool)
        points = np.array([(mark.x, mark.y) for mark in marks], float).reshape(-1, 2)
        points += image.origin if file.is_from_qupath else (0, 0)
        if ((points < 0) | (points > image.shape[::-1])).any():
            raise InputError(f"a point lies outside {image.name}")
        if known is not None:
            _require_inside(known, points)
            known &= ~_filled([f.area for f in bounding if f.is_ignored], image)
        if model.classes[1] == "grade":
            values = np.array([grade_of(mark.label) for mark in marks], float)
            is_known = values != UNGRADED
        else:
            wanted = {*map(_class_key, classes or model.classes[1:2])}
            values = np.array([_class_key(mark.label) in wanted for mark in marks], float)
            is_known = np.array([not is_missing(mark.label) for mark in marks], bool)
    marked = points[is_known], values[is_known], points[~is_known]
    return MarkedImage(image.image_path, image.group, image.mpp, *marked, known=known)


def areas_of(image: LabelledImage, model: Model, classes: Sequence[str] = ()) -> NDArray[np.uint8]:
    """Each pixel's index in the model's classes. `classes` names a class map's values, from 1."""
    own = [*map(_class_key, model.classes)]

    def index_of(name: str | None) -> int:
        if is_ignored(name) or _class_key(name) == "ignore":
            return UNLABELLED
        if _class_key(name) not in own:
            raise InputError(f"the class '{name}' is none of {', '.join(model.classes)} or ignore")
        return own.index(_class_key(name))

    with naming(image.labels_path):
        if sniff(image.labels_path):
            with reading():
                values = image.read_values()
            _require_size(image, values.shape)
            table = np.array([UNLABELLED, *map(index_of, classes or model.classes)], np.uint8)
            if values.min() < 0 or values.max() >= len(table):
                raise InputError(f"it has values up to {values.max()}; name each with --classes")
            return table[values]
        cells = np.full(image.shape, UNLABELLED, np.uint8)
        classed = [each for each in _features(image) if each.classification]
        if classed := sorted(classed, key=lambda each: (each.is_ignored, -each.area.area)):
            shapes, kept = rasterised([each.area for each in classed], (1, 1))
            indices = np.array([index_of(each.classification) for each in classed])
            kernels.paint(shapes, indices[kept], cells)
        return cells


def holds_areas(image: LabelledImage) -> bool:
    """Whether the labels are of tissue, and not of cells."""
    if sniff(image.labels_path):
        return True
    if image.labels_path.suffix.lower() in (".csv", ".xlsx"):
        return False
    with naming(image.labels_path):
        features = _features(image, needs_areas=False)
    if any(each.points for each in features):
        return False
    sizes_um2 = [each.area.area * image.mpp**2 for each in features]
    return bool(sizes_um2) and bool(np.median(sizes_um2) > LARGEST_NUCLEUS_UM2)


def _class_key(name: str | None) -> str:
    """Whatever its case and spaces. A final sign counts: Ki67+ is not Ki67-."""
    words = (name or "").strip()
    return _SPELLINGS.get(key := key_of(words), key) + words[len(words.rstrip("+-")) :]


def _is_region(area: Any, image: LabelledImage) -> bool:
    return bool(area.area * image.mpp**2 > LARGEST_CELL_BOX_UM2)


def _filled(areas: Any, image: LabelledImage) -> NDArray[np.bool_]:
    return filled(areas, (1, 1), image.shape) if len(areas) else np.zeros(image.shape, bool)


def _require_size(image: LabelledImage, shape: tuple[int, ...]) -> None:
    if shape != image.shape:
        raise InputError(
            f"its rows and columns are {shape}, and those of {image.name} {image.shape}"
        )


def _features(
    image: LabelledImage, needs_areas: bool = True, are_cells: bool = False
) -> list[Feature]:
    """From any annotation file, in the image's pixels. `are_cells` gives each cell its own."""
    file = _cached(read_annotation_file, image.labels_path, are_cells)
    features = _of_image(file.features, image)
    if are_cells:
        features = list(one_each(features))
    if file.is_from_qupath:
        features = [
            replace(f, area=shapely.transform(f.area, lambda xy: xy + image.origin))
            for f in features
        ]
    if not needs_areas:
        return features
    with_area = [each for each in features if not each.area.is_empty]
    if features and not with_area:
        raise InputError("it holds only points or lines, and outlines are needed")
    whole = shapely.box(0, 0, *image.shape[::-1])
    if any(not each.area.intersects(whole) for each in with_area):
        raise InputError(f"an outline lies outside {image.name}; it was drawn on another image")
    return with_area


def _of_image(items: list[Any], image: LabelledImage) -> list[Any]:
    """A file that is named after the image need not name it again."""
    names = {item.image for item in items}
    if len(names) <= 1 and image.labels_path.stem in (image.image_path.stem, image.image_path.name):
        return items
    if len(same := same_image(names, image.image_path.name)) != 1:
        raise InputError(f"{len(same) or 'none'} of the images that it names go by {image.name}")
    return [item for item in items if item.image == same[0]]


def _cached(read: Callable[..., Item], path: Path, *options: bool) -> Item:
    """One file may hold the labels of every image."""
    found: Item = _read_once(read, path, path.stat().st_mtime_ns if path.exists() else 0, options)
    return found


@lru_cache(maxsize=2)
def _read_once(
    read: Callable[..., Any], path: Path, modified_ns: int, options: tuple[bool, ...]
) -> Any:
    return read(path, *options)
