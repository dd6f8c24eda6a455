"""Posting transactions to a FHIR server."""

import asyncio
import json
from contextlib import suppress
from dataclasses import dataclass

from slidemeter.lis.bundle import Systems, bundles_of
from slidemeter.lis.endpoint import Endpoint, check_success
from slidemeter.lis.report import Report
from slidemeter.lis.transport import RejectedError, UndeliveredError

_HEADERS = {
    "Content-Type": "application/fhir+json; charset=utf-8",
    "Accept": "application/fhir+json",
    "Prefer": "return=minimal",
}
_UNREADABLE = ValueError, LookupError, TypeError, AttributeError


@dataclass(frozen=True)
class FhirChannel:
    endpoint: Endpoint
    systems: Systems

    async def send(self, report: Report) -> None:
        for number, bundle in enumerate(await asyncio.to_thread(bundles_of, report, self.systems)):
            try:
                status, answer = await self.endpoint.post(json.dumps(bundle).encode(), _HEADERS)
                check_success(status, _issues(answer))
                for entry_status in _entry_statuses(answer):
                    check_success(entry_status, "the server refused an entry of the transaction")
            except (UndeliveredError, RejectedError) as error:
                error.may_have_arrived |= number > 0
                raise


def _issues(answer: bytes) -> str:
    """The causes that an OperationOutcome gives, if the answer is one."""
    with suppress(*_UNREADABLE):
        issues = json.loads(answer)["issue"]
        return "; ".join(
            each.get("diagnostics") or each.get("details", {}).get("text") or each["code"]
            for each in issues
        )
    return ""


def _entry_statuses(answer: bytes) -> list[int]:
    """The status of each entry. A sign-in page also answers 200, so nothing else counts."""
    with suppress(*_UNREADABLE):
        if (bundle := json.loads(answer))["type"] == "transaction-response":
            return [int(each["response"]["status"][:3]) for each in bundle.get("entry", ())]
    raise UndeliveredError("the answer is not a transaction-response; is `url` the FHIR base?")
