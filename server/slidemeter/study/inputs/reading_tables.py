"""Readings from a table that has a row per reading, or a column per reader."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from slidemeter.errors import InputError, UsageError
from slidemeter.study.inputs.readings import Readings
from slidemeter.study.inputs.table import StudyTable, factorize, label_key
from slidemeter.study.values import Indices, listed


def read_readings(
    table: StudyTable,
    case: str | None,
    reader: Sequence[str],
    score: str | None = None,
    slide: str | None = None,
    categories: Sequence[str] = (),
) -> Readings:
    """Take readers' scores from a `table`.

    With a `score` column, the `reader` columns together name a reader; without, each holds one
    reader's scores. The column `case` names the case, or else each row is one, and `slide` groups
    cases. `categories` lists, from low to high, the words that stand for scores.
    """
    cases, case_of = factorize(table.labels(case) if case else [f"line {n}" for n in table.lines])
    if score:
        joined = map("/".join, zip(*map(table.labels, reader), strict=True))
        readers, reader_of = factorize(list(joined))
        rows, values = np.arange(len(case_of)), table.scores(score, categories)
    else:
        readers, column_of = factorize(reader)
        if len(readers) < len(reader):
            raise UsageError(f"a column is named twice among {', '.join(reader)}")
        # An empty cell was not read. One that says NA was, and has no score.
        columns, rows = np.nonzero([[cell != "" for cell in table.cells(c)] for c in reader])
        reader_of = column_of[columns]
        values = np.array([table.scores(column, categories) for column in reader])[columns, rows]
    first_rows: dict[tuple[int, int], int] = {}
    doubled, lines = [], table.lines
    for row, who in zip(rows.tolist(), reader_of.tolist(), strict=True):
        if (first := first_rows.setdefault((case_of[row], who), row)) != row:
            reading = f"{cases[case_of[row]]} by {readers[who]}"
            doubled.append(f"lines {lines[first]} and {lines[row]} ({reading})")
    if doubled:
        raise InputError(
            f"{table.path}: doubled readings on {listed(doubled, 3)}; remove one of each, or name "
            "the column that tells them apart"
        )
    scores = np.full((len(cases), len(readers)), np.nan)
    seen = np.zeros(scores.shape, bool)
    scores[case_of[rows], reader_of], seen[case_of[rows], reader_of] = values, True
    slides, slide_of = cases, np.arange(len(cases))
    if slide:
        slides, slide_of = _per_case(table, slide, cases, case_of)
    return Readings(cases, readers, scores, seen, slides, slide_of, tuple(categories))


def read_conditions(table: StudyTable, condition: str, **columns: Any) -> dict[str, Readings]:
    """Take the readings of two rounds or methods from a `table`, for `assess_agreement`.

    `condition` is `COL=FIRST,SECOND`, or `COL` for the file's order. `columns` go to
    `read_readings`.
    """
    column, _, given = map(str.strip, condition.partition("="))
    names, condition_of = factorize(table.labels(column))
    wanted = given.split(",") if given else [names[i] for i in dict.fromkeys(condition_of.tolist())]
    known = {label_key(name): place for place, name in enumerate(names)}
    found = [known[key] for key in dict.fromkeys(map(label_key, wanted)) if key in known]
    if not len(wanted) == len(found) == 2:
        raise UsageError(f"--condition needs two values of {column}, which has {listed(names)}")
    return {names[i]: read_readings(table.with_rows(condition_of == i), **columns) for i in found}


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
