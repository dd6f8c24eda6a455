"""The typed client."""

import json
import os
import re
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, Self
from xml.etree import ElementTree

from slidemeter_client import saving
from slidemeter_client.addresses import address
from slidemeter_client.connection import MAX_MESSAGE_BYTES, open_channel, retry
from slidemeter_client.errors import ClientError, RefusedError, SlideError
from slidemeter_client.packed import annotation_bytes
from slidemeter_client.slides import LocalSlide, find_slides, reading
from slidemeter_client.upload import Progress, Upload, without_controls
from slidemeter_client.v1 import scoring_pb2 as messages
from slidemeter_client.v1.scoring_pb2 import Job
from slidemeter_client.v1.scoring_pb2_grpc import ScoringStub

PathName = str | os.PathLike[str]
ENDED = (messages.JOB_STATE_DONE, messages.JOB_STATE_FAILED, messages.JOB_STATE_CANCELLED)
CALL_DEADLINE_S = 60.0
# After a restart, the server hashes the whole upload again before it answers.
SUBMIT_DEADLINE_S = 1800.0
# The server makes a revision's reports and exports when they are first asked for.
RESULT_DEADLINE_S = 900.0
DICOM_HEAD_BYTES = 2**16
READER_PATH = ".reader/points"
CHECKSUM_TRIES = 3
CHECKED_FIRST_FROM_BYTES = 8 * 2**20


