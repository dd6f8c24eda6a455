"""The calls of scoring.proto."""
# The .proto names the methods.
# ruff: noqa: N802

import asyncio
import logging
import os
from collections.abc import AsyncIterator
from contextlib import suppress

from slidemeter.jobs.dispatcher import wait_for_event
from slidemeter.jobs.refusal import RefusalError
from slidemeter.jobs.request import ScoringConfig
from slidemeter.jobs.revisions import Revisions
from slidemeter.jobs.store import ENDED, DeclaredFile, Job
from slidemeter.jobs.tokens import ADMIN, SCANNER, Token
from slidemeter.service.backend import Backend
from slidemeter.service.grpc import translation
from slidemeter.service.grpc.interceptor import caller
from slidemeter_client.v1 import scoring_pb2 as messages

DEFAULT_PAGE = 100
MAX_PAGE = 1000
PIECE_BYTES = 2**20
_log = logging.getLogger("slidemeter")


class Scoring:
    def __init__(self, backend: Backend, scoring: ScoringConfig) -> None:
        self._store, self._intake = backend.store, backend.intake
        self._dispatcher, self._metrics = backend.dispatcher, backend.metrics
        self._revisions = Revisions(backend.database, backend.store.outbox)
        self._files = backend.result_files
        self._catalogue = translation.catalogue(scoring)

    async def StartUpload(self, request: messages.StartUploadRequest, _: object) -> messages.Upload:
        files = [DeclaredFile(file.path, file.size_bytes) for file in request.files]
        upload = caller(), request.idempotency_key, files, request.lost_job_id
        received = await asyncio.to_thread(self._intake.start_upload, *upload)
        return messages.Upload(received_bytes=received)

    async def SendChunks(self, chunks: AsyncIterator[messages.Chunk], _: object) -> messages.Upload:
        """Each chunk is written while the next arrives."""
        writing: asyncio.Future[Job] | None = None
        try:
            with self._metrics.stages.labels("upload").time():
                async for chunk in chunks:
                    if writing:
                        await writing
                    writing = asyncio.ensure_future(
                        asyncio.to_thread(self._add_chunk, caller(), chunk)
                    )
                if writing is None:
                    return messages.Upload()
                job = await writing
        finally:
            if writing:
                writing.add_done_callback(lambda done: done.cancelled() or done.exception())
        received = await asyncio.to_thread(self._intake.uploads.received, job)
        return messages.Upload(received_bytes=received)

    async def SubmitJob(self, request: messages.SubmitJobRequest, _: object) -> messages.Job:
        asked, regions = translation.job_request(request), request.regions_geojson
        if request.validate_only:
            await asyncio.to_thread(self._intake.check, asked, regions)
            await asyncio.to_thread(self._intake.check_header, asked, request.dicom_head)
            return messages.Job()
        submission = caller(), request.idempotency_key, asked, regions, request.sha256
        return self._message(await asyncio.to_thread(self._intake.submit_upload, *submission))

    async def GetJob(self, name: messages.JobName, _: object) -> messages.Job:
        return self._message(self._visible(name.job_id))

    async def WatchJob(self, name: messages.JobName, _: object) -> AsyncIterator[messages.Job]:
        with self._dispatcher.listening(name.job_id) as change:
            told = None
            while True:
                job = self._visible(name.job_id)
                if (message := self._message(job)) != told:
                    yield (told := message)
                if job.state in ENDED:
                    return
                await wait_for_event(change, 5)

    async def CheckJobs(
        self, request: messages.CheckJobsRequest, _: object
    ) -> messages.CheckedJobs:
        def checked(token: Token) -> messages.CheckedJobs:
            answer = messages.CheckedJobs(restores=translation.restores(self._store.restores()))
            for job_id in request.job_ids:
                with suppress(RefusalError):
                    answer.jobs.append(self._message(self._store.visible(job_id, token)))
            return answer

        if len(request.job_ids) > MAX_PAGE:
            raise RefusalError("INVALID_ARGUMENT", f"name at most {MAX_PAGE:,} jobs")
        return await asyncio.to_thread(checked, caller())

    async def ReportRenamed(self, request: messages.RenamedScan, _: object) -> messages.Job:
        keyed = self._store.by_key(caller().id, request.idempotency_key)
        job = self._visible(request.job_id or (keyed.id if keyed else ""))
        other = request.name, request.accession, request.slide_id
        return self._message(await asyncio.to_thread(self._intake.note_other_name, job, *other))

    async def GetResult(self, name: messages.JobName, _: object) -> messages.Result:
        def result(job: Job) -> messages.Result:
            revision = name.revision if name.HasField("revision") else None
            if name.without_files:
                return translation.result_message(self._files.document(job, revision))
            return translation.folder_message(self._files.folder(job, revision))

        return await asyncio.to_thread(result, self._visible(name.job_id))

    async def DownloadFile(
        self, request: messages.DownloadFileRequest, _: object
    ) -> AsyncIterator[messages.FilePiece]:
        job = self._visible(request.job_id)
        if request.edition:
            folder = self._files.edition(job, request.edition)
        else:
            folder = await asyncio.to_thread(self._files.folder, job)
        path = folder.joinpath(*(parts := request.path.split("/")))
        if ".." in parts or not os.path.isfile(path):
            raise RefusalError("NOT_FOUND", "the result has no such file")
        with path.open("rb") as file:
            file.seek(min(request.offset_bytes, path.stat().st_size))
            while data := await asyncio.to_thread(file.read, PIECE_BYTES):
                yield messages.FilePiece(data=data)

    async def ListJobs(self, request: messages.ListJobsRequest, _: object) -> messages.JobPage:
        token, size = caller(), min(request.page_size or DEFAULT_PAGE, MAX_PAGE)
        before = request.page_token or str(10**18 - 1)
        is_known_state = request.state in messages.JobState.values()
        if not (before.isascii() and before.isdigit() and len(before) <= 18 and is_known_state):
            raise RefusalError("INVALID_ARGUMENT", "the page token or the state is not valid")
        state = messages.JobState.Name(request.state).removeprefix("JOB_STATE_").lower()
        jobs = await asyncio.to_thread(
            self._store.page,
            size + 1,
            int(before),
            token=token.id if token.role == SCANNER else None,
            state=state if request.state else None,
            accession=request.accession or None,
        )
        following = str(jobs[size - 1].serial) if len(jobs) > size else ""
        return messages.JobPage(jobs=map(self._message, jobs[:size]), next_page_token=following)

    async def CancelJob(self, name: messages.JobName, _: object) -> messages.Job:
        job, token = self._visible(name.job_id), caller()
        if token.role != ADMIN and token.id != job.token:
            raise RefusalError("PERMISSION_DENIED", "only an admin may cancel another's job")
        await asyncio.shield(self._dispatcher.cancel(job))
        _log.info("job %s: token %r asked to cancel it", job.id, token.name)
        return self._message(self._visible(job.id))

    async def DeleteJob(self, name: messages.JobName, _: object) -> messages.DeleteJobResponse:
        if (token := caller()).role != ADMIN:
            raise RefusalError("PERMISSION_DENIED", "only an admin may delete a job")
        if (job := self._visible(name.job_id)).state not in ENDED:
            raise RefusalError("FAILED_PRECONDITION", f"the job is {job.state}; cancel it first")
        await asyncio.to_thread(self._store.delete, job)
        _log.info("job %s was deleted with token %r", job.id, token.name)
        return messages.DeleteJobResponse()

    async def ListAssays(
        self, request: messages.ListAssaysRequest, _: object
    ) -> messages.Catalogue:
        return self._catalogue

    def _add_chunk(self, token: Token, chunk: messages.Chunk) -> Job:
        key, index, offset = chunk.idempotency_key, chunk.file_index, chunk.offset_bytes
        return self._intake.add_chunk(token, key, index, offset, chunk.data)

    def _visible(self, job_id: str) -> Job:
        return self._store.visible(job_id, caller())

    def _message(self, job: Job) -> messages.Job:
        return translation.job_message(job, self._revisions, self._dispatcher.progress.get(job.id))
