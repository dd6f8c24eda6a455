"""From result folders and a lab's labels on them to a cell classifier."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import shapely
from msgspec import structs

from slidemeter.annotations.classes import is_ignored, is_named, is_tumour
from slidemeter.annotations.features import same_image
from slidemeter.annotations.outlines import EDGE_CLASS
from slidemeter.annotations.point_files import from_features
from slidemeter.annotations.reader_points import read_marks
from slidemeter.errors import InputError, UsageError
from slidemeter.learning.cells import (
    LEAST_LABELS,
    Examples,
    cross_validate,
    doubt_about,
    fit,
    split,
)
from slidemeter.learning.classifier import CellClassifier
from slidemeter.results import folders
from slidemeter.results.objects import TUMOUR, Columns, StoredObjects, rows_of_crop
from slidemeter.results.record import ImageRecord
from slidemeter.tables import printable

WIDEST_CELL_UM = 60.0
# A label belongs to the nearest nucleus within this many of that one's radii.
REACH_RADII = 1.5
# Labels that differ from the stored classes more often than this can only be corrections.
CORRECTED_SHARE = 2 / 3
_COLUMNS = ("x", "y", "crop", "area_um2", "embedding", "class", "class_probability")
_PLACED = "on a nucleus"
_MISSED = "on no nucleus that was found"
_USUAL_NAMES = {"lymphocytes": "lymphocyte", "stroma": "stromal"}


class _Source:
    """A result's nuclei, and the classes that each row was given."""

    def __init__(self, folder: Path) -> None:
        self.record = folders.read_record(folder)
        with StoredObjects(folder / folders.OBJECTS_FILE) as objects:
            if not {*_COLUMNS} <= {*objects.names}:
                raise InputError(f"{folder} has no embeddings; score it with a model that has")
            self.nuclei: Columns = objects.columns(_COLUMNS)
        self.labels: dict[int, set[str]] = {}

    def add_reviewers_classes(self) -> None:
        for row in np.flatnonzero(self.nuclei["class_probability"] == 1).tolist():
            self.labels[row] = {self.nuclei["class"][row]}

    def add(self, crop: int, places: Sequence[tuple[float, float]], names: Sequence[str]) -> int:
        """Label the nuclei at these level-0 places. Returns how many of the places have one."""
        rows, image = rows_of_crop(self.nuclei, crop), self.record.images[crop]
        x, y, area_um2 = (self.nuclei[name][rows] for name in ("x", "y", "area_um2"))
        marks, centres = shapely.points(np.reshape(places, (-1, 2))), shapely.points(x, y)
        reach_px = REACH_RADII * np.sqrt(area_um2 / np.pi) / image.mpp
        nuclei, near = shapely.STRtree(marks).query(centres, "dwithin", reach_px)
        farthest_first = np.argsort(-shapely.distance(centres[nuclei], marks[near]))
        nearest = dict(zip(near[farthest_first], nuclei[farthest_first], strict=True))
        for mark, row in nearest.items():
            self.labels.setdefault(rows.start + int(row), set()).add(names[mark])
        return len(nearest)


def teach(
    results: Sequence[Path], labels: Sequence[Path], tumour: Sequence[str], are_corrections: bool
) -> tuple[CellClassifier, list[str]]:
    """A classifier, and notes for whoever teaches. Without `labels`, a review's classes serve."""
    sources = [_Source(folder) for folder in _result_folders(results)]
    models = {source.record.provenance.models[0].sha256 for source in sources}
    if len(models) > 1:
        raise InputError("the results come from different models; score them all with one")
    notes = list(_add_files(labels, sources, tumour))
    if not labels:
        if not all(source.record.review for source in sources):
            raise UsageError("give --labels, or results in which a reviewer has classed nuclei")
        for source in sources:
            source.add_reviewers_classes()

    given = [(source, row, names) for source in sources for row, names in source.labels.items()]
    if doubled := sum(len(names) > 1 for *_, names in given):
        notes.append(f"Nuclei that have two classes are left out: {doubled:,}.")
    labelled, others = _examples(sources)
    differing = sum(source.nuclei["class"][row] not in names for source, row, names in given)
    has_new_class = bool({*labelled.classes} - {*others.classes, TUMOUR})
    are_corrections |= not labels or (
        not has_new_class and differing > CORRECTED_SHARE * len(given)
    )
    if are_corrections:
        notes.append(
            "The labels are taken as corrections, so the other nuclei's classes count too."
        )
    uncorrected = others if are_corrections else None
    classifier = fit(labelled, uncorrected)
    if TUMOUR not in classifier.classes:
        listed = ", ".join(f"'{name}'" for name in classifier.classes)
        raise UsageError(f"the classes are {listed}; name the tumour's with --tumour")
    accuracy = cross_validate(labelled, uncorrected)
    classifier = structs.replace(classifier, model_sha256=models.pop(), accuracy=accuracy)
    if doubt := doubt_about(classifier):
        notes.append(f"Cut-offs that need checked classes will give no call, because {doubt}.")
    return classifier, notes


