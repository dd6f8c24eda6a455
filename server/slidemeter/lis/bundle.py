"""A report as FHIR R4 transactions. Every entry is conditional, so a retry doubles nothing."""

import base64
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
Element = dict[str, Any]

# Servers commonly refuse a Bundle of more than 500 entries.
MAX_OBSERVATIONS = 480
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
    order: str
    codes: Codes


def bundles_of(report: Report, systems: Systems) -> list[Element]:
    """One Bundle, unless there are too many Observations. Then the last has the report."""
    codes, status, order = systems.codes, _STATUS[report.delivery.status], report.payload.order
    key = report.delivery.result_id
    accession = {"system": systems.accession, "value": report.accession}
    identifiers: list[Element] = [accession | _type("ACSN")]
    placer = order and order.placer and {"system": systems.order, "value": order.placer}
    if order:
        identifiers += [placer | _type("PLAC")] if placer else []
        identifiers.append({"value": order.filler} | _type("FILL"))
    subject = report.patient_id and {
        "type": "Patient",
        "identifier": {"system": systems.patient, "value": report.patient_id},
    }
    common = {
        "basedOn": placer and [{"type": "ServiceRequest", "identifier": placer}],
        "subject": subject,
        "effectiveDateTime": report.submitted.isoformat(),
        "issued": report.issued.isoformat(),
    }
    reviewers = [{"display": report.payload.reviewer}]

    slide = {"identifier": [{"value": report.slide}], "accessionIdentifier": accession}
    # A Specimen is never updated, so the patient that an order brings has one of its own.
    specimen_key = _digest(report.accession, report.slide, *[report.patient_id] * bool(order))
    specimen = _entry("Specimen", specimen_key, systems, slide | {"subject": subject})
    software = {
        "deviceName": [{"name": "Slidemeter", "type": "manufacturer-name"}],
        "version": [{"value": report.version}],
    }
    device = _entry("Device", _digest("Slidemeter", report.version), systems, software)

    def observation(sent: Observation, status: str) -> Element:
        fields = {"status": status, "code": _concept(codes, sent.code, sent.label)}
        origin = {"specimen": _reference(specimen), "device": _reference(device)}
        content = fields | common | origin | {"performer": reviewers} | _value(sent)
        return _entry("Observation", _digest(key, *sent.identity), systems, content)

    results = [
        observation(each, "cancelled" if each.value is None else status)
        for each in codes.wanted(report.observations)
    ]
    retracted = [observation(each, "entered-in-error") for each in codes.wanted(report.retracted)]
    sent = [*results, *retracted]
    parts = [sent[i : i + MAX_OBSERVATIONS] for i in range(0, len(sent), MAX_OBSERVATIONS)] or [[]]
    # An Observation of another Bundle can only be referred to by a search for it.
    earlier = MAX_OBSERVATIONS * (len(parts) - 1)
    searches = [{"reference": each["request"]["url"]} for each in results[:earlier]]
    page = report.link and {"contentType": "text/html", "url": report.link, "title": "Review page"}
    pdf = report.pdf and {
        "contentType": "application/pdf",
        "data": base64.b64encode(report.pdf),
        "title": "Signed report",
    }
    summary = {
        "identifier": identifiers,
        "status": status,
        "code": _concept(codes, report.assay.name, report.assay.title),
        **common,
        "resultsInterpreter": reviewers,
        "specimen": [_reference(specimen)],
        "result": [*searches, *map(_reference, results[earlier:])],
        "conclusion": " ".join(report.notes),
        "presentedForm": [page, pdf],
    }
    parts[-1].insert(0, _entry("DiagnosticReport", key, systems, summary))
    ids = [f"{report.delivery.control_id}-{number}" for number in range(1, len(parts))]
    return [
        {
            "resourceType": "Bundle",
            "identifier": {"system": systems.identifier, "value": bundle_id},
            "type": "transaction",
            "timestamp": report.issued.isoformat(),
            "entry": [*part, specimen, device],
        }
        for bundle_id, part in zip([*ids, report.delivery.control_id], parts, strict=True)
    ]


def _type(code: str) -> Element:
    return {"type": {"coding": [{"system": f"{_TERMS}/v2-0203", "code": code}]}}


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
    if isinstance(value, bytes):
        return value.decode()
    return printable(" ".join(value.splitlines())).strip() if isinstance(value, str) else value
