"""A run's own `summary.csv` or `regions.csv` as a study's table, and cases named by two columns."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from slidemeter.errors import InputError
from slidemeter.sheets import key_of
from slidemeter.study.inputs.joining import BETWEEN_COLUMNS
from slidemeter.study.inputs.results import outdated_in, score_columns
from slidemeter.study.inputs.table import StudyTable
from slidemeter.tables import plain_text
from slidemeter_client.summaries import CLASS_PREFIX, FIRST_COLUMNS, Summary


def is_of_a_run(path: Path) -> bool:
    return path.name in FIRST_COLUMNS and Summary(path.parent).has(path.name)


def without_scores(table: StudyTable, case: str, keys: Sequence[str]) -> StudyTable | None:
    """A run's table without the scores `keys`, if it has any. They are to come from its results.

    Those know which scores must not be used. Only the rows stay that name a case and are of an
    assay with such a score, and not those that a failed rerun has outdated.
    """
    wanted, headings = {*map(key_of, keys)}, table.sheet.headings
    from_table = "mpp", "area_mm2", "analysed_area_mm2", "artefact_percent"
    scores = [
        each
        for each in score_columns(table)
        if key_of(each) in wanted and each not in from_table and not each.startswith(CLASS_PREFIX)
    ]
    if not scores:
        return None
    assays, outdated = table.cells("assay"), outdated_in(table)
    used = {a for each in scores for a, cell in zip(assays, table.cells(each), strict=True) if cell}
    rows = zip(*map(table.cells, (case, "folder")), assays, strict=True)
    is_kept = [
        bool(name) and assay in used and plain_text(folder) not in outdated
        for name, folder, assay in rows
    ]
    if not any(is_kept):
        raise InputError(f"{table.path}: no row has both {case} and {scores[0]}")
    sheet = replace(table.sheet, headings=["" if each in scores else each for each in headings])
    return replace(table, sheet=sheet).with_rows(np.array(is_kept))


def with_joined(table: StudyTable, columns: Sequence[str]) -> StudyTable:
    """The table with a further column "A,B", whose cells are those of A and B around a slash."""
    joined = map(BETWEEN_COLUMNS.join, zip(*map(table.labels, columns), strict=True))
    rows = [(n, [*cells, name]) for (n, cells), name in zip(table.sheet.rows, joined, strict=True)]
    headings = [*table.sheet.headings, ",".join(columns)]
    return replace(table, sheet=replace(table.sheet, headings=headings, rows=rows))
