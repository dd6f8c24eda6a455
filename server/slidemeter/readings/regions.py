"""Which regions of the slides are read: those of files, or else those that were scored."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import shapely

from slidemeter.annotations.regions import Marking, placed, read_regions, read_written_regions
from slidemeter.errors import InputError, UsageError
from slidemeter.readings.design import Image
from slidemeter.readings.sources import Source
from slidemeter.results.folders import REGIONS_FILE
from slidemeter.results.record import FAILED, number_in
from slidemeter.sheets import number_in as number_in_cell
from slidemeter.sheets import read_sheet
from slidemeter.tables import plain_text, printable

# A smaller box is in another unit, or has points between its thousands.
LEAST_SIDE_PX = 32
_TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx")
_BOX = ("x", "y", "width", "height")
_OTHER_PLACES = ("roi", "left", "x0", "x1", "xmin", "x_um")


class Chosen(NamedTuple):
    """A region of a source's image `crop`, in level-0 pixels. A whole slide has no `name`."""

    source: Source
    crop: int
    area: Any
    name: str = ""
    model_score: float | None = None
    stratum: str = ""
    group: str = ""


class Row(NamedTuple):
    """A line of a table of regions. `box` is x, y, width and height."""

    line: str
    slide: str
    name: str
    group: str
    mpp: float | None
    box: list[float]

    def is_of(self, *names: str) -> bool:
        return self.slide in names or PurePath(self.slide).name in names


def is_table(path: Path) -> bool:
    return path.suffix.lower() in _TABLE_SUFFIXES


def read_rows(files: Sequence[Path]) -> list[Row]:
    """The lines of those of the files that are tables."""
    rows = []
    for path in filter(is_table, files):
        try:
            rows += list(_rows(path))
        except InputError as error:
            raise UsageError(f"{path.name}: {error}") from error
    return rows


def from_files(
    sources: Sequence[Source], files: Sequence[Path], classes: Sequence[str], key: str
) -> Iterator[Chosen]:
    """The regions in tables, and in files of annotations that are named as their slides are."""
    for row in read_rows(files):
        found = [each for each in sources if row.is_of(*_names(each))]
        source = _only(found, f"{row.line}: {row.slide!r}")
        if not row.box:
            for each in as_scored(source, key):
                yield each._replace(name=row.name or each.name, group=row.group)
            continue
        image, (x, y, width, height) = _one_image(source), row.box
        area = shapely.box(x, y, x + width, y + height)
        if min(width, height) < LEAST_SIDE_PX or not _whole(image).buffer(1).covers(area):
            size = f"{image.width_px} x {image.height_px} px"
            cause = f"is under {LEAST_SIDE_PX} px wide or high, or leaves the image of {size}"
            raise UsageError(f"{row.line}: the region {cause}")
        name = row.name or f"{source.name} x{x:.0f} y{y:.0f}"
        yield Chosen(source, 0, area.intersection(_whole(image)), name, group=row.group)
    for path in (path for path in files if not is_table(path)):
        found = [each for each in sources if len(sources) == 1 or path.stem in _names(each)]
        source = _only(found, f"the name of {path.name}")
        yield from _marked(source, read_regions(path, classes))


def as_scored(source: Source, key: str) -> list[Chosen]:
    """The regions or crops that the model was given, or else the slide, with its score `key`."""
    record, images = source.record, source.images
    if record and source.result and record.scope == "regions":
        chosen = _marked(source, read_written_regions(source.result / REGIONS_FILE))
    elif len(images) > 1:
        names = [f"{source.name} {PurePath(each.name).stem}" for each in images]
        chosen = [Chosen(source, i, _whole(images[i]), name) for i, name in enumerate(names)]
    else:
        score = number_in(record.scores, key) if record else None
        return [Chosen(source, 0, _whole(images[0]), model_score=score)]
    parts = [part for part in record.regions if part.status != FAILED] if record else []
    if len(parts) != len(chosen):
        return chosen
    scored = zip(chosen, parts, strict=True)
    return [each._replace(model_score=number_in(part.scores, key)) for each, part in scored]


def _rows(path: Path) -> Iterator[Row]:
    sheet = read_sheet(path, lambda keys: "slide" in keys, "a column `slide`")
    columns = {name: sheet.find(name) for name in ("slide", "case", "group", "mpp")}
    columns |= {name: sheet.find(name, f"{name}_px") for name in _BOX}
    # Passing over such a column would give the readers whole slides.
    if columns["x"] is None and (other := sheet.find(*_OTHER_PLACES)) is not None:
        remedy = f"give {', '.join(_BOX)}, or the files of annotations themselves"
        raise InputError(f"the column {sheet.headings[other]} is not read; {remedy}")
    for line, cells in sheet.rows:
        row = {name: "" if i is None else plain_text(cells[i]) for name, i in columns.items()}
        box = [number_in_cell(row[name], name, line) for name in _BOX if row[name]]
        if len(box) not in (0, len(_BOX)):
            raise InputError(f"line {line}: give all of {', '.join(_BOX)}, or none")
        mpp = number_in_cell(row["mpp"], "mpp", line) if row["mpp"] else None
        name, group = printable(row["case"]), printable(row["group"])
        yield Row(f"{path.name}, line {line}", row["slide"], name, group, mpp, box)


def _marked(source: Source, marking: Marking) -> list[Chosen]:
    image = _one_image(source)
    try:
        regions = placed(marking, image.qupath_origin_px, image.width_px, image.height_px).regions
    except InputError as error:
        raise UsageError(f"{source.name}: {error}") from error
    names = [printable(f"{source.name} {region.name}") for region in regions]
    counts = Counter(names)
    names = [f"{n} ({i + 1})" if counts[n] > 1 else n for i, n in enumerate(names)]
    return [Chosen(source, 0, each.area, name) for each, name in zip(regions, names, strict=True)]


def _names(source: Source) -> list[str]:
    file = source.images[0].name
    names = source.name, source.job, source.accession, file, PurePath(file).stem
    return [name for name in names if name]


def _only(found: Sequence[Source], what: str) -> Source:
    if len(found) != 1:
        raise UsageError(f"{what} fits {len(found) or 'none'} of the slides that were given")
    return found[0]


def _one_image(source: Source) -> Image:
    if len(source.images) > 1:
        raise UsageError(f"{source.name} is a case of several crops, which takes no regions")
    return source.images[0]


def _whole(image: Image) -> Any:
    return shapely.box(0, 0, image.width_px, image.height_px)
