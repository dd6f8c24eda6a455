"""`slidemeter.score_batch`."""

import os
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from slidemeter.api import inputs as given
from slidemeter.api.inputs import Inputs, PathName, taking_inputs
from slidemeter.api.scoring import choices_of, images_of, score
from slidemeter.assays.registry import DEFAULT_ASSAY
from slidemeter.cohort.frames import score_cohort
from slidemeter.errors import UsageError
from slidemeter.sheets import Sheet, is_missing
from slidemeter.tables import is_frame
from slidemeter_client.slide_sheets import HEADINGS

_SHEET_ENDINGS = (".csv", ".tsv", ".txt", ".xlsx")
_OF_FRAME = "the DataFrame (line 2 is its first row)"


def score_batch(
    slides: Any,
    assay: str = DEFAULT_ASSAY,
    mpp: float | None = None,
    *,
    out: PathName | None = None,
    regions: bool = False,
    force: bool = False,
    **keywords: Any,
) -> pd.DataFrame:
    """Score many slides, and give a DataFrame with the rows of `summary.csv`, one for each.

    `slides` is a folder, a list of paths or arrays, a dict of arrays by name, or a sheet of slides
    as a file or a DataFrame. A slide that fails has its `status` and `reason`, and stops no other.
    With `regions`, the rows are those of `regions.csv`. With `out`, the results are kept, and a
    rerun scores only what has changed, unless `force` is set. `assay`, `mpp` and the further
    `keywords` are as in `score`, but a sheet names the cases, and `roi` may be a folder.
    """
    if "case" in keywords:
        raise UsageError("a batch takes its cases from a sheet's column case, or from case folders")
    common = score.__kwdefaults__ or {}
    chosen = {**common, **keywords, "assay": assay, "mpp": mpp}
    options = {name: value for name, value in keywords.items() if name not in common}
    with taking_inputs() as inputs:
        paths, sheet = [], None
        if is_frame(slides):
            sheet = _sheet_file(slides, inputs)
        elif given.is_path(slides) and Path(slides).suffix.lower() in _SHEET_ENDINGS:
            sheet = given.path_of(slides, "slides")
        elif not (paths := images_of(slides, inputs, "slides")):
            raise UsageError("`slides` is empty")
        elif inputs.in_memory:
            given.require_scale(mpp)
        choices = choices_of(chosen, options, inputs, paths[0] if len(paths) == 1 else None)
        flags = given.flag_of(force, "force"), given.flag_of(regions, "regions")
        try:
            return score_cohort(choices, paths, sheet, given.optional_path(out, "out"), *flags)
        except UsageError as error:
            if is_frame(slides):
                error.args = (str(error).replace(str(sheet), _OF_FRAME),)
            raise


def _sheet_file(frame: Any, inputs: Inputs) -> Path:
    """The sheet as a CSV file. Its paths are made absolute, and what is in memory gets a file."""
    frame = frame.rename(columns=str)
    named = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = frame.reset_index(named) if named else frame
    headings = Sheet(list(frame.columns), [])
    if (slide_at := headings.find(*HEADINGS["slide"])) is None:
        raise UsageError("the DataFrame has no column slide, with each slide's path or array")
    roi_at, written = headings.find(*HEADINGS["roi"]), frame.convert_dtypes().astype(object)
    for row, cells in enumerate(frame.itertuples(index=False)):
        slide = None
        if not _is_empty(cells[slide_at]):
            slide = inputs.image(cells[slide_at], "slide", f"array-{row + 1}")
            written.iloc[row, slide_at] = _absolute(slide)
        if roi_at is not None and not _is_empty(cells[roi_at]):
            written.iloc[row, roi_at] = _absolute(inputs.regions(cells[roi_at], slide) or Path())
    return inputs.written("sheet", ".csv", partial(written.to_csv, index=False))


def _is_empty(cell: Any) -> bool:
    return is_missing(cell.strip()) if isinstance(cell, str) else pd.isna(cell) is True


def _absolute(path: Path) -> str:
    return os.path.abspath(os.path.expanduser(path))
