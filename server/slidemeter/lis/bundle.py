"""A report as a FHIR R4 transaction. Every entry is conditional, so a retry doubles nothing."""

import json
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode

from slidemeter.jobs.outbox import CORRECTED, FINAL, NO_SCORE, PRELIMINARY, WITHDRAWN
from slidemeter.lis.codes import Codes
from slidemeter.lis.findings import Observation
from slidemeter.lis.report import Report
from slidemeter.tables import printable

# A part of a Bundle, as it is sent.
Element = dict[str, object]

UCUM = "http://unitsofmeasure.org"
_TERMS = "http://terminology.hl7.org/CodeSystem"
_STATUS = {
    PRELIMINARY: "preliminary",
    FINAL: "final",
    CORRECTED: "corrected",
    NO_SCORE: "cancelled",
    WITHDRAWN: "entered-in-error",
}


@dataclass(frozen=True)
class Systems:
    """The URIs that say whose identifiers and codes a Bundle holds."""

    identifier: str
    accession: str
    patient: str
    codes: Codes


def bundle_of(report: Report, systems: Systems) -> Element:
    codes, status, request = systems.codes, _STATUS[report.delivery.status], report.job.request
    accession = {"system": systems.accession, "value": report.accession}
    accession_type = {"coding": [{"system": f"{_TERMS}/v2-0203", "code": "ACSN"}]}
    subject = request.patient_id and {
        "type": "Patient",
        "identifier": {"system": systems.patient, "value": request.patient_id},
    }
    common = {
        "subject": subject,
        "effectiveDateTime": report.submitted.isoformat(),
        "issued": report.issued.isoformat(),
    }
    reviewers = [{"display": report.payload.reviewer}]

    slide = {"identifier": [{"value": report.slide}], "accessionIdentifier": accession}
    specimen = _entry(
        "Specimen", _digest(report.accession, report.slide), systems, slide | {"subject": subject}
    )
    software = {
        "deviceName": [{"name": "Slidemeter", "type": "manufacturer-name"}],
        "version": [{"value": report.version}],
    }
    device = _entry("Device", _digest("Slidemeter", report.version), systems, software)

    def observation(sent: Observation, status: str) -> Element:
        fields = {"status": status, "code": _concept(codes, sent.code, sent.label)}
        origin = {"specimen": _reference(specimen), "device": _reference(device)}
        content = fields | common | origin | {"performer": reviewers} | _value(sent)
        return _entry("Observation", _digest(report.job.id, *sent.identity), systems, content)

    results = [
        observation(each, "cancelled" if each.value is None else status)
        for each in codes.wanted(report.observations)
    ]
    retracted = [observation(each, "entered-in-error") for each in codes.wanted(report.retracted)]
    page = {"contentType": "text/html", "url": report.link, "title": "Review page"}
    summary = {
        "identifier": [accession | {"type": accession_type}],
        "status": status,
        "code": _concept(codes, report.assay.name, report.assay.title),
        **common,
        "resultsInterpreter": reviewers,
        "specimen": [_reference(specimen)],
        "result": list(map(_reference, results)),
        "conclusion": " ".join(report.notes),
        "presentedForm": report.link and [page],
    }
    diagnostic_report = _entry("DiagnosticReport", report.job.id, systems, summary)
    return {
        "resourceType": "Bundle",
        "identifier": {"system": systems.identifier, "value": report.delivery.control_id},
        "type": "transaction",
        "timestamp": report.issued.isoformat(),
        "entry": [diagnostic_report, *results, *retracted, specimen, device],
    }


def _entry(kind: str, key: str, systems: Systems, fields: Mapping[str, Any]) -> Element:
    """A Bundle's entry. A result replaces its earlier form; a specimen or device is shared."""
    identifiers = [{"system": systems.identifier, "value": key}, *fields.get("identifier", ())]
    query = urlencode({"identifier": f"{systems.identifier}|{key}"})
    if kind in ("Specimen", "Device"):
        request = {"method": "POST", "url": kind, "ifNoneExist": query}
    else:
        request = {"method": "PUT", "url": f"{kind}?{query}"}
    resource = _pruned({"resourceType": kind, **fields, "identifier": identifiers})
    return {"fullUrl": f"urn:uuid:{_digest(kind, key)}", "resource": resource, "request": request}


def _value(sent: Observation) -> Element:
    if sent.value is None:
        absent = {"system": f"{_TERMS}/data-absent-reason", "code": "not-performed"}
        return {"dataAbsentReason": {"coding": [absent]}}
    if not sent.unit:
        return {"valueString": sent.value}
    unit = {"unit": sent.unit, "system": UCUM, "code": sent.unit}
    return {"valueQuantity": {"value": json.loads(sent.value), **unit}}


def _concept(codes: Codes, ours: str, label: str) -> Element:
    return {"coding": [codes.of(ours)._asdict()], "text": label}


def _reference(entry: Element) -> Element:
    return {"reference": entry["fullUrl"]}


def _digest(*facts: object) -> str:
    """An identifier for these facts, so that no user's text enters a search."""
    return str(uuid.uuid5(uuid.NAMESPACE_URL, json.dumps(facts)))


def _pruned(value: Any) -> Any:
    """A value without what FHIR forbids: nulls, empty parts and control characters."""
    if isinstance(value, dict):
        pruned = {key: _pruned(each) for key, each in value.items()}
        return {key: each for key, each in pruned.items() if each not in (None, "", [], {})}
    if isinstance(value, list):
        return list(filter(None, map(_pruned, value)))
    return printable(" ".join(value.splitlines())).strip() if isinstance(value, str) else value