class Client:
    """A connection to a Slidemeter server, which threads may share.

    `server` is HOST:PORT, and `token` the secret of `slidemeter token add`. Any address but
    loopback uses TLS, as loopback does with `tls`. `ca_file` is the only authority to trust, and
    `cert_file` and `key_file` are a client certificate. `use_proxy` heeds the proxy variables.
    Calls wait up to `patience_s` for a server that is away or busy.
    """

    def __init__(
        self,
        server: str,
        token: str,
        *,
        tls: bool = False,
        ca_file: PathName | None = None,
        cert_file: PathName | None = None,
        key_file: PathName | None = None,
        use_proxy: bool = False,
        patience_s: float = 120.0,
    ) -> None:
        if not re.fullmatch(r"[!-~]+", token.strip()):
            raise ClientError("the token is empty, or is not one word of ASCII")
        ca, cert, key = (Path(file) if file else None for file in (ca_file, cert_file, key_file))
        try:
            self._channel = open_channel(address(server), tls, ca, (cert, key), use_proxy)
        except ValueError as error:
            raise ClientError(str(error)) from error
        self._stub = ScoringStub(self._channel)
        self._headers = (("authorization", f"Bearer {token.strip()}"),)
        self._patience_s = patience_s

    def submit(
        self,
        slide: PathName | LocalSlide | Iterable[PathName | LocalSlide],
        assay: str = "morphometry",
        mpp: float | None = None,
        *,
        roi: PathName | None = None,
        roi_classes: str | Sequence[str] = (),
        case: str | None = None,
        cutoffs: str | None = None,
        reader: PathName | None = None,
        export: Sequence[str] = (),
        priority: Literal["urgent", "routine", "batch"] = "routine",
        accession: str | None = None,
        slide_id: str | None = None,
        case_id: str | None = None,
        trial: bool = False,
        stain: str | None = None,
        mpp_is_fallback: bool = False,
        key: str | None = None,
        lost_job_id: str | None = None,
        progress: Progress = lambda done, total: None,
    ) -> Job:
        """Send one `slide`, or with `case` several crops. The job is then safe on the server.

        `assay`, `mpp`, `stain`, `roi`, `roi_classes`, `reader` and `export` are as for
        `slidemeter.score`. With `mpp_is_fallback`, a file that has a plausible scale keeps it.
        `cutoffs` names the server's, and `priority` orders its queue. `accession`, `slide_id` and
        `case_id` go to the LIS, unless the job is a `trial`. An accession that contradicts a DICOM
        header is refused. A second call with the same `key` goes on with the upload, or gives the
        same job. `lost_job_id` names the job that this one replaces, if a restore of the server has
        lost it. `progress` is told how many bytes have been sent, and of how many.
        """
        files, inputs = _job_files(slide, case)
        files |= {READER_PATH: Path(reader)} if reader else {}
        classes = roi_classes.split(",") if isinstance(roi_classes, str) else roi_classes
        upload = Upload(files, key or uuid.uuid4().hex, progress)
        upload.declaration.lost_job_id = lost_job_id or ""
        request = messages.SubmitJobRequest(
            idempotency_key=upload.declaration.idempotency_key,
            inputs=[upload.declaration.files[index].path for index in inputs],
            reader_points=READER_PATH if reader else "",
            regions_geojson=regions_text(Path(roi)) if roi else "",
            options=messages.JobOptions(
                assay=assay,
                mpp=mpp,
                cutoffs=cutoffs,
                exports=export,
                case_name=case and without_controls(case),
                priority=f"PRIORITY_{priority.upper()}",
                accession=_encodable(accession),
                slide_id=_encodable(slide_id),
                case_id=_encodable(case_id),
                trial=trial,
                stain=stain,
                roi_classes=[without_controls(name.strip()) for name in classes],
                mpp_is_fallback=mpp_is_fallback and mpp is not None,
            ),
        )
        head = _dicom_head([*files.values()][inputs[0]]) if accession else b""
        if head or sum(upload.sizes) >= CHECKED_FIRST_FROM_BYTES:
            self._validate(request, head)
        for _ in range(CHECKSUM_TRIES - 1):
            try:
                return self._send(upload, request)
            except RefusedError as error:
                if error.code != "DATA_LOSS":
                    raise
        return self._send(upload, request)

    def check(
        self,
        assay: str,
        mpp: float | None = None,
        cutoffs: str | None = None,
        export: Sequence[str] = (),
    ) -> None:
        """Raise `RefusedError` unless the server takes `assay`, `mpp`, `cutoffs` and `export`."""
        options = messages.JobOptions(assay=assay, mpp=mpp, cutoffs=cutoffs, exports=export)
        self._validate(messages.SubmitJobRequest(options=options))

    def job(self, job_id: str) -> Job:
        """The job `job_id` as it is now."""
        job: Job = self._call(self._stub.GetJob, messages.JobName(job_id=job_id))
        return job

    def current(self, job_id: str) -> Job:
        """The job `job_id`, or the one that has superseded it, if this token may see that."""
        job = self.job(job_id)
        try:
            return self.job(job.superseded_by) if job.superseded_by else job
        except RefusedError as error:
            if error.code != "NOT_FOUND":
                raise
            return job

    def check_jobs(self, job_ids: Sequence[str]) -> messages.CheckedJobs:
        """Those of up to 1,000 `job_ids` that the server has, and the times of its restores."""
        request = messages.CheckJobsRequest(job_ids=job_ids)
        checked: messages.CheckedJobs = self._call(self._stub.CheckJobs, request)
        return checked

    def report_renamed(
        self, job_id: str, key: str, name: str, accession: str = "", slide_id: str = ""
    ) -> Job:
        """Tell that the scan of `job_id`, or the one sent with `key`, now has another `name`.

        Reviewers see a conflict if `accession` or `slide_id` is not that of the returned job.
        """
        renamed = messages.RenamedScan(
            job_id=job_id,
            idempotency_key=key,
            name=without_controls(name)[:200],
            accession=_encodable(accession),
            slide_id=_encodable(slide_id),
        )
        job: Job = self._call(self._stub.ReportRenamed, renamed)
        return job

    def wait(self, job_id: str, on_change: Callable[[Job], None] = lambda job: None) -> Job:
        """Wait until `job_id` is done, failed or cancelled. `on_change` is told of each step."""
        latest, changes = Job(), 0

        def watch() -> None:
            nonlocal latest, changes
            name = messages.JobName(job_id=job_id)
            for latest in self._stub.WatchJob(name, metadata=self._headers):
                changes += 1
                on_change(latest)

        while latest.state not in ENDED:
            retry(watch, self._patience_s, lambda: changes)
        return latest

    def result(self, job_id: str, revision: int | None = None) -> dict[str, Any]:
        """The `result.json` that stands for the slide of `job_id`, whose job must be done.

        That is the latest revision of the job, or of the one that has superseded it. With
        `revision`, it is that revision of this very job, and 0 is the original. The key `standing`
        says which it is, who signed it, and whether it stands.
        """
        return dict(json.loads(self.summary(job_id, revision).json))

    def findings(
        self, job_id: str, revision: int | None = None
    ) -> tuple[str, list[messages.Finding]]:
        """What the scores are of, in words, and what `result(job_id, revision)` says.

        Each finding has a `label`, a `text` and a `caveat`; a number has `number` and `unit` too.
        """
        answer = self.summary(job_id, revision)
        return answer.scope_text, list(answer.findings)

    def summary(self, job_id: str, revision: int | None = None) -> messages.Result:
        """The `json`, `findings` and `standing_text` of `result(job_id, revision)`, at once."""
        return self._result(self._asked(job_id, revision), revision)

    def download(self, job_id: str, out: PathName, revision: int | None = None) -> Path:
        """Write the folder of `result(job_id, revision)` in `out`, whole or not at all.

        Returns the folder. Any in `out` of a job that it supersedes is replaced or marked.
        """
        return self.download_with_rows(job_id, out, revision)[0]

    def download_with_rows(
        self, job_id: str, out: PathName, revision: int | None = None
    ) -> tuple[Path, dict[str, Any]]:
        """What `download(job_id, out, revision)` gives, and the result's rows of a run's tables."""
        job = self._asked(job_id, revision)
        with saving.staged(Path(out)) as folder:
            answer = self._download_into(folder, job, revision)
            final = saving.publish(folder, job.name)
        self.mark_withdrawn(json.loads(answer.json).get("standing", {}).get("supersedes", ()), out)
        return final, json.loads(answer.rows_json or "{}")

    def mark_withdrawn(self, job_ids: Sequence[str], out: PathName) -> None:
        """Fetch again the folders in `out` of the withdrawn `job_ids`, so that they say so."""
        folders = list(saving.seeming_to_stand(Path(out), job_ids))
        known = self.check_jobs([job_id for _, job_id in folders]).jobs if folders else ()
        jobs = {job.job_id: job for job in known}
        for final, job_id in folders:
            if job := jobs.get(job_id):
                with saving.staged(Path(out)) as folder:
                    self._download_into(folder, job, job.revision)
                    saving.replace(final, folder)

    def jobs(self, state: str | None = None, accession: str | None = None) -> Iterator[Job]:
        """List jobs, newest first: all, or those of one `accession` or `state`.

        The states are queued, running, done, failed and cancelled.
        """
        wanted = f"JOB_STATE_{state.upper()}" if state else None
        request = messages.ListJobsRequest(state=wanted, accession=accession)
        while True:
            page = self._call(self._stub.ListJobs, request)
            yield from page.jobs
            if not page.next_page_token:
                return
            request.page_token = page.next_page_token

    def cancel(self, job_id: str) -> Job:
        """Stop the job `job_id`. One that has ended stays as it is."""
        job: Job = self._call(self._stub.CancelJob, messages.JobName(job_id=job_id))
        return job

    def delete(self, job_id: str) -> None:
        """Remove the ended job `job_id` with its slide and result. Only an admin may."""
        self._call(self._stub.DeleteJob, messages.JobName(job_id=job_id))

    def catalogue(self) -> messages.Catalogue:
        """The server's assays, models, cut-offs and exports."""
        found: messages.Catalogue = self._call(self._stub.ListAssays, messages.ListAssaysRequest())
        return found

    def close(self) -> None:
        """End the connection. Submitted jobs go on."""
        self._channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()

    def _call(self, method: Any, request: Any, deadline_s: float = CALL_DEADLINE_S) -> Any:
        return retry(lambda: method(request, deadline_s, self._headers), self._patience_s)

    def _asked(self, job_id: str, revision: int | None) -> Job:
        return self.current(job_id) if revision is None else self.job(job_id)

    def _result(self, job: Job, revision: int | None, with_files: bool = False) -> messages.Result:
        name = messages.JobName(job_id=job.job_id, revision=revision, without_files=not with_files)
        result: messages.Result = self._call(self._stub.GetResult, name, RESULT_DEADLINE_S)
        return result

    def _download_into(self, folder: Path, job: Job, revision: int | None) -> messages.Result:
        result = self._result(job, revision, with_files=True)
        for file in result.files:
            self._download(job.job_id, result.edition, file, saving.path_of(file.path, folder))
        return result

    def _validate(self, request: messages.SubmitJobRequest, head: bytes = b"") -> None:
        check = messages.SubmitJobRequest(validate_only=True, dicom_head=head)
        check.MergeFrom(request)
        self._call(self._stub.SubmitJob, check)

    def _send(self, upload: Upload, request: messages.SubmitJobRequest) -> Job:
        received: list[int] = []

        def attempt() -> Job:
            started = self._stub.StartUpload(upload.declaration, CALL_DEADLINE_S, self._headers)
            received[:] = started.received_bytes
            if received != upload.sizes:
                self._stub.SendChunks(upload.chunks(tuple(received)), metadata=self._headers)
            if upload.fault:
                raise upload.fault
            request.sha256[:] = upload.digests()
            job: Job = self._stub.SubmitJob(request, SUBMIT_DEADLINE_S, self._headers)
            return job

        return retry(attempt, self._patience_s, lambda: sum(received))

    def _download(self, job_id: str, edition: str, listed: messages.File, path: Path) -> None:
        with path.open("wb") as file:

            def receive() -> None:
                rest = messages.DownloadFileRequest(
                    job_id=job_id, edition=edition, path=listed.path, offset_bytes=file.tell()
                )
                for piece in self._stub.DownloadFile(rest, metadata=self._headers):
                    file.write(piece.data)

            retry(receive, self._patience_s, file.tell)
            if file.tell() != listed.size_bytes:
                raise RefusedError("DATA_LOSS", f"{listed.path} did not arrive whole")
            file.flush()
            os.fsync(file.fileno())


