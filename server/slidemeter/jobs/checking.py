"""What is refused before there is a job: a request, an accession number, or missing files."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from slidemeter.annotations.regions import read_regions
from slidemeter.assays.registry import DEFAULT_ASSAY
from slidemeter.errors import UsageError
from slidemeter.jobs.identity import (
    checked_identifier,
    checked_text,
)
from slidemeter.jobs.refusal import RefusalError
from slidemeter.jobs.request import (
    PRIORITIES,
    JobRequest,
    ScoringConfig,
)
from slidemeter.tables import printable
from slidemeter_client.companions import companions
from slidemeter_client.errors import SlideError


def check_request(request: JobRequest, scoring: ScoringConfig, regions: str = "") -> JobRequest:
    """A request as it is stored, unless a worker would refuse it before reading the slide.

    `regions` is GeoJSON or XML. Raises `UsageError`.
    """
    for name in ("cutoffs", "case_name"):
        checked_text(name, getattr(request, name))
    for name in ("accession", "slide_id", "case_id"):
        checked_identifier(name, getattr(request, name))
    checked_text("roi_classes", ", ".join(request.roi_classes))
    if request.priority not in PRIORITIES:
        raise UsageError(f"the priority must be one of: {', '.join(PRIORITIES)}")
    if request.trial and request.accession:
        raise UsageError("a trial goes to no LIS, so it takes no accession")
    request = replace(
        request,
        assay=request.assay or DEFAULT_ASSAY,
        inputs=tuple(dict.fromkeys(request.inputs)),
        exports=tuple(sorted(set(request.exports))),
        has_regions=bool(regions),
    )
    scoring.settings(request).check_inputs(len(request.inputs) or 1, request.case_name or None)
    if regions:
        _check_regions(regions, request.roi_classes)
    return request


def checked_accession(accession: str) -> str:
    if not (accession := checked_identifier("an accession number", accession.strip())):
        raise UsageError("an accession number must be printable text, and not empty")
    return accession


def check_companions(mains: Sequence[Path]) -> None:
    try:
        for main in mains:
            companions(main)
    except SlideError as error:
        raise RefusalError("FAILED_PRECONDITION", printable(str(error))) from error


def _check_regions(text: str, classes: Sequence[str]) -> None:
    with tempfile.NamedTemporaryFile() as file:
        file.write(text.encode())
        file.flush()
        try:
            read_regions(Path(file.name), classes)
        except UsageError as error:
            raise UsageError(f"the regions: {error.__cause__}") from error
