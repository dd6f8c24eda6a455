"""What each command of `slidemeter-client` does. Each returns its exit status."""

import json
import sys
import time
from argparse import Namespace
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from itertools import islice
from typing import Any

from tqdm import tqdm

from slidemeter_client.client import Client
from slidemeter_client.cohorts import Input
from slidemeter_client.errors import ClientError, RefusedError, SlideError, on_command_line
from slidemeter_client.name_rules import NameRules
from slidemeter_client.records import WatchRecord, digest_of, resumable_key, state_file
from slidemeter_client.saving import Tables
from slidemeter_client.slides import stamps
from slidemeter_client.submissions import Submission, submissions_of
from slidemeter_client.upload import Progress
from slidemeter_client.v1.scoring_pb2 import JOB_STATE_DONE, Finding, Job, JobState
from slidemeter_client.watcher import Watcher

# Refusals that concern one slide. Any other would meet the rest of a batch too.
_ONE_SLIDES_FAULTS = ("FAILED_PRECONDITION", "RESOURCE_EXHAUSTED", "DATA_LOSS", "ALREADY_EXISTS")


def connect(options: Namespace) -> Client:
    try:
        token = options.token_file.read_text("utf-8-sig")
    except (OSError, ValueError) as error:
        raise ClientError(f"--token-file cannot be read as UTF-8 text: {error}") from error
    chosen = _picked(options, "tls", "ca_file", "cert_file", "key_file", "use_proxy")
    return Client(options.server, token, patience_s=options.patience, **chosen)


def submit(client: Client, options: Namespace) -> int:
    if options.no_wait and options.out:
        raise ClientError("--out needs the results, so it cannot go with --no-wait")
    submissions = submissions_of(client, options)
    paths = sorted(str(slide.path.absolute()) for each in submissions for slide in each.slides)
    with (
        resumable_key(options.server, paths) as run_key,
        Tables(options.out, options.sheet, len(submissions)) as tables,
    ):
        sent = {
            job_id: each.given
            for each in submissions
            if (job_id := _submit_one(client, each, options, run_key, tables))
        }
        status = 0 if options.no_wait else _await_results(client, sent, tables)
    return status or int(len(sent) < len(submissions))


def _submit_one(
    client: Client, submission: Submission, options: Namespace, run_key: str, tables: Tables
) -> str | None:
    given, path = submission.given, submission.slides[0].path
    try:
        job_id = _upload(client, submission, options.key, run_key).job_id
    except (SlideError, RefusedError) as error:
        if isinstance(error, RefusedError) and error.code not in _ONE_SLIDES_FAULTS:
            raise
        print(shown(f"{given.pooled_as or path}: {error}"), file=sys.stderr)
        tables.add_failure(given, str(error))
        return None
    line = job_id if options.no_wait else f"{given.pooled_as or path}: job {job_id}"
    print(shown(line), file=sys.stdout if options.no_wait else sys.stderr)
    return job_id


def fetch(client: Client, options: Namespace) -> int:
    with Tables(options.out) as tables:
        return _await_results(client, dict.fromkeys(options.job_ids), tables, options.revision)


def watch(client: Client, options: Namespace) -> int:
    folder = options.folder.resolve()
    rules = NameRules(options.pattern, options.assay_for, options.skip)
    state = options.state or state_file("watch", str(folder), options.server)
    if not folder.is_dir():
        raise ClientError(f"{options.folder} is not a folder")
    if any(path and path.resolve().is_relative_to(folder) for path in (options.out, options.state)):
        raise ClientError("--out and --state must lie outside the scanner's folder")
    try:
        for assay in {options.assay, *rules.assays}:
            client.check(assay, options.mpp, options.cutoffs, options.export)
    except RefusedError as error:
        if error.code != "UNAVAILABLE" or options.once:
            raise
    statuses: dict[str, int] = {}

    def on_end(job: Job) -> None:
        with Tables(options.out) as tables:
            status = _report(client, job, tables)
        statuses[job.job_id] = 0 if job.superseded_by else status  # its successor is followed

    with closing(WatchRecord(state)) as record:
        chosen = _picked(options, "assay", "mpp", "cutoffs", "export", "priority", "stain")
        chosen["mpp_is_fallback"] = not options.overrule
        watcher = Watcher(client, folder, record, rules, chosen, options.quiet, on_end)
        while watcher.poll() or not options.once:
            time.sleep(min(max(options.quiet / 4, 0.1), 5))
    return int(any(statuses.values()) or bool(watcher.faults))


def jobs(client: Client, options: Namespace) -> int:
    for job in islice(client.jobs(options.state, options.accession), max(options.limit, 0) or None):
        when = job.submit_time.ToDatetime().isoformat(timespec="seconds") + "Z"
        stage = job.stage if job.state == JOB_STATE_DONE else "-"
        facts = (job.options.assay, job.options.accession or "-", job.name, stage, job.reason)
        print(shown("  ".join([job.job_id, f"{_state(job):9}", when, *facts]).rstrip()))
    return 0


def cancel(client: Client, options: Namespace) -> int:
    def cancel_one(job_id: str) -> int:
        print(job_id, state := _state(client.cancel(job_id)))
        return int(state != "cancelled")

    return _for_each(options.job_ids, cancel_one)


def delete(client: Client, options: Namespace) -> int:
    return _for_each(options.job_ids, client.delete)


