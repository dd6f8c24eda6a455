"""What can be taken away of a job: a revision's result and reports, and its corrections."""

import asyncio
import tempfile
from typing import IO

from aiohttp import web

from slidemeter.jobs.store import Job
from slidemeter.results.folders import REPORT_FILE
from slidemeter.review.labels import CELLS, write_labels
from slidemeter.review.sessions import ReviewSessions
from slidemeter.service.backend import Backend
from slidemeter.service.web.requests import TOKEN, reviewer, whole_number

_REPORT_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'; sandbox"


def report_response(page: bytes) -> web.Response:
    headers = {"Content-Security-Policy": _REPORT_POLICY}
    return web.Response(body=page, content_type="text/html", charset="utf-8", headers=headers)


class Files:
    def __init__(self, backend: Backend, reviews: ReviewSessions) -> None:
        self._store, self._results, self._reviews = backend.store, backend.result_files, reviews

    def routes(self) -> list[web.RouteDef]:
        job = "/api/jobs/{job}"
        return [
            web.get(f"{job}/result", self._result),
            web.get(f"{job}/report", self._report),
            web.get(f"{job}/report.html", self._report),
            web.get(f"{job}/report.pdf", self._pdf),
            web.get(f"{job}/labels.zip", self._labels),
        ]

    def _asked(self, request: web.Request) -> tuple[Job, int | None]:
        revision = whole_number(request, "revision") if "revision" in request.query else None
        return self._store.visible(request.match_info["job"], request[TOKEN]), revision

    async def _result(self, request: web.Request) -> web.Response:
        document = await asyncio.to_thread(self._results.document, *self._asked(request))
        return web.json_response(document)

    async def _report(self, request: web.Request) -> web.Response:
        return report_response(await asyncio.to_thread(self._read, request, REPORT_FILE))

    async def _pdf(self, request: web.Request) -> web.Response:
        body = await asyncio.to_thread(self._read, request, "report.pdf")
        return web.Response(body=body, content_type="application/pdf")

    def _read(self, request: web.Request, name: str) -> bytes:
        return self._results.report(*self._asked(request), name).read_bytes()

    async def _labels(self, request: web.Request) -> web.Response:
        job = self._store.visible(request.match_info["job"], reviewer(request))

        def written() -> IO[bytes]:
            held, folder = self._reviews.opened(job), self._store.folder(job)
            file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115 (the response closes it)
            kind, patient = request.query.get("of", CELLS), job.request.accession or job.id
            write_labels(file, held, kind, job.id[:8], patient)
            file.seek(0)
            return file

        return web.Response(body=await asyncio.to_thread(written), content_type="application/zip")
