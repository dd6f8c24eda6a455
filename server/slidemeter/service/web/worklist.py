"""Jobs as the page lists them, and their results' way to the LIS."""

import asyncio
import logging
from dataclasses import asdict

from aiohttp import web

from slidemeter.assays.registry import ASSAYS
from slidemeter.errors import InputError, UsageError
from slidemeter.jobs.dispatcher import Dispatcher
from slidemeter.jobs.intake import give_accession
from slidemeter.jobs.refusal import RefusalError
from slidemeter.jobs.store import Job, Store
from slidemeter.jobs.tokens import ADMIN, SCANNER
from slidemeter.review.sessions import ReviewSessions
from slidemeter.service.web.requests import TOKEN, json_body, reviewer, whole_number

PAGE = 50
_log = logging.getLogger("slidemeter")


class Worklist:
    def __init__(self, store: Store, dispatcher: Dispatcher, reviews: ReviewSessions) -> None:
        self._store, self._dispatcher, self._reviews = store, dispatcher, reviews

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/api/jobs", self._list),
            web.get("/api/jobs/{job}", self._show),
            web.post("/api/jobs/{job}/accession", self._set_accession),
            web.get("/api/deliveries", self._list_troubled),
            web.post("/api/deliveries/{delivery}/resend", self._resend),
            web.post("/api/deliveries/{delivery}/dismiss", self._dismiss),
        ]

    def _job(self, request: web.Request) -> Job:
        return self._store.visible(request.match_info["job"], request[TOKEN])

    def _row(self, job: Job) -> dict[str, object]:
        """A job as the page shows it. `score` is its latest; a superseded job has none."""
        latest, request, score = self._reviews.revisions.latest(job), job.request, None
        if job.result and not job.superseded_by:
            try:
                score = self._reviews.main_score(job, latest.number if latest else 0)
            except (InputError, UsageError):
                score = {"value": None, "reason": "its result cannot be read"}
        done, total = self._dispatcher.progress.get(job.id) or (0, 0)
        return {
            **{key: getattr(job, key) for key in ("id", "serial", "name", "state", "submitted")},
            **{
                key: getattr(request, key) for key in ("accession", "slide_id", "assay", "priority")
            },
            "title": ASSAYS[request.assay].title if request.assay in ASSAYS else request.assay,
            "reason": job.reason,
            "tiles_done": done,
            "tiles_total": total,
            "superseded_by": job.superseded_by,
            "revision": latest.number if latest else 0,
            "signed_by": latest.reviewer if latest and latest.is_signed else None,
            "score": score,
            "deliveries": list(map(asdict, self._store.outbox.deliveries(job.id))),
        }

    async def _list(self, request: web.Request) -> web.Response:
        token, before = request[TOKEN], whole_number(request, "before", 10**18 - 1)
        own = token.id if token.role == SCANNER else None
        search, unsigned_only = request.query.get("search", "").strip(), "unsigned" in request.query

        def page() -> dict[str, object]:
            ids = self._reviews.revisions.worklist(PAGE + 1, before, own, search, unsigned_only)
            rows = [self._row(job) for job in map(self._store.get, ids[:PAGE]) if job]
            return {"jobs": rows, "next": rows[-1]["serial"] if rows and ids[PAGE:] else None}

        return web.json_response(await asyncio.to_thread(page))

    async def _show(self, request: web.Request) -> web.Response:
        return web.json_response(await asyncio.to_thread(self._row, self._job(request)))

    async def _set_accession(self, request: web.Request) -> web.Response:
        token, job = reviewer(request), self._job(request)
        accession = (await json_body(request)).get("accession")
        text = accession if isinstance(accession, str) else ""
        await asyncio.to_thread(give_accession, self._store, job, text)
        _log.info("job %s was given an accession number with token %r", job.id, token.name)
        return await self._show(request)

    async def _list_troubled(self, request: web.Request) -> web.Response:
        def troubled() -> list[dict[str, object]]:
            deliveries = self._store.outbox.deliveries(troubled_only=True)
            return [
                asdict(each) | {"name": job.name, "accession": job.request.accession}
                for each in deliveries
                if (job := self._store.get(each.job))
            ]

        reviewer(request)
        return web.json_response({"deliveries": await asyncio.to_thread(troubled)})

    async def _resend(self, request: web.Request) -> web.Response:
        token, delivery = reviewer(request), whole_number(request, "delivery")
        if not await asyncio.to_thread(self._store.outbox.resend, delivery):
            message = "that message is held, dismissed or replaced by a later one"
            raise RefusalError("FAILED_PRECONDITION", message)
        _log.info("delivery %d is resent with token %r", delivery, token.name)
        return web.json_response({})

    async def _dismiss(self, request: web.Request) -> web.Response:
        if (token := request[TOKEN]).role != ADMIN:
            raise RefusalError("PERMISSION_DENIED", "only an admin may give up on a message")
        delivery = whole_number(request, "delivery")
        if not await asyncio.to_thread(self._store.outbox.dismiss, delivery):
            raise RefusalError("FAILED_PRECONDITION", "that message is not waiting to be sent")
        _log.info("delivery %d was dismissed with token %r", delivery, token.name)
        return web.json_response({})
