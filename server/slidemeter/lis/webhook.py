"""A report as JSON, signed as the Standard Webhooks specification says."""

import base64
import hmac
import json
import time
from dataclasses import dataclass
from pathlib import Path

from slidemeter.assays.statement import statement_of
from slidemeter.lis.endpoint import Endpoint, check_success
from slidemeter.lis.findings import scope_text
from slidemeter.lis.report import Report
from slidemeter.lis.transport import UndeliveredError, read_secret

LEAST_KEY_BYTES = 24


@dataclass(frozen=True)
class WebhookChannel:
    endpoint: Endpoint
    secret_file: Path

    async def send(self, report: Report) -> None:
        body = json.dumps(event_of(report)).encode()
        control_id, now = report.delivery.control_id, str(int(time.time()))
        digest = hmac.digest(
            signing_key(self.secret_file), f"{control_id}.{now}.".encode() + body, "sha256"
        )
        headers = {
            "Content-Type": "application/json",
            "webhook-id": control_id,
            "webhook-timestamp": now,
            "webhook-signature": f"v1,{base64.b64encode(digest).decode()}",
        }
        status, _ = await self.endpoint.post(body, headers)
        check_success(status)


def event_of(report: Report) -> dict[str, object]:
    """The body. Without a score it has no `result`, so that no number can be taken for one."""
    payload, request = report.payload, report.job.request
    statement = statement_of(payload.record) if payload.record and not payload.reason else None
    result = (
        {k: v for k, v in statement.record.as_json().items() if k != "fields"}
        if statement
        else None
    )
    return {
        "type": f"result.{report.delivery.status.replace(' ', '_')}",
        "timestamp": report.issued.isoformat(),
        "data": {
            "id": report.delivery.control_id,
            "sequence": report.delivery.id,
            "job": report.job.id,
            "result_id": report.delivery.result_id,
            "stage": report.delivery.stage,
            "accession": report.accession,
            "slide": report.slide,
            "case_id": request.case_id or None,
            "patient_id": report.patient_id or None,
            "order": payload.order and payload.order.as_json(),
            "assay": request.assay,
            "scope": statement.record.scope if statement else None,
            "scope_text": scope_text(statement) if statement else None,
            "reason": payload.reason,
            "revision": payload.revision,
            "reviewer": payload.reviewer,
            "review_url": report.link,
            "notes": report.notes,
            "findings": statement.as_json() if statement else [],
            "result": result,
            "pdf": report.pdf and base64.b64encode(report.pdf).decode(),
        },
    }


def signing_key(file: Path) -> bytes:
    try:
        key = base64.b64decode(read_secret(file).removeprefix("whsec_"), validate=True)
    except ValueError:
        key = b""
    if len(key) < LEAST_KEY_BYTES:
        raise UndeliveredError(
            f"{file} must hold {LEAST_KEY_BYTES} or more bytes in base64, "
            "such as `openssl rand -base64 32` prints"
        )
    return key
