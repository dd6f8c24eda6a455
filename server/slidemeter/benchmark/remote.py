"""Load on a running server. Its jobs are trials, of which no LIS hears."""

import threading
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from slidemeter.benchmark.load import LoadStep, Sample, under_load, warm_up_with
from slidemeter.errors import InputError, RunnerError, UsageError
from slidemeter.pipeline.settings import Settings
from slidemeter_client import Client, ClientError, RefusedError, SlideError
from slidemeter_client.v1.scoring_pb2 import JOB_STATE_DONE


class ServerLoad:
    """Sends slides to a server, and deletes each job as it ends, even after an interruption."""

    def __init__(self, client: Client, settings: Settings) -> None:
        self._client, self._settings = client, settings
        self._jobs: set[str] = set()
        self._stopped = threading.Event()
        with translating_errors():
            client.check(settings.assay, settings.mpp, export=settings.exports)
            self._require_admin()

    def measure(self, warm_up: Path, slides: Sequence[Path], concurrency: int) -> LoadStep:
        with translating_errors():
            warm_up_with(self._score, warm_up, concurrency, self._stop)
            return under_load(self._score, slides, concurrency, self._stop)

    def _require_admin(self) -> None:
        try:
            self._client.delete(uuid.uuid4().hex)
        except RefusedError as error:
            if error.code == "PERMISSION_DENIED":
                raise UsageError("bench deletes its jobs, so it needs an admin's token") from error
            if error.code != "NOT_FOUND":
                raise

    def _score(self, slide: Path) -> Sample:
        client, settings, began = self._client, self._settings, time.perf_counter()
        try:
            job = client.submit(
                slide,
                settings.assay,
                settings.mpp,
                export=settings.exports,
                priority="batch",
                trial=True,
            )
        except SlideError as error:
            raise InputError(str(error)) from error
        upload_s = time.perf_counter() - began
        self._jobs.add(job.job_id)
        try:
            if self._stopped.is_set():
                client.cancel(job.job_id)
            if (job := client.wait(job.job_id)).state != JOB_STATE_DONE:
                raise InputError(job.reason or "its job was cancelled")
            return Sample.of(client.result(job.job_id), time.perf_counter() - began, upload_s)
        finally:
            self._remove(job.job_id)

    def _remove(self, job_id: str) -> None:
        self._jobs.discard(job_id)
        try:
            self._client.cancel(job_id)
            self._client.delete(job_id)
        except RefusedError as error:
            raise RunnerError(f"job {job_id} is left on the server: {error}") from error

    def _stop(self) -> None:
        """Cancel every job. An upload goes on to its end, as only a job can be deleted."""
        self._stopped.set()
        for job_id in [*self._jobs]:
            with suppress(RefusedError):
                self._client.cancel(job_id)


@contextmanager
def translating_errors() -> Iterator[None]:
    """Raise the client's errors as the command's."""
    try:
        yield
    except ClientError as error:
        is_servers = isinstance(error, RefusedError) and error.code != "INVALID_ARGUMENT"
        raise (RunnerError if is_servers else UsageError)(str(error)) from error
