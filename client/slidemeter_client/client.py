"""The typed client."""

import json
import os
import re
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, Self

from slidemeter_client import saving
from slidemeter_client.addresses import address
from slidemeter_client.connection import MAX_MESSAGE_BYTES, open_channel, retry
from slidemeter_client.errors import ClientError, RefusedError, SlideError
from slidemeter_client.slides import LocalSlide, find_slides
from slidemeter_client.upload import Progress, Upload, without_controls
from slidemeter_client.v1 import scoring_pb2 as messages
from slidemeter_client.v1.scoring_pb2 import Job
from slidemeter_client.v1.scoring_pb2_grpc import ScoringStub

PathName = str | os.PathLike[str]
ENDED = (messages.JOB_STATE_DONE, messages.JOB_STATE_FAILED, messages.JOB_STATE_CANCELLED)
CALL_DEADLINE_S = 60.0
# After a restart, the server hashes the whole upload again before it answers.
SUBMIT_DEADLINE_S = 1800.0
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
        case: str | None = None,
        cutoffs: str | None = None,
        reader: PathName | None = None,
        export: Sequence[str] = (),
        priority: Literal["urgent", "routine", "batch"] = "routine",
        accession: str | None = None,
        slide_id: str | None = None,
        case_id: str | None = None,
        trial: bool = False,
        key: str | None = None,
        progress: Progress = lambda done, total: None,
    ) -> Job:
        """Send one `slide`, or with `case` several crops. The job is then safe on the server.

        `assay`, `mpp`, `roi`, `reader` and `export` are as for `slidemeter.score`. `cutoffs` names
        the server's, and `priority` orders its queue. `accession`, `slide_id` and `case_id` go to
        the LIS, unless the job is a `trial`. An accession that contradicts a DICOM header is
        refused. A second call with the same `key` goes on with the upload, or gives the same job.
        `progress` is told how many bytes have been sent, and of how many.
        """
        files, inputs = _job_files(slide, case)
        files |= {READER_PATH: Path(reader)} if reader else {}
        upload = Upload(files, key or uuid.uuid4().hex, progress)
        request = messages.SubmitJobRequest(
            idempotency_key=upload.declaration.idempotency_key,
            inputs=[upload.declaration.files[index].path for index in inputs],
            reader_points=READER_PATH if reader else "",
            regions_geojson=_regions_text(Path(roi)) if roi else "",
            options=messages.JobOptions(
                assay=assay,
                mpp=mpp,
                cutoffs=cutoffs,
                exports=export,
                case_name=case and without_controls(case),
                priority=f"PRIORITY_{priority.upper()}",
                accession=accession and without_controls(accession),
                slide_id=slide_id and without_controls(slide_id),
                case_id=case_id and without_controls(case_id),
                trial=trial,
            ),
        )
        if sum(upload.sizes) >= CHECKED_FIRST_FROM_BYTES:
            self._validate(request)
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

    def result(self, job_id: str) -> dict[str, Any]:
        """The `result.json` of the job `job_id`, which must be done."""
        answer = self._call(self._stub.GetResult, messages.JobName(job_id=job_id))
        return dict(json.loads(answer.json))

    def findings(self, job_id: str) -> tuple[str, list[messages.Finding]]:
        """What the scores of the done job `job_id` are of, in words, and what its result says.

        Each finding has a `label`, a `text` and a `caveat`; a number has `number` and `unit` too.
        """
        answer = self._call(self._stub.GetResult, messages.JobName(job_id=job_id))
        return answer.scope_text, list(answer.findings)

    def download(self, job_id: str, out: PathName) -> Path:
        """Write the result folder of `job_id` in `out`, whole or not at all, and return it."""
        name = self.job(job_id).name
        listed = self._call(self._stub.GetResult, messages.JobName(job_id=job_id)).files
        with saving.staged(Path(out)) as folder:
            for file in listed:
                self._download(job_id, file, saving.path_of(file.path, folder))
            return saving.publish(folder, name)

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

    def _call(self, method: Any, request: Any) -> Any:
        return retry(lambda: method(request, CALL_DEADLINE_S, self._headers), self._patience_s)

    def _validate(self, request: messages.SubmitJobRequest) -> None:
        check = messages.SubmitJobRequest(validate_only=True)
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

    def _download(self, job_id: str, listed: messages.File, path: Path) -> None:
        with path.open("wb") as file:

            def receive() -> None:
                rest = messages.DownloadFileRequest(
                    job_id=job_id, path=listed.path, offset_bytes=file.tell()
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


def _regions_text(path: Path) -> str:
    try:
        text = json.dumps(json.loads(path.read_bytes()), separators=(",", ":"))
    except (OSError, ValueError, RecursionError) as error:
        raise ClientError(f"--roi {path} cannot be read as GeoJSON: {error}") from error
    if len(text) > 0.9 * MAX_MESSAGE_BYTES:
        raise ClientError(f"--roi {path} is over 30 MB; export the annotations without detections")
    return text
