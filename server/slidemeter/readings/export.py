"""A study's answers as the files that `study agreement`, `score --reader` and `measure` take."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from statistics import fmean
from typing import Any, NamedTuple

import shapely

from slidemeter.annotations.outlines import rasterised
from slidemeter.assays.nuclear_statistics import shape_scores, size_scores
from slidemeter.pipeline.shapes import measured, standard_grid
from slidemeter.readings.checking import part_of
from slidemeter.readings.design import MODEL, Case, Image, Study
from slidemeter.readings.entries import Reading
from slidemeter.readings.store import Studies, Turn
from slidemeter.readings.tasks import LEADING_COLUMNS, TRAILING_COLUMNS, Marks
from slidemeter.slides import Scale
from slidemeter.tables import csv_text
from slidemeter_client.folders import safe_name

READINGS_TABLE = "readings.csv"
_POINT_COLUMNS = ("image", "reader", "x", "y", "grade")
_CASE_COLUMNS = (
    *("case", "slide", "group", "job", "accession", "image", "sha256"),
    *("x", "y", "width", "height", "mpp", "stratum", "model_score"),
)
Row = dict[str, Any]


class Cell(NamedTuple):
    """A mark, in the level-0 pixels of its image."""

    image: Image
    shape: Any
    label: str


class Answered(NamedTuple):
    turn: Turn
    case: Case
    cells: list[Cell]
    row: Row


def answers_of(studies: Studies, study: Study) -> list[Answered]:
    """Every answered reading, whether or not its round was handed in."""
    found = []
    for number in range(1, len(study.rounds) + 1):
        for turn in (Turn(study, reader, number) for reader in study.readers):
            positions = {case: i + 1 for i, case in enumerate(study.order(turn.reader, number))}
            for index, reading in studies.readings(turn).items():
                cells = _cells(reading, case := study.cases[index])
                row = _row(turn, case, reading, cells) | {"position": positions[index]}
                found.append(Answered(turn, case, cells, row))
    return found


def model_rows(study: Study) -> list[Row]:
    """The model as one more reader of each round, if it has a score for any case."""
    key, is_known = study.task.outcomes[0].key, any(c.model_score is not None for c in study.cases)
    return [
        _about(Turn(study, MODEL, number), case, case.model_score is not None)
        | {key: case.model_score}
        for number in range(1, len(study.rounds) + 1)
        for case in study.cases
        if is_known and (case.model_score is not None or case.stratum)
    ]


def not_skipped(rows: Sequence[Row], key: str) -> list[Row]:
    """`study agreement` takes an empty score for "not evaluable", which a skipped one is not."""
    return [row for row in rows if row.get(key) is not None or row["evaluable"] == "no"]


def table_text(study: Study, rows: Sequence[Row]) -> str:
    keys = (each.key for each in study.task.outcomes)
    return csv_text((*LEADING_COLUMNS, *keys, *TRAILING_COLUMNS), rows)


def exported(study: Study, answers: Sequence[Answered]) -> dict[str, str]:
    """The text of each file, by its path."""
    rows, marks = [each.row for each in answers], study.task.marks
    files = {
        READINGS_TABLE: table_text(study, rows),
        "cases.csv": csv_text(_CASE_COLUMNS, _case_rows(study)),
    }
    if model := model_rows(study):
        files["readings-and-model.csv"] = table_text(study, rows + model)
    for key in (each.key for each in study.task.questions if not each.required):
        files[f"readings-{key}.csv"] = table_text(study, not_skipped(rows, key))
    if marks:
        files |= (_point_files if marks.shape == "point" else _outline_files)(study, answers)
    return files


def _cells(reading: Reading, case: Case) -> list[Cell]:
    cells = []
    for mark in reading.marks.values() if reading.answer and reading.answer.evaluable else ():
        part = part_of(mark, case)
        assert part
        cells.append(Cell(part.image, _less(mark.shape, part.shift), mark.label))
    return cells


def _less(shape: Any, offset: tuple[int, int]) -> Any:
    return shapely.transform(shape, lambda xy: xy - offset)


def _about(turn: Turn, case: Case, is_evaluable: bool) -> Row:
    assisted = "yes" if turn.study.is_assisted(turn.round) else "no"
    cells = (
        case.name,
        case.group,
        turn.reader,
        turn.round,
        assisted,
        "yes" if is_evaluable else "no",
    )
    return dict(zip(LEADING_COLUMNS, cells, strict=True))


def _row(turn: Turn, case: Case, reading: Reading, cells: Sequence[Cell]) -> Row:
    answer, marks = reading.answer, turn.study.task.marks
    assert answer
    return {
        **_about(turn, case, answer.evaluable),
        **(_scores(cells, marks) if marks and cells else {}),
        **answer.values,
        "count": len(cells) or None,
        "comment": answer.comment,
        "answered": datetime.fromtimestamp(reading.answered, UTC).isoformat(
            timespec="milliseconds"
        ),
        "seconds": round(reading.seconds, 3),
        "amendments": reading.answer_count - 1,
    }


def _scores(cells: Sequence[Cell], marks: Marks) -> Mapping[str, float | None]:
    if marks.shape == "point":
        return {marks.scores[0].key: fmean(100 * int(cell.label) for cell in cells)}
    image = cells[0].image  # a panel's crops have one scale
    grid = standard_grid(image.width_px, image.height_px, Scale(image.mpp_x, image.mpp_y, ""))
    nuclei = measured(rasterised([cell.shape for cell in cells], grid.pixel_px)[0], grid).columns
    return size_scores(nuclei["area_um2"]) | shape_scores(
        nuclei["eccentricity"], nuclei["solidity"]
    )


def _case_rows(study: Study) -> Iterator[Row]:
    for case in study.cases:
        for part in case.parts:
            image, (x, y, right, bottom) = part.image, shapely.from_wkt(part.region).bounds
            whose = case.name, case.slide, case.group, case.job, case.accession
            where = image.name, image.sha256, x, y, right - x, bottom - y, image.mpp_x
            cells = *whose, *where, case.stratum, case.model_score
            yield dict(zip(_CASE_COLUMNS, cells, strict=True))


def _point_files(study: Study, answers: Sequence[Answered]) -> dict[str, str]:
    """A table for each round, and its rows again for each slide, since file names can repeat."""
    stems, tables = _file_stems([case.slide for case in study.cases]), defaultdict(list)
    for turn, case, cells, _ in answers:
        for image, point, label in cells:
            values = image.name, turn.reader, round(point.x, 2), round(point.y, 2), int(label)
            row, stem = dict(zip(_POINT_COLUMNS, values, strict=True)), f"points-round-{turn.round}"
            tables[f"{stem}/{stems[case.slide]}.csv"].append(row)
            tables[f"{stem}.csv"].append(row)
    images = {part.image for case in study.cases for part in case.parts}
    are_distinct = len({image.name for image in images}) == len(images)
    kept = [path for path in tables if are_distinct or "/" in path]
    return {path: csv_text(_POINT_COLUMNS, tables[path]) for path in kept}


def _outline_files(study: Study, answers: Sequence[Answered]) -> dict[str, str]:
    """GeoJSON for each reading, from QuPath's origin as any other file of outlines is."""
    cases, readers = _file_stems([c.name for c in study.cases]), _file_stems(study.readers)
    files = {}
    for turn, case, cells, _ in (each for each in answers if each.cells):
        features = [
            {
                "type": "Feature",
                "geometry": shapely.geometry.mapping(_less(shape, image.qupath_origin_px)),
                "properties": {
                    "objectType": "detection",
                    "metadata": {"image": image.name, "stratum": label},
                },
            }
            for image, shape, label in cells
        ]
        path = f"outlines-round-{turn.round}/{readers[turn.reader]}/{cases[case.name]}.geojson"
        files[path] = json.dumps({"type": "FeatureCollection", "features": features})
    return files


def _file_stems(names: Sequence[str]) -> dict[str, str]:
    """Names that differ, also on a file system that ignores letter case."""
    stems: dict[str, str] = {}
    taken = set()
    for name in dict.fromkeys(names):
        stem = safe_name(name)
        while stem.casefold() in taken:
            stem += "_"
        taken.add(stem.casefold())
        stems[name] = stem
    return stems