def assays(client: Client, options: Namespace) -> int:
    for assay in client.catalogue().assays:
        print(shown(f"{assay.name} (cut-offs: {', '.join(assay.cutoffs) or 'none'})"))
        for model in assay.models:
            scales = f"{model.finest_mpp} to {model.coarsest_mpp} µm/px"
            print(
                shown(
                    f"  {model.name} {model.sha256[:12]}: {model.stain}, {scales}. {model.limits}"
                )
            )
    return 0


def shown(text: object) -> str:
    """Text without the control characters by which a name could steer a terminal."""
    return "".join(character if character.isprintable() else "?" for character in str(text))


def _upload(client: Client, submission: Submission, key: str | None, run_key: str) -> Job:
    _, slides, chosen = submission
    try:
        files = [file for slide in slides for file in slide.files().values()]
    except SlideError:
        return client.submit(slides, **chosen)  # which names the crop at fault
    marks = stamps(filter(None, [chosen["roi"], chosen["reader"]]))
    key = key or digest_of(run_key, stamps(files), marks, chosen)
    with _bar(slides[0].name, unit="B", unit_scale=True) as progress:
        return client.submit(slides, key=key, progress=progress, **chosen)


def _await_results(
    client: Client, inputs: Mapping[str, Input | None], tables: Tables, revision: int | None = None
) -> int:
    """Report on each job. `inputs` has what each was sent for, if that was in this run."""

    def ended(job_id: str) -> Job:
        holds = {""}

        def on_change(job: Job) -> None:
            progress(job.tiles_done, job.tiles_total)
            if _state(job) == "queued" and job.reason not in holds:
                holds.add(job.reason)
                print(shown(f"{job.name}: held: {job.reason}"), file=sys.stderr)

        with _bar("scoring", unit="tile") as progress:
            return client.wait(job_id, on_change)

    def report(job_id: str) -> int:
        job = ended(job_id)
        while revision is None and job.superseded_by:
            if (successor := client.current(job.job_id).job_id) == job.job_id:
                break
            _report(client, job, tables)
            job = ended(successor)
        return _report(client, job, tables, revision, inputs[job_id])

    return _for_each(list(inputs), report)


def _for_each(job_ids: Sequence[str], action: Callable[[str], int | None]) -> int:
    """Act on each job. One that is unknown, or in the wrong state, does not stop the others."""
    status = 0
    for job_id in job_ids:
        try:
            status |= action(job_id) or 0
        except RefusedError as error:
            if error.code not in ("NOT_FOUND", "FAILED_PRECONDITION", "PERMISSION_DENIED"):
                raise
            print(shown(f"{job_id}: {error}"), file=sys.stderr)
            status = 1
    return status


def _report(
    client: Client,
    job: Job,
    tables: Tables,
    revision: int | None = None,
    given: Input | None = None,
) -> int:
    """Show an ended job's latest revision, or the given one, and write its folder if asked to."""
    out = tables.out
    if revision is None and job.stage == "withdrawn":
        instead = f"; job {job.superseded_by} supersedes it" if job.superseded_by else ""
        print(shown(f"{job.name}: withdrawn: {job.reason}{instead}"), file=sys.stderr)
        if out:
            client.mark_withdrawn([job.job_id], out)
        return 1
    if job.state != JOB_STATE_DONE:
        print(shown(f"{job.name}: {on_command_line(job.reason) or _state(job)}"), file=sys.stderr)
        if given:
            tables.add_failure(given, job.reason or _state(job))
        return 1
    summary = client.summary(job.job_id, revision)
    result = json.loads(summary.json)
    is_scored = result["status"] == "scored" and result["complete"]
    if revision is None:
        is_scored &= not result.get("standing", {}).get("why_not")
    if not is_scored:
        reason = job.reason if revision is None else result["reason"] or "the case is incomplete"
        print(shown(f"{job.name}: {on_command_line(reason)}"), file=sys.stderr)
    for line in _in_words(job.name, summary.scope_text, summary.findings):
        print(shown(line))
    for code, note in zip(result.get("note_codes", ()), result["notes"], strict=False):
        if "scale" in code:
            print(shown(f"  {note}"))
    print(shown(f"  {summary.standing_text}" if summary.findings else summary.standing_text))
    if out:
        folder, rows = client.download_with_rows(job.job_id, out, revision)
        tables.add(folder, rows, given)
        print(shown(f"Report: {folder / 'report.html'}"))
    return int(not is_scored)


def _in_words(name: str, scope: str, findings: Sequence[Finding]) -> Iterator[str]:
    """A result's main scores and calls, each with its caveat. One without a score has none."""
    if findings:
        yield f"{name}: {scope}"
    for each in findings:
        if each.role in ("main", "call"):
            yield f"  {each.label}: {each.text}" + (f" ({each.caveat})" if each.caveat else "")
    yield from dict.fromkeys(f"  {each.basis}" for each in findings if each.basis)


@contextmanager
def _bar(label: str, **units: Any) -> Iterator[Progress]:
    every_s = 0.2 if sys.stderr.isatty() else 10
    with tqdm(desc=shown(label), leave=False, delay=every_s, mininterval=every_s, **units) as bar:

        def progress(done: int, total: int) -> None:
            bar.total = total
            bar.update(done - bar.n)

        yield progress


def _picked(options: Namespace, *names: str) -> dict[str, Any]:
    return {name: getattr(options, name) for name in names}


def _state(job: Job) -> str:
    return JobState.Name(job.state).removeprefix("JOB_STATE_").lower()
