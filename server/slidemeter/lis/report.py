"""What one delivery says, whatever its format. It is the same at every attempt."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version

from slidemeter.assays.assay import Assay
from slidemeter.assays.registry import assay_named
from slidemeter.assays.statement import statement_of
from slidemeter.jobs.outbox import CORRECTED, FINAL, PRELIMINARY, WITHDRAWN, Delivery, Payload
from slidemeter.jobs.store import Job
from slidemeter.lis.findings import Observation, observations_of
from slidemeter.results.record import RESEARCH_USE


@dataclass(frozen=True)
class Report:
    """One message's payload. `retracted` has earlier messages' values that no longer stand."""

    delivery: Delivery
    job: Job
    payload: Payload
    observations: Sequence[Observation]
    retracted: Sequence[Observation]
    link: str | None
    pdf: bytes | None = None

    @property
    def assay(self) -> Assay:
        return assay_named(self.job.request.assay)

    @property
    def accession(self) -> str:
        return self.job.request.accession.strip()

    @property
    def slide(self) -> str:
        return self.job.slide or self.job.id

    @property
    def patient_id(self) -> str:
        order = self.payload.order
        return order.patient_id if order and order.patient_id else self.job.request.patient_id

    @property
    def submitted(self) -> datetime:
        return datetime.fromtimestamp(int(self.job.submitted), UTC)

    @property
    def issued(self) -> datetime:
        return datetime.fromtimestamp(int(self.delivery.created), UTC)

    @property
    def version(self) -> str:
        """The version of Slidemeter that scored the slide."""
        if record := self.payload.record:
            return record.provenance.versions["slidemeter"]
        return version("slidemeter")

    @property
    def notes(self) -> list[str]:
        payload, stage = self.payload, self.delivery.stage
        signed = f"by {payload.reviewer or 'a reviewer'} (revision {payload.revision})"
        notes = {
            PRELIMINARY: ["Not yet reviewed by a pathologist."],
            FINAL: [f"Signed off {signed}."],
            CORRECTED: [f"Corrected and signed off {signed}."],
            WITHDRAWN: ["Withdrawn: disregard every earlier value of this result."],
        }[stage]
        if payload.follows_restore:
            notes.append("Sent again after a restore from a backup, in place of any other.")
        overruled, order = self.job.request.overruled_patient_id, payload.order
        if overruled and order and order.patient_ids and overruled not in order.patient_ids:
            notes.append("The slide's DICOM header names another patient; a reviewer overruled it.")
        if payload.reason or not (record := payload.record):
            return [*notes, f"No score: {payload.reason}", RESEARCH_USE]
        notes += [note.text for note in record.notes]
        return [*notes, *statement_of(record).bases, record.limits]


def report_of(
    delivery: Delivery, job: Job, payloads: Sequence[Payload], review_url: str | None
) -> Report:
    """The report of a delivery, from what `Outbox.contents` gives for it."""
    *earlier, present = (_observations(job, payload) for payload in payloads)
    standing = {each.identity for each in present if each.value is not None}
    retracted = {
        each.identity: each._replace(value=None)
        for sent in earlier
        for each in sent
        if each.value is not None and each.identity not in standing
    }
    current = [each for each in present if each.identity not in retracted]
    link = review_url and f"{review_url}/#/jobs/{job.id}"
    return Report(delivery, job, payloads[-1], current, list(retracted.values()), link)


def _observations(job: Job, payload: Payload) -> list[Observation]:
    if payload.record and not payload.reason:
        return list(observations_of(statement_of(payload.record)))
    return [Observation(f"{job.request.assay}.no_score", "No score", payload.reason)]
