"""Between the .proto's messages and the server's own types."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from slidemeter.assays.cutoffs import load_cutoffs
from slidemeter.assays.registry import ASSAYS
from slidemeter.assays.statement import statement_of
from slidemeter.exports import EXPORTS
from slidemeter.exports.summary import entry_of
from slidemeter.jobs.messages import TileProgress
from slidemeter.jobs.request import JobRequest, ScoringConfig
from slidemeter.jobs.revisions import Revisions
from slidemeter.jobs.store import DONE, ENDED, Job
from slidemeter.results.folders import files_in, read_result_file
from slidemeter.results.record import Record, number_in
from slidemeter_client.v1 import scoring_pb2 as messages

_TEXTS = ("cutoffs", "stain", "case_name", "accession", "slide_id", "case_id")
_PRIORITIES = {
    number: name.removeprefix("PRIORITY_").lower() for name, number in messages.Priority.items()
}


def job_request(submitted: messages.SubmitJobRequest) -> JobRequest:
    """What a sender asks for. The intake checks it."""
    options = submitted.options
    return JobRequest(
        assay=options.assay,
        inputs=tuple(submitted.inputs),
        mpp=options.mpp if options.HasField("mpp") else None,
        exports=tuple(options.exports),
        roi_classes=tuple(options.roi_classes),
        reader=submitted.reader_points,
        priority=_PRIORITIES.get(options.priority, "unknown"),
        trial=options.trial,
        mpp_is_fallback=options.mpp_is_fallback,
        **{name: getattr(options, name) for name in _TEXTS},
    )


def job_message(job: Job, revisions: Revisions, progress: TileProgress | None) -> messages.Job:
    request, standing = job.request, revisions.standing(job)
    reason = revisions.shortfall(job, standing.revision)
    if standing.why_not and (job.state == DONE or not reason):
        reason = standing.why_not if job.state in ENDED else None
    message = messages.Job(
        job_id=job.id,
        state=f"JOB_STATE_{job.state.upper()}",
        name=job.name,
        scored=job.state == DONE and not reason,
        reason=reason,
        revision=standing.revision,
        stage=standing.stage,
        signed_by=standing.signature.reviewer if standing.signature else None,
        superseded_by=job.superseded_by,
        rescan_of=job.rescan_of,
        options=messages.JobOptions(
            assay=request.assay,
            mpp=request.mpp,
            exports=request.exports,
            roi_classes=request.roi_classes,
            trial=request.trial,
            mpp_is_fallback=request.mpp_is_fallback,
            priority=f"PRIORITY_{request.priority.upper()}",
            **{name: getattr(request, name) for name in _TEXTS},
        ),
    )
    message.tiles_done, message.tiles_total = progress or (0, 0)
    message.submit_time.FromMicroseconds(round(job.submitted * 1e6))
    if job.state in ENDED:
        message.end_time.FromMicroseconds(round(job.changed * 1e6))
    return message


def restores(times: list[tuple[float, float]]) -> list[messages.Restore]:
    listed = [messages.Restore() for _ in times]
    for restore, (backed_up, restored) in zip(listed, times, strict=True):
        restore.backup_time.FromMicroseconds(round(backed_up * 1e6))
        restore.restore_time.FromMicroseconds(round(restored * 1e6))
    return listed


def folder_message(folder: Path) -> messages.Result:
    """A result with the list of its files."""
    document, record = read_result_file(folder)
    message = result_message(document)
    message.rows_json = json.dumps(vars(entry_of(record, folder)))
    message.edition = folder.name
    for name in files_in(folder):
        message.files.add(path=name, size_bytes=(folder / name).stat().st_size)
    return message


def result_message(document: Mapping[str, Any]) -> messages.Result:
    statement = statement_of(record := Record.from_json(document))
    numbers = {key: number_in(record.scores, key) for key in record.scores}
    return messages.Result(
        json=json.dumps(document, indent=1) + "\n",
        scores={key: value for key, value in numbers.items() if value is not None},
        scope_text=statement.scope,
        findings=[
            messages.Finding(
                code=each.code,
                label=each.name,
                text=each.text,
                number=None if isinstance(each.value, str) else each.value,
                unit=each.unit,
                caveat=each.caveat,
                role=each.role,
                basis=each.basis,
            )
            for each in statement.findings
            if each.value is not None
        ],
        standing_text=record.standing.text if record.standing else None,
    )


def catalogue(scoring: ScoringConfig) -> messages.Catalogue:
    """What the server can score. It loads every model and cut-off file, which checks them."""
    listed = messages.Catalogue(exports=list(EXPORTS))
    facts = ("name", "sha256", "stain", "finest_mpp", "coarsest_mpp", "limits")
    for assay in scoring.assays:
        models = scoring.settings(JobRequest(assay, ())).load_models()
        described = [messages.Model(**{fact: getattr(m, fact) for fact in facts}) for m in models]
        for file in scoring.cutoffs[assay].values():
            load_cutoffs(file, ASSAYS[assay], "model")
        listed.assays.add(name=assay, models=described, cutoffs=list(scoring.cutoffs[assay]))
    return listed