def _job_files(
    given: PathName | LocalSlide | Iterable[PathName | LocalSlide], case: str | None
) -> tuple[dict[str, Path], list[int]]:
    """The files by their path on the server, and the index of each slide's main one."""
    listed = [given] if isinstance(given, str | os.PathLike | LocalSlide) else list(given)
    slides = [each for each in listed if isinstance(each, LocalSlide)]
    slides += find_slides(Path(each) for each in listed if not isinstance(each, LocalSlide))
    if not slides or (case is None and len(slides) > 1) or (case is not None and not case.strip()):
        raise ClientError(f"a job is one slide or a named case, and {len(slides)} were given")
    files: dict[str, Path] = {}
    inputs = []
    for number, slide in enumerate(slides):
        inputs.append(len(files))
        prefix = f"{number}/" if case else ""
        try:
            files |= {prefix + n: path for n, path in slide.files().items()}
        except SlideError as error:
            raise SlideError(f"{slide.path.name}: {error}") if case else error from None
    return files, inputs


def _encodable(identifier: str | None) -> str | None:
    """Bytes that are not UTF-8 become U+FFFD, which the server refuses and names."""
    return identifier and re.sub("[\ud800-\udfff]", "\ufffd", identifier)


def _dicom_head(path: Path) -> bytes:
    with reading(path), path.open("rb") as file:
        head = file.read(DICOM_HEAD_BYTES)
    return head if head[128:132] == b"DICM" else b""


def regions_text(path: Path) -> str:
    """A file of regions as it is sent. Raises `ClientError`."""
    try:
        content = annotation_bytes(path)
        if re.match(rb"[^{\[<]*<", content[:1000]):
            text = ElementTree.tostring(ElementTree.fromstring(content), "unicode")
        else:
            text = json.dumps(json.loads(content), separators=(",", ":"))
    except (OSError, ValueError, LookupError, RecursionError, ElementTree.ParseError) as error:
        raise ClientError(f"--roi {path} cannot be read as GeoJSON or XML: {error}") from error
    if len(text) > 0.9 * MAX_MESSAGE_BYTES:
        raise ClientError(f"--roi {path} is over 30 MB; export the annotations without detections")
    return text