def _result_folders(paths: Sequence[Path]) -> list[Path]:
    """Each is a result folder, or a folder of them."""
    found = []
    for path in paths:
        within = sorted(file.parent for file in path.glob(f"[!.]*/{folders.RESULT_FILE}"))
        found += [path] if (path / folders.RESULT_FILE).exists() or not within else within
    return list({folder.resolve(): folder for folder in found}.values())


def _add_files(
    paths: Sequence[Path], sources: Sequence[_Source], tumour: Sequence[str]
) -> Iterator[str]:
    """Label the nuclei that these files mark, and say what was left out."""
    fates = Counter[str]()
    for file in _label_files(paths):
        try:
            own = _add_labels(file, sources, tumour, is_alone=paths == [file])
        except InputError as error:
            raise InputError(f"{file}: {error}") from error
        if own[_MISSED] > max(own[_PLACED], LEAST_LABELS):
            yield f"Most labels of {file.name} lie on no nucleus. Are they of the same image?"
        fates += own
    if fates[_MISSED] > (placed := fates.pop(_PLACED, 0)):
        raise InputError(
            f"only {placed:,} of {placed + fates[_MISSED]:,} labels lie on a nucleus; they were "
            "made on another image, or outside what was scored"
        )
    if fates:
        yield f"Labels left out: {', '.join(f'{n:,} {fate}' for fate, n in fates.items())}."


def _label_files(paths: Sequence[Path]) -> Iterator[Path]:
    for path in paths:
        yield from sorted(filter(Path.is_file, path.glob("[!.]*"))) if path.is_dir() else [path]


def _add_labels(
    path: Path, sources: Sequence[_Source], tumour: Sequence[str], is_alone: bool
) -> Counter[str]:
    """Give a file's classes to the nuclei that it marks, and count what became of its labels."""
    file, fates = read_marks(path), Counter[str]()
    images = [(each, crop, i) for each in sources for crop, i in enumerate(each.record.images)]
    stated = dict.fromkeys(mark.image for mark in file.marks)
    for name in stated:
        found = [each for each in images if same_image([name or path.name], each[2].name)]
        if is_alone and len(stated) == len(images) == 1:
            found = images
        if len(found) > 1:
            raise InputError(f"{len(found)} results are of '{found[0][2].name}'; give one")
        marks = [mark for mark in file.marks if mark.image == name]
        if not found:
            fates["on an image with no result"] += len(marks)
            continue
        source, crop, image = found[0]
        regions = {*from_features(f for f in file.features if _is_region(f.area, image))}
        cells = [mark for mark in marks if mark not in regions]
        classed = [(mark, kind) for mark in cells if (kind := _class_of(mark.label, tumour))]
        left, top = image.qupath_origin_px if file.is_from_qupath else (0, 0)
        places = [(mark.x + left, mark.y + top) for mark, _ in classed]
        placed = source.add(crop, places, [kind for _, kind in classed])
        fates[_PLACED] += placed
        fates[_MISSED] += len(places) - placed
        fates["larger than a cell"] += len(marks) - len(cells)
        fates["without a class"] += len(cells) - len(classed)
    return fates


def _is_region(area: shapely.Geometry, image: ImageRecord) -> bool:
    left, top, right, bottom = area.bounds
    return bool(max(right - left, bottom - top) * image.mpp > WIDEST_CELL_UM)


def _class_of(label: str, tumour: Sequence[str]) -> str | None:
    """A label's class as results spell it. Exported nuclei are classed as "Nucleus: tumour"."""
    name = " ".join(printable(label).split()).casefold().removeprefix("nucleus: ")
    if name in ("", "nucleus", EDGE_CLASS.casefold()) or is_ignored(name):
        return None
    is_wanted = any(is_named(name, each) for each in tumour) if tumour else is_tumour(name)
    return TUMOUR if is_wanted else _USUAL_NAMES.get(name, name)


def _examples(sources: Sequence[_Source]) -> tuple[Examples, Examples]:
    """The labelled nuclei, and a sample of the others in the results that have labels."""
    labelled, others, first_image = [], [], 0
    for source in sources:
        single = {row: min(names) for row, names in source.labels.items() if len(names) == 1}
        rows = np.array(sorted(single), np.intp)
        own, rest = split(source.nuclei, rows, [single[row] for row in rows])
        labelled.append(own._replace(images=own.images + first_image))
        others.append(rest if single else rest.where(slice(0)))
        first_image += len(source.record.images)
    return Examples.joined(labelled), Examples.joined(others)
