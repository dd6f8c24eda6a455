"""Whose slide a job holds. A DICOM header is believed, and nothing may contradict it."""

import hashlib
import io
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from pydicom.filereader import read_partial
from pydicom.uid import DeflatedExplicitVRLittleEndian

from slidemeter.errors import UsageError
from slidemeter.jobs.dicom_header import Identifiers, SeriesMember, read_member
from slidemeter.jobs.refusal import RefusalError
from slidemeter.jobs.request import MAX_TEXT, JobRequest
from slidemeter.tables import printable

_NAMES = Identifiers("accession number", "container", "patient")
_ACCESSION_TAG = 0x00080050
# Letters, marks and symbols that draw nothing, and the stand-in for bytes that were not text.
_BLANKS = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\ufffc\ufffd"
    "\U000e0100-\U000e01ef]"
)


def checked_text(name: str, text: str) -> str:
    """A name or identifier as a job stores it."""
    if len(text) > MAX_TEXT or printable(text) != text:
        raise UsageError(f"{name} must be printable text of at most {MAX_TEXT} characters")
    return text


def checked_identifier(name: str, text: str) -> str:
    """An identifier, unless it has a character by which it could look like another."""
    if unseen := _unseen(text):
        raise UsageError(f"{name} must be printable text, but has {unseen}; type it afresh")
    return checked_text(name, text)


def _unseen(text: str) -> str | None:
    """The first invisible or control character, in words. A plain space is neither."""
    for place, character in enumerate(text, 1):
        if not character.isprintable() or _BLANKS.match(character):
            name = unicodedata.name(character, "a control character").lower()
            return f"U+{ord(character):04X} ({name}) at place {place}"
    return None


def agreed(headers: Iterable[Identifiers]) -> Identifiers:
    """What the headers of one job say together. The refusal quotes none, as it may be logged."""
    found = []
    for name, *stated in zip(_NAMES, *headers, strict=True):
        values = set(stated) - {""}
        if len(values) > 1:
            message = f"its other DICOM files have another {name}"
            raise RefusalError("FAILED_PRECONDITION", message)
        found.append(values.pop() if values else "")
        if unseen := _unseen(found[-1]):
            raise RefusalError("FAILED_PRECONDITION", f"the DICOM header's {name} has {unseen}")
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
    _check_accession(request, header.accession)
    own = None if request.case_name else read_member(folder / request.inputs[0])
    return replace(
        request,
        accession=header.accession or request.accession,
        slide_id=request.slide_id or header.slide_id,
        patient_id=header.patient_id,
        series=hashlib.sha256(own.series.encode(errors="replace")).hexdigest() if own else "",
    )


def check_header(request: JobRequest, head: bytes) -> None:
    """Refuse before its upload a slide whose first bytes contradict the request's accession."""
    if DeflatedExplicitVRLittleEndian.encode() in head[:1024]:  # it could inflate without end
        return
    try:
        header = read_partial(io.BytesIO(head), lambda tag, *_: tag > _ACCESSION_TAG)
        accession = str(header.get("AccessionNumber") or "").strip()
    except Exception:  # not DICOM, or broken, which the check of the whole upload will say
        return
    _check_accession(request, printable(accession)[:MAX_TEXT])


def _check_accession(request: JobRequest, in_header: str) -> None:
    if in_header and request.accession.strip() not in ("", in_header):
        raise RefusalError(
            "FAILED_PRECONDITION",
            f"the slide's DICOM header has the accession number {in_header}, and not "
            f"{request.accession.strip()}; check the slide, and give that number or none",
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
