"""Whose slide a job holds. A DICOM header is believed, and nothing may contradict it."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from slidemeter.errors import UsageError
from slidemeter.jobs.dicom_header import Identifiers, SeriesMember, read_member
from slidemeter.jobs.refusal import RefusalError
from slidemeter.jobs.request import MAX_TEXT, JobRequest
from slidemeter.tables import printable

_NAMES = Identifiers("accession number", "container", "patient")


def checked_text(name: str, text: str) -> str:
    """A name or identifier as a job stores it."""
    if len(text) > MAX_TEXT or printable(text) != text:
        raise UsageError(f"{name} must be printable text of at most {MAX_TEXT} characters")
    return text


def agreed(headers: Iterable[Identifiers]) -> Identifiers:
    """What the headers of one job say together. The refusal quotes none, as it may be logged."""
    found = []
    for name, *stated in zip(_NAMES, *headers, strict=True):
        values = set(stated) - {""}
        if len(values) > 1:
            message = f"its other DICOM files have another {name}"
            raise RefusalError("FAILED_PRECONDITION", message)
        found.append(values.pop() if values else "")
    return Identifiers(*found)


def identified(request: JobRequest, folder: Path) -> JobRequest:
    """A request with the identifiers of its DICOM inputs, whose files are in `folder`.

    A sender's own slide id stands, since labs name a slide otherwise than its container.
    """
    if request.trial:
        return request
    slides = _slides_identifiers([folder / path for path in request.inputs])
    if request.case_name:  # its crops may come from several slides
        slides = [each._replace(slide_id="") for each in slides]
    header = agreed(slides)
    if header.accession and request.accession.strip() not in ("", header.accession):
        raise RefusalError(
            "FAILED_PRECONDITION",
            f"the slide's DICOM header has the accession number {header.accession}, and not "
            f"{request.accession.strip()}; check the slide, and give that number or none",
        )
    return replace(
        request,
        accession=header.accession or request.accession,
        slide_id=request.slide_id or header.slide_id,
        patient_id=header.patient_id,
    )


def check_one_series(main: Path) -> None:
    """Refuse several DICOM slides from a sender that did not say which of them to score."""
    if read_member(main) and (count := len({m.series for m in _levels_in(main.parent)})) > 1:
        raise UsageError(f"these DICOM files hold {count} slides; upload one at a time")


def _slides_identifiers(mains: Sequence[Path]) -> list[Identifiers]:
    """For each main file that is DICOM: what the levels of its series say."""
    levels_in = cache(_levels_in)
    return [
        agreed(each.identifiers for each in levels_in(main.parent) if each.series == own.series)
        for main in mains
        if (own := read_member(main))
    ]


def _levels_in(folder: Path) -> list[SeriesMember]:
    members = (read_member(path) for path in folder.iterdir() if path.is_file())
    return [member for member in members if member and member.is_level]
