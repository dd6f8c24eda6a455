"""What a reviewer does to a job as a whole."""

import asyncio
import logging
from collections.abc import Callable

from aiohttp import web

from slidemeter.jobs.refusal import RefusalError
from slidemeter.jobs.store import ENDED, Job
from slidemeter.service.backend import Backend
from slidemeter.service.web.requests import reviewer, typed_body
from slidemeter.typed_input import Section

_log = logging.getLogger("slidemeter")


class _Accession(Section, frozen=True):
    accession: str
    slide_id: str | None = None


class _Again(Section, frozen=True):
    assay: str | None = None
    mpp: float | None = None
    cutoffs: str | None = None


class Handling:
    """Each call but a removal answers with the `row` of the job that then has the slide."""

    def __init__(self, backend: Backend, row: Callable[[Job], dict[str, object]]) -> None:
        self._store, self._intake, self._row = backend.store, backend.intake, row
        self._dispatcher = backend.dispatcher

    def routes(self) -> list[web.RouteDef]:
        job = "/api/jobs/{job}"
        return [
            web.delete(job, self._remove),
            web.post(f"{job}/cancel", self._cancel),
            web.post(f"{job}/again", self._score_again),
            web.post(f"{job}/accession", self._set_accession),
            web.delete(f"{job}/conflicts", self._dismiss_conflicts),
        ]

    def _asked(self, request: web.Request) -> tuple[Job, str]:
        token = reviewer(request)
        return self._store.visible(request.match_info["job"], token), token.name

    async def _remove(self, request: web.Request) -> web.Response:
        job, name = self._asked(request)
        await asyncio.to_thread(self._store.remove, job, name)
        await self._dispatcher.cancel(job)
        _log.info("job %s was removed with token %r", job.id, name)
        return web.json_response({})

    async def _cancel(self, request: web.Request) -> web.Response:
        job, name = self._asked(request)
        if job.state in ENDED:
            raise RefusalError("FAILED_PRECONDITION", f"the job is {job.state} already")
        await self._dispatcher.cancel(job)
        return await self._answer(job, job, name, "was cancelled")

    async def _score_again(self, request: web.Request) -> web.Response:
        (job, name), asked = self._asked(request), await typed_body(request, _Again)
        options = asked.assay, asked.mpp, asked.cutoffs
        now = await asyncio.to_thread(self._intake.score_again, job, name, *options)
        return await self._answer(job, now, name, "is scored again")

    async def _set_accession(self, request: web.Request) -> web.Response:
        (job, name), asked = self._asked(request), await typed_body(request, _Accession)
        # A slide that goes by its name keeps doing so.
        slide_id = None if asked.slide_id == job.slide else asked.slide_id
        correct = self._intake.correct_accession
        now = await asyncio.to_thread(correct, job, asked.accession, name, slide_id)
        return await self._answer(job, now, name, "was given an accession number")

    async def _dismiss_conflicts(self, request: web.Request) -> web.Response:
        job, name = self._asked(request)
        await asyncio.to_thread(self._store.dismiss_conflicts, job)
        return await self._answer(job, job, name, "keeps its identifiers")

    async def _answer(self, job: Job, now: Job, name: str, what: str) -> web.Response:
        _log.info("job %s %s, with token %r", job.id, what, name)
        if (earlier := self._store.get(job.id)) and earlier.withdrawn:
            await self._dispatcher.cancel(earlier)  # frees its worker
        return web.json_response(await asyncio.to_thread(self._row, self._store.get(now.id) or now))
