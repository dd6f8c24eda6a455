"""Which inputs a run has: from a sheet, a folder of case folders, or plain paths.

The rules are in the client because it installs alone, and the server imports them.
"""

import logging
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from slidemeter_client.companions import IMAGE_SUFFIXES
from slidemeter_client.errors import TableError
from slidemeter_client.slide_sheets import (
    REGION_SUFFIXES,
    Faults,
    SlideRow,
    cell_of_case,
    files_by_name,
    first_of,
    folded,
    read_rows,
)

# The slides that paths name. A path that gives none is kept.
Find = Callable[[Sequence[Path]], list[Path]]
_log = logging.getLogger("slidemeter_client")


@dataclass(frozen=True)
class Input:
    """What gives one result: a slide, or the crops of a case, with a row for each."""

    rows: tuple[SlideRow, ...]

    @property
    def first(self) -> SlideRow:
        """It has the case, regions, scale and assay of them all."""
        return self.rows[0]

    @property
    def paths(self) -> list[Path]:
        return [row.slide for row in self.rows]

    @property
    def pooled_as(self) -> str | None:
        """The case whose crops these are. To a slide with regions, a case is only a name."""
        return None if self.first.roi else self.first.case

    @property
    def columns(self) -> dict[str, str]:
        """The sheet's further cells."""
        return {k: cell_of_case(row.columns[k] for row in self.rows) for k in self.first.columns}


def gather(
    paths: Sequence[Path],
    sheet: Path | None,
    find: Find,
    faults: Faults,
    *,
    assay: str,
    case: str | None = None,
    roi: Path | None = None,
) -> list[Input]:
    """A run's inputs. `assay` and `roi`, a file or a folder, are for those that name none.

    A wrong call raises `TableError`, and what is wrong with single rows is added to `faults`.
    """
    if bool(paths) == bool(sheet):
        raise TableError("give either an INPUT or a --sheet")
    if case is not None and (sheet or roi):
        why = "--sheet names its own cases" if sheet else "--roi belongs to one slide"
        raise TableError(f"{why}, and cannot go with --case")
    if sheet:
        rows = [replace(row, assay=row.assay or assay) for row in read_rows(sheet, faults)]
        groups = _of_sheet(rows, find, faults)
    elif case is not None:
        groups = [[SlideRow(slide, case, assay=assay) for slide in find(paths)]]
    else:
        groups = [own for path in find(paths) for own in _case_folders(path, assay, find)]
    if roi and roi.is_dir():
        groups = _with_region_files(groups, roi, faults)
    elif roi and (count := sum(map(len, groups))) > 1:
        raise TableError(
            f"--roi belongs to one slide, and {count} inputs were given; give it a folder of "
            "region files that are named like their slides"
        )
    elif roi:
        groups = [[replace(row, roi=row.roi or roi) for row in own] for own in groups]
    for own in groups:
        _check_case(own, faults)
    return [Input(tuple(own)) for own in groups]


def _of_sheet(rows: Sequence[SlideRow], find: Find, faults: Faults) -> list[list[SlideRow]]:
    """A row that names a folder stands for each slide in it."""
    groups, lines = defaultdict(list), dict[tuple[str, str | None], int]()
    for row in rows:
        for slide in find([row.slide]):
            place = os.path.realpath(slide), row.assay
            if (line := lines.setdefault(place, row.line)) != row.line:
                faults.add(
                    row, f"its slide is on line {line} too; a slide's regions go in one file"
                )
            else:
                key = (folded(row.case), row.assay) if row.case else place
                groups[key].append(replace(row, slide=slide))
    return list(groups.values())


def _case_folders(path: Path, assay: str, find: Find) -> Iterator[list[SlideRow]]:
    """A slide by itself. Of a folder that has none, each subfolder's slides as a case."""
    folders = sorted(filter(os.path.isdir, path.glob("[!.]*"))) if os.path.isdir(path) else []
    crops = {folder: found for folder in folders if (found := find([folder])) != [folder]}
    if not crops:
        yield [SlideRow(path, assay=assay)]
        return
    _log.warning("%r: each subfolder is taken as one case, %d in all", str(path), len(crops))
    if empty := [repr(folder.name) for folder in folders if folder not in crops]:
        _log.warning("Passed over, as they hold no slide: %s", first_of(empty, ", "))
    for folder, slides in crops.items():
        yield [SlideRow(slide, folder.name, assay=assay) for slide in slides]


def _with_region_files(
    groups: Sequence[Sequence[SlideRow]], folder: Path, faults: Faults
) -> list[list[SlideRow]]:
    """Give each slide the file of its name, in the folder or in the subfolder of its case."""
    listing, users = cache(files_by_name), dict[Path, Path]()

    def with_regions(row: SlideRow) -> SlideRow:
        is_series = row.slide.suffix.lower() not in IMAGE_SUFFIXES
        names = row.slide.name, row.slide.stem, *[row.slide.absolute().parent.name] * is_series
        places = [folder / row.case, folder] if row.case else [folder]
        named = (listing(p, REGION_SUFFIXES).get(folded(n)) for p in places for n in names)
        if not (files := next(filter(None, named), None)):
            faults.add(row, f"no region file in {folder} is named like it")
            return row
        if len(files) > 1:
            faults.add(row, f"its regions may be {files[0].name} or {files[1].name}")
        elif (user := users.setdefault(files[0], row.slide)) != row.slide:
            faults.add(row, f"{files[0].name} is named like {user} too")
        return replace(row, roi=files[0])

    return [[row if row.roi else with_regions(row) for row in own] for own in groups]


def _check_case(rows: Sequence[SlideRow], faults: Faults) -> None:
    usual = Counter(row.mpp for row in rows).most_common(1)[0][0]
    for row in rows if len(rows) > 1 else ():
        if row.roi:
            faults.add(
                row,
                "a case is one slide with regions, or several without; to score each slide by "
                "itself, give the column case another heading",
            )
        elif row.mpp != usual:
            faults.add(row, "the crops of a case need the same mpp, on each row or on none")
