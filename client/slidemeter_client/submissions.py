"""What `submit` sends: a job for each slide or case. All are checked before any is sent."""

from argparse import Namespace
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from glob import glob
from pathlib import Path
from typing import Any, NamedTuple

from slidemeter_client.client import Client, regions_text
from slidemeter_client.cohorts import Input, gather
from slidemeter_client.errors import ClientError, RefusedError, TableError
from slidemeter_client.sheets import key_of, read_sheet
from slidemeter_client.slide_sheets import SLIDE_HEADINGS, Faults, folded
from slidemeter_client.slides import LocalSlide, find_slides

_FOR_EVERY_JOB = (
    *("cutoffs", "export", "priority", "reader", "stain"),
    *("accession", "slide_id", "case_id"),
)


class Submission(NamedTuple):
    """One job. `chosen` are the keywords of `Client.submit`."""

    given: Input
    slides: list[LocalSlide]
    chosen: dict[str, Any]


def submissions_of(client: Client, options: Namespace) -> list[Submission]:
    slides: dict[Path, LocalSlide] = {}

    def find(paths: Sequence[Path]) -> list[Path]:
        found = {slide.path: slide for slide in find_slides(paths)}
        slides.update(found)
        return list(found)

    # Windows' shells leave wildcards to the program.
    paths = [
        each
        for path in options.inputs
        for each in ([path] if path.exists() else sorted(map(Path, glob(str(path)))) or [path])
    ]
    faults, usual = Faults(options.sheet), vars(options)
    inputs = gather(
        paths, options.sheet, find, faults, assay=options.assay, case=options.case, roi=options.roi
    )
    for option in ("slide_id", "key", *(() if _names_slides(options.reader) else ["reader"])):
        if usual[option] and len(inputs) > 1:
            flag = f"--{option.replace('_', '-')}"
            raise ClientError(f"{flag} belongs to one slide, not {len(inputs)}")
    may_be_mixed = sum(len(each.rows) for each in inputs) > 1 and not options.overrule
    has_regions = any(each.first.roi for each in inputs)
    submissions = []
    for given in inputs:
        row = given.first
        chosen: dict[str, Any] = {name: usual[name] for name in _FOR_EVERY_JOB} | {
            "assay": row.assay,
            "case": given.pooled_as,
            "roi": row.roi,
            "roi_classes": options.roi_classes if row.roi or not has_regions else [],
            "mpp": options.mpp if row.mpp is None else row.mpp,
            "mpp_is_fallback": may_be_mixed and row.mpp is None,
        }
        submissions.append(Submission(given, [slides[path] for path in given.paths], chosen))
    if options.sheet:
        _check(client, submissions, faults)
    faults.check()
    return submissions


def _check(client: Client, submissions: Sequence[Submission], faults: Faults) -> None:
    """Whether each row's files can be sent, and the server takes its options."""
    check = cache(client.check)
    for given, slides, chosen in submissions:
        for row, slide in zip(given.rows, slides, strict=True):
            try:
                check(chosen["assay"], chosen["mpp"], chosen["cutoffs"], tuple(chosen["export"]))
                slide.files()
                if row.roi:
                    regions_text(row.roi)
            except ClientError as error:
                if isinstance(error, RefusedError) and error.code != "INVALID_ARGUMENT":
                    raise
                faults.add(row, error)


def _names_slides(points: Path | None) -> bool:
    """Whether it is a table of points on several slides, of which each job takes its own."""
    keys = {*map(key_of, SLIDE_HEADINGS)}
    with suppress(TableError):
        if points:
            table = read_sheet(points, lambda found: bool(found & keys), "a column of slides")
            column = table.find(*SLIDE_HEADINGS) or 0
            return len({folded(cells[column]) for _, cells in table.rows} - {""}) > 1
    return False
