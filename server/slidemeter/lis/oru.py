"""A report as an HL7 v2.5.1 ORU^R01 message."""

import base64
from dataclasses import dataclass

from slidemeter.jobs.outbox import CORRECTED, FINAL, NO_SCORE, PRELIMINARY, WITHDRAWN
from slidemeter.lis.codes import Codes
from slidemeter.lis.er7 import CHARSETS, escaped, segment, timestamp
from slidemeter.lis.findings import Observation
from slidemeter.lis.report import Report
from slidemeter.lis.transport import RejectedError

MAX_LABEL = 199
_STATUS = {PRELIMINARY: "P", FINAL: "F", CORRECTED: "C", NO_SCORE: "X", WITHDRAWN: "X"}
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
    status, codes = _STATUS[report.delivery.status], profile.codes
    control, order = _order(report, profile)
    order |= {7: timestamp(report.submitted), 22: timestamp(report.issued), 25: status}
    order[32] = escaped(report.payload.reviewer or "")
    identifiers = report.accession, report.job.request.slide_id, report.patient_id
    _check_identifiers(profile.charset, *identifiers, control[2], control[3])

    gone = "W" if report.delivery.status == WITHDRAWN else "D"
    observations = [
        *(
            _observation(each, codes, "X" if each.value is None else status)
            for each in codes.wanted(report.observations)
        ),
        *(_observation(each, codes, gone) for each in codes.wanted(report.retracted)),
    ]
    if report.link and codes.wants(code := f"{report.assay.name}.review_link"):
        link = {2: "RP", 3: _coded(codes, code, "Review page"), 5: escaped(report.link)}
        observations.append(link | {11: status})
    if report.pdf:
        title = _coded(codes, f"{report.assay.name}.report", "Signed report")
        document = f"^AP^PDF^Base64^{base64.b64encode(report.pdf).decode()}"
        observations.append({2: "ED", 3: title, 5: document, 11: status})
    origin = {16: order[32], 18: escaped(f"Slidemeter {report.version}")}

    segments = [
        _header(report, profile),
        _patient(report),
        segment("ORC", control),
        segment("OBR", order),
        *(
            segment("NTE", {1: str(number), 2: "L", 3: _prose(note)})
            for number, note in enumerate(report.notes, start=1)
        ),
        *(
            segment("OBX", {1: str(number), **fields, **origin})
            for number, fields in enumerate(observations, start=1)
        ),
        segment("SPM", {1: "1", 2: escaped(report.slide), 4: _components(profile.specimen_type)}),
    ]
    return "".join(segments).encode(CHARSETS[profile.charset], "replace")


def _header(report: Report, profile: Profile) -> str:
    fields = dict(enumerate(map(_components, profile.parties), start=3))
    fields |= {7: timestamp(report.issued), 9: "ORU^R01^ORU_R01", 10: report.delivery.control_id}
    return segment("MSH", fields | {11: profile.processing_id, 12: "2.5.1", 18: profile.charset})


def _patient(report: Report) -> str:
    """The PID segment, if there is a patient. It needs a name, and type U says that it has none."""
    fields = {1: "1", 3: escaped(report.patient_id), 5: "^^^^^^U"} | _echo(report, "PID")
    return segment("PID", fields) if report.patient_id else ""


def _order(report: Report, profile: Profile) -> tuple[dict[int, str], dict[int, str]]:
    """The fields of ORC and OBR. Without an order, accession number and job are its numbers."""
    accession, assay, order = escaped(report.accession), report.assay, report.payload.order
    service = {4: _coded(profile.codes, assay.name, assay.title)}
    ours = f"{order.id if order else report.job.id}^SLIDEMETER"
    if order:
        numbers, service[18] = {2: "", 3: ours}, accession
    elif profile.accession_field == "OBR-2":
        numbers = {2: accession, 3: ours}
    else:
        numbers = {2: ours, 3: accession}
    control = {1: "RE", **numbers, 4: escaped(report.job.request.case_id)} | _echo(report, "ORC")
    return control, {1: "1", 2: control[2], 3: control[3], **service} | _echo(report, "OBR")


def _echo(report: Report, name: str) -> dict[int, str]:
    """The fields of a segment that go back as the order had them."""
    return report.payload.order.echo.get(name, {}) if report.payload.order else {}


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
            f"an identifier cannot be written in {charset}; set `charset` to UNICODE UTF-8",
            may_have_arrived=False,
        ) from error


def _coded(codes: Codes, ours: str, label: str) -> str:
    code, system = codes.of(ours)
    return f"{escaped(code)}^{escaped(label.translate(_IN_ASCII)[:MAX_LABEL])}^{escaped(system)}"


def _components(configured: str) -> str:
    return "^".join(map(escaped, configured.split("^")))


def _prose(text: str) -> str:
    return escaped(" ".join(text.translate(_IN_ASCII).split()))
