"""Readings from a table that has a row per reading, or a column per reader."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from slidemeter.errors import InputError, UsageError
from slidemeter.sheets import is_missing, key_of
from slidemeter.study.inputs.codes import ANY
from slidemeter.study.inputs.readings import Readings
from slidemeter.study.inputs.table import (
    StudyTable,
    factorize,
    likeness_notes,
    name_key,
    spelling_notes,
)
from slidemeter.study.values import Indices, listed

_ENDING = "(id|name|no|nr|number)?"
_SLIDE = re.compile(f"(slide|wsi|specimen|patient|subject|animal|dog|horse){_ENDING}")
_REGION = re.compile(f"(roi|region|field|fov|hpf|crop|tile|patch){_ENDING}")
_CASE = re.compile(f"(case|sample|tumou?r){_ENDING}")
# A name such as dog-1_roi3, or slide.ndpi_x4934_y68036.
_OF_REGION = re.compile(
    r"(?<![a-z])(roi|region|field|fov|hpf|crop|tile|patch)[ _-]?\d|x[\d.]+[ _,-]*y\d", re.I
)
_NAMES_A_CASE = re.compile(
    f"{_SLIDE.pattern}|{_REGION.pattern}|(case|image|file|sample){_ENDING}|id"
)
_PART = re.compile(f"(cell|nucleus|object|core|spot|block|section|repeat|replicate){_ENDING}")
# A column names the cases if this share of its rows differ, among at least so many.
DISTINCT_SHARE = 0.8
LEAST_DISTINCT = 5


def read_readings(
    table: StudyTable,
    case: str | None,
    reader: str | Sequence[str],
    score: str | None = None,
    slide: str | None = None,
    categories: Sequence[str] = (),
) -> Readings:
    """Take readers' scores from a `table`.

    With a `score` column, the `reader` columns together name a reader; without, each holds one
    reader's scores. The column `case` names the case, or else each row is one, and `slide` groups
    cases. `categories` lists, from low to high, the words that stand for scores.
    """
    if not (reader := [reader] if isinstance(reader, str) else reader):
        raise UsageError("--reader needs one column or more")
    cases, case_of = factorize(table.labels(case) if case else [f"line {n}" for n in table.lines])
    scored = [score] if score else reader
    notes = spelling_notes(table.labels(case)) if case else []
    if score:
        joined = list(map("/".join, zip(*map(table.labels, reader), strict=True)))
        readers, reader_of = factorize(joined)
        rows, values = np.arange(len(case_of)), table.scores(scored, categories)[0]
        notes += spelling_notes(joined) + likeness_notes(readers)
    else:
        readers, column_of = factorize(reader)
        if len(readers) < len(reader):
            raise UsageError(f"a column is named twice among {', '.join(reader)}")
        # An empty cell was not read. One that says NA was, and has no score.
        columns, rows = np.nonzero([[cell != "" for cell in table.cells(c)] for c in reader])
        reader_of = column_of[columns]
        values = table.scores(reader, categories)[columns, rows]
        notes += [] if case else _repeated_rows(table, reader, slide)
    first_rows: dict[tuple[int, int], int] = {}
    doubled, lines = [], table.lines
    for row, who in zip(rows.tolist(), reader_of.tolist(), strict=True):
        if (first := first_rows.setdefault((case_of[row], who), row)) != row:
            reading = f"{cases[case_of[row]]} by {readers[who]}"
            doubled.append(f"lines {lines[first]} and {lines[row]} ({reading})")
    if doubled:
        raise InputError(
            f"{table.path}: doubled readings on {listed(doubled, 3)}; remove one of each, or name "
            f"the column that tells them apart. {' '.join(notes)}"
        )
    scores = np.full((len(cases), len(readers)), np.nan)
    seen = np.zeros(scores.shape, bool)
    scores[case_of[rows], reader_of], seen[case_of[rows], reader_of] = values, True
    slides, slide_of = cases, np.arange(len(cases))
    if slide:
        slides, slide_of = _per_case(table, slide, cases, case_of)
        notes += spelling_notes(table.labels(slide))
    notes += table.missing_notes(scored)
    return Readings(
        cases,
        readers,
        scores,
        seen,
        slides,
        slide_of,
        tuple(categories),
        tuple(dict.fromkeys(notes)),
        score=score,
        range=ANY if categories else table.range_of(scored),
        has_slides=bool(slide or (case and _SLIDE.fullmatch(key_of(case)))),
        sign_of_regions=None if slide or not case else _sign_of_regions(table, case, case_of),
    )


def read_conditions(table: StudyTable, condition: str, **columns: Any) -> dict[str, Readings]:
    """Take the readings of two rounds or methods from a `table`, for `assess_agreement`.

    `condition` is `COL=FIRST,SECOND`, or `COL` for the file's order. `columns` go to
    `read_readings`.
    """
    column, _, given = map(str.strip, condition.partition("="))
    names, condition_of = factorize(table.labels(column))
    wanted = given.split(",") if given else [names[i] for i in dict.fromkeys(condition_of.tolist())]
    known = {name_key(name): place for place, name in enumerate(names)}
    found = [known[key] for key in dict.fromkeys(map(name_key, wanted)) if key in known]
    if not len(wanted) == len(found) == 2:
        raise UsageError(f"--condition needs two values of {column}, which has {listed(names)}")
    return {names[i]: read_readings(table.with_rows(condition_of == i), **columns) for i in found}


def _sign_of_regions(table: StudyTable, case: str, case_of: Indices) -> str | None:
    """What in a table suggests that several of its cases come from one slide."""
    if _SLIDE.fullmatch(key_of(case)):
        return None
    for column, heading in enumerate(table.sheet.headings):
        if _SLIDE.fullmatch(key_of(heading)):
            slides = {name_key(cells[column]) for _, cells in table.sheet.rows}
            if (count := case_of.max() + 1) > len(slides):
                return f"the {count} cases have only {len(slides)} values of {heading}"
            return None
    if _REGION.fullmatch(key_of(case)) or all(map(_OF_REGION.search, table.labels(case))):
        return f"the cases are named as regions, by {case}"
    return None if _CASE.fullmatch(key_of(case)) else f"nothing says that each {case} is a slide"


def _repeated_rows(table: StudyTable, scored: Sequence[str], group: str | None) -> list[str]:
    """Where each row is a case, refuse one that the table names twice, or warn of equal rows."""
    rows, headings = [tuple(cells) for _, cells in table.sheet.rows], table.sheet.headings
    distinct, used = {*rows}, {*map(key_of, scored)}

    def tells_apart(columns: Sequence[int]) -> bool:
        values = {tuple(row[column] for column in columns) for row in distinct}
        return len(values) >= max(LEAST_DISTINCT, DISTINCT_SHARE * len(distinct))

    def are_names(column: int) -> bool:
        return all(re.search(r"[^\W\d_]", row[column]) for row in distinct)

    keys = {i: key_of(heading) for i, heading in enumerate(headings) if key_of(heading) not in used}
    naming = [i for i, key in keys.items() if key and _NAMES_A_CASE.fullmatch(key)]
    naming += [i for i in keys if i not in naming and are_names(i) and tells_apart([i])]
    naming += [i for i, key in keys.items() if naming and _PART.fullmatch(key)]
    grouping = [i for i, key in keys.items() if group and key == key_of(group)]
    # A column of subgroups may be named for the slide, and then says nothing of the case.
    naming = [] if naming == grouping else naming
    first_rows: dict[tuple[str, ...], int] = {}
    equal = []
    for row, cells in enumerate(rows):
        name = tuple(name_key(cells[i]) for i in naming + grouping) if naming else cells
        if (first := first_rows.setdefault(name, row)) == row:
            continue
        if not naming:
            equal.append(f"{table.lines[first]} and {table.lines[row]}")
        elif not all(is_missing(cells[i]) for i in naming):
            raise table.error(
                row,
                f"{headings[naming[0]]} '{cells[naming[0]]}' is on line {table.lines[first]} too; "
                "remove one, or give --case a column that tells them apart, or add such a column",
            )
    if not (equal and tells_apart(range(len(headings)))):
        return []
    if any(len({row[i] for row in distinct}) == len(distinct) for i in keys):
        raise InputError(f"{table.path}: lines {listed(equal, 3)} are equal; remove one of each")
    return [f"Warning: lines {listed(equal, 3)} are equal, and each counts as a case."]


def _per_case(
    table: StudyTable, column: str, cases: list[str], case_of: Indices
) -> tuple[list[str], Indices]:
    names, name_of = factorize(table.labels(column))
    first: Indices = name_of[np.unique(case_of, return_index=True)[1]]
    for row, case in enumerate(case_of):
        if (here := names[name_of[row]]) != (earlier := names[first[case]]):
            cause = f"{column} of {cases[case]} is '{here}', but '{earlier}' further up"
            raise table.error(row, cause)
    return names, first
