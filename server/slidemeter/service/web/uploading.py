"""The way in from the page. Its calls are those of scoring.proto, as JSON."""

import asyncio
from typing import Annotated

import msgspec
from aiohttp import web

from slidemeter.jobs.intake import Intake
from slidemeter.jobs.request import JobRequest
from slidemeter.jobs.store import DeclaredFile
from slidemeter.service.web.requests import TOKEN, typed_body, whole_number
from slidemeter.typed_input import Section


class _File(Section, frozen=True):
    path: str
    size_bytes: Annotated[int, msgspec.Meta(ge=0, le=2**62)]


class _Declaration(Section, frozen=True):
    idempotency_key: str
    files: tuple[_File, ...]


class _Options(Section, frozen=True):
    assay: str = ""
    mpp: float | None = None
    mpp_is_fallback: bool = False
    cutoffs: str = ""
    exports: tuple[str, ...] = ()
    roi_classes: tuple[str, ...] = ()
    case_name: str = ""
    priority: str = "routine"
    accession: str = ""
    slide_id: str = ""
    case_id: str = ""
    trial: bool = False


class _Submission(Section, frozen=True):
    """A request to score an upload. A browser cannot hash a large file, so `sha256` is optional."""

    idempotency_key: str = ""
    sha256: tuple[str, ...] | None = None
    inputs: tuple[str, ...] = ()
    options: _Options = _Options()
    regions_geojson: str = ""
    reader_points: str = ""
    validate_only: bool = False


class Uploading:
    def __init__(self, intake: Intake) -> None:
        self._intake = intake

    def routes(self) -> list[web.RouteDef]:
        return [
            web.post("/api/headers", self._check_header),
            web.post("/api/uploads", self._start),
            web.put("/api/uploads/{key}/{file}", self._add_chunk),
            web.post("/api/jobs", self._submit),
        ]

    async def _check_header(self, request: web.Request) -> web.Response:
        """Check an accession number against the first bytes of its slide, before the upload."""
        asked = JobRequest("", (), accession=request.query.get("accession", ""))
        await asyncio.to_thread(self._intake.check, asked, "")
        await asyncio.to_thread(self._intake.check_header, asked, await request.read())
        return web.json_response({})

    async def _start(self, request: web.Request) -> web.Response:
        body = await typed_body(request, _Declaration)
        files = [DeclaredFile(file.path, file.size_bytes) for file in body.files]
        key = body.idempotency_key
        received = await asyncio.to_thread(self._intake.start_upload, request[TOKEN], key, files)
        return web.json_response({"received_bytes": received})

    async def _add_chunk(self, request: web.Request) -> web.Response:
        index, offset = whole_number(request, "file"), whole_number(request, "offset")
        chunk = request.match_info["key"], index, offset, await request.read()
        await asyncio.to_thread(self._intake.add_chunk, request[TOKEN], *chunk)
        return web.json_response({})

    async def _submit(self, request: web.Request) -> web.Response:
        body = await typed_body(request, _Submission)
        options = msgspec.structs.asdict(body.options)
        asked = JobRequest(inputs=body.inputs, reader=body.reader_points, **options)
        if body.validate_only:
            await asyncio.to_thread(self._intake.check, asked, body.regions_geojson)
            return web.json_response({})
        submission = request[TOKEN], body.idempotency_key, asked, body.regions_geojson, body.sha256
        job = await asyncio.to_thread(self._intake.submit_upload, *submission)
        return web.json_response({"id": job.id})
