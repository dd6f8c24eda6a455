"""A report as an HL7 v2.5.1 ORU^R01 message."""

from dataclasses import dataclass
from datetime import datetime

from slidemeter.jobs.outbox import CORRECTED, FINAL, NO_SCORE, PRELIMINARY, WITHDRAWN
from slidemeter.lis.codes import Codes
from slidemeter.lis.findings import Observation
from slidemeter.lis.report import Report
from slidemeter.lis.transport import RejectedError
from slidemeter.tables import printable

CHARSETS = {"UNICODE UTF-8": "utf-8", "8859/1": "latin-1", "ASCII": "ascii"}
MAX_LABEL = 199
_STATUS = {PRELIMINARY: "P", FINAL: "F", CORRECTED: "C", NO_SCORE: "X", WITHDRAWN: "X"}
_ESCAPES = str.maketrans(
    {"\\": "\\E\\", "|": "\\F\\", "^": "\\S\\", "&": "\\T\\", "~": "\\R\\"},
)
_IN_ASCII = str.maketrans({"µ": "u", "²": "2", "±": "+/-", "–": "-", "×": "x"})


@dataclass(frozen=True)
class Profile:
    """How one LIS wants its messages. `parties` are MSH-3 to MSH-6."""

    parties: tuple[str, ...]
    processing_id: str
    charset: str
    accession_field: str
    specimen_type: str
    codes: Codes


def oru_message(report: Report, profile: Profile) -> bytes:
    status, codes, request = _STATUS[report.delivery.status], profile.codes, report.job.request
    _check_identifiers(profile.charset, report.accession, request.slide_id, request.patient_id)
    numbers = [_text(report.accession), f"{report.job.id}^SLIDEMETER"]
    placer, filler = numbers if profile.accession_field == "OBR-2" else numbers[::-1]
    order = {1: "1", 2: placer, 3: filler, 4: _coded(codes, report.assay.name, report.assay.title)}
    order |= {7: _time(report.submitted), 22: _time(report.issued), 25: status}
    order[32] = _text(report.payload.reviewer or "")

    gone = "W" if report.delivery.status == WITHDRAWN else "D"
    observations = [
        *(
            _observation(each, codes, "X" if each.value is None else status)
            for each in codes.wanted(report.observations)
        ),
        *(_observation(each, codes, gone) for each in codes.wanted(report.retracted)),
    ]
    if report.link and codes.wants(code := f"{report.assay.name}.review_link"):
        link = {2: "RP", 3: _coded(codes, code, "Review page"), 5: _text(report.link)}
        observations.append(link | {11: status})
    origin = {16: order[32], 18: _text(f"Slidemeter {report.version}")}

    segments = [
        _header(report, profile),
        *([_patient(request.patient_id)] if request.patient_id else []),
        _segment("ORC", {1: "RE", 2: placer, 3: filler, 4: _text(request.case_id)}),
        _segment("OBR", order),
        *(
            _segment("NTE", {1: str(number), 2: "L", 3: _prose(note)})
            for number, note in enumerate(report.notes, start=1)
        ),
        *(
            _segment("OBX", {1: str(number), **fields, **origin})
            for number, fields in enumerate(observations, start=1)
        ),
        _segment("SPM", {1: "1", 2: _text(report.slide), 4: _components(profile.specimen_type)}),
    ]
    return "".join(f"{each}\r" for each in segments).encode(CHARSETS[profile.charset], "replace")


def _header(report: Report, profile: Profile) -> str:
    fields = {2: "^~\\&", **dict(enumerate(map(_components, profile.parties), start=3))}
    fields |= {7: _time(report.issued), 9: "ORU^R01^ORU_R01", 10: report.delivery.control_id}
    fields |= {11: profile.processing_id, 12: "2.5.1", 18: profile.charset}
    # MSH-1 is the separator itself.
    return _segment("MSH", {place - 1: value for place, value in fields.items()})


def _patient(patient_id: str) -> str:
    """The PID segment. It needs a name, and type U says that none is given."""
    return _segment("PID", {1: "1", 3: _text(patient_id), 5: "^^^^^^U"})


def _observation(sent: Observation, codes: Codes, status: str) -> dict[int, str]:
    return {
        2: "NM" if sent.unit else "TX",
        3: _coded(codes, sent.code, sent.label),
        4: str(sent.part or ""),
        5: _prose(sent.value or ""),
        6: f"{sent.unit}^^UCUM" if sent.unit else "",
        11: status,
    }


def _check_identifiers(charset: str, *identifiers: str) -> None:
    try:
        "".join(identifiers).encode(CHARSETS[charset])
    except UnicodeError as error:
        raise RejectedError(
            f"an identifier cannot be written in {charset}; set `charset` to UNICODE UTF-8"
        ) from error


def _segment(name: str, fields: dict[int, str]) -> str:
    values = (fields.get(place, "") for place in range(1, max(fields) + 1))
    return "|".join([name, *values]).rstrip("|")


def _coded(codes: Codes, ours: str, label: str) -> str:
    code, system = codes.of(ours)
    return f"{_text(code)}^{_text(label.translate(_IN_ASCII)[:MAX_LABEL])}^{_text(system)}"


def _components(configured: str) -> str:
    return "^".join(map(_text, configured.split("^")))


def _prose(text: str) -> str:
    return _text(" ".join(text.translate(_IN_ASCII).split()))


def _text(text: str) -> str:
    """Text, escaped. Two quotation marks alone would tell the LIS to erase the field."""
    return "\\X22\\\\X22\\" if text == '""' else printable(text).translate(_ESCAPES)


def _time(moment: datetime) -> str:
    return moment.strftime("%Y%m%d%H%M%S%z")
