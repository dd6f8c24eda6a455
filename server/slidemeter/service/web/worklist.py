"""Jobs as the page lists them, and as a table."""

import asyncio
from collections.abc import Iterator
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from aiohttp import web

from slidemeter.assays.registry import ASSAYS
from slidemeter.errors import InputError, UsageError
from slidemeter.jobs.store import DONE, Job
from slidemeter.jobs.tokens import SCANNER
from slidemeter.review.sessions import ReviewSessions
from slidemeter.service.backend import Backend
from slidemeter.service.web.listing import NO_LIMIT, Listing
from slidemeter.service.web.requests import TOKEN, whole_number
from slidemeter.tables import csv_text

_OF_JOB = (
    *("id", "serial", "name", "state", "submitted", "reason", "note"),
    *("withdrawn", "superseded_by", "rescan_of"),
)
_OF_REQUEST = "accession", "slide_id", "assay", "priority", "mpp", "cutoffs"
_COLUMNS = (
    *("job", "accession", "slide", "assay", "submitted", "state", "stage", "stands", "revision"),
    *("signed_by", "signed", "score", "value", "label", "scope", "reason", "messages_owed"),
)


class Worklist:
    def __init__(self, backend: Backend, reviews: ReviewSessions) -> None:
        self._backend, self._store, self._reviews = backend, backend.store, reviews

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/api/jobs", self._list),
            web.get("/api/jobs.csv", self._table),
            web.get("/api/jobs/{job}", self._show),
        ]

    def row(self, job: Job) -> dict[str, object]:
        """A job as the page shows it. `score` is its latest; a withdrawn job has none."""
        store, request, latest = self._store, job.request, self._reviews.revisions.latest(job)
        done, total = self._backend.dispatcher.progress.get(job.id) or (0, 0)
        rescan, answer = store.rescan(job), store.orders.of(job.id)
        return {
            **{key: getattr(job, key) for key in _OF_JOB},
            **{key: getattr(request, key) for key in _OF_REQUEST},
            **(answer.as_json() if answer else {"order": None, "obstacle": ""}),
            "title": ASSAYS[request.assay].title if request.assay in ASSAYS else request.assay,
            "tiles_done": done,
            "tiles_total": total,
            "is_removed": bool(job.is_removed),
            "rescan": rescan.id if rescan else None,
            "conflicts": [each._asdict() for each in store.conflicts(job)],
            "revision": latest.number if latest else 0,
            "signed_by": latest.reviewer if latest and latest.is_signed else None,
            "was_signed": store.is_signed(job),
            "score": self._score(job, latest.number if latest else 0),
            "deliveries": list(map(asdict, store.outbox.deliveries(job.id))),
        }

    def _score(self, job: Job, revision: int) -> dict[str, object] | None:
        if job.withdrawn or not job.result:
            return None
        try:
            return self._reviews.main_score(job, revision)
        except (InputError, UsageError):
            return {"value": None, "reason": "its result cannot be read"}

    def _listing(self, request: web.Request) -> Listing:
        token, search = request[TOKEN], request.query.get("search", "").strip()
        own = token.id if token.role == SCANNER else None
        return Listing(self._backend.database, own, search, "unsigned" in request.query)

    async def _list(self, request: web.Request) -> web.Response:
        before = whole_number(request, "before", NO_LIMIT)

        def page() -> dict[str, object]:
            ids, following = self._listing(request).page(before, "grouped" in request.query)
            rows = [self.row(job) for job in map(self._store.get, ids) if job]
            return {"jobs": rows, "next": following}

        return web.json_response(await asyncio.to_thread(page))

    async def _show(self, request: web.Request) -> web.Response:
        job = self._store.visible(request.match_info["job"], request[TOKEN])
        return web.json_response(await asyncio.to_thread(self.row, job))

    async def _table(self, request: web.Request) -> web.Response:
        text = await asyncio.to_thread(csv_text, _COLUMNS, self._lines(self._listing(request)))
        headers = {"Content-Disposition": 'attachment; filename="worklist.csv"'}
        # Excel takes a file for UTF-8 only by its byte-order mark.
        return web.Response(text=f"\ufeff{text}", content_type="text/csv", headers=headers)

    def _lines(self, listing: Listing) -> Iterator[dict[str, Any]]:
        before: int | None = NO_LIMIT
        while before:
            ids, before = listing.page(before, is_grouped=True)
            yield from (self._line(job) for job in map(self._store.get, ids) if job)

    def _line(self, job: Job) -> dict[str, Any]:
        standing = self._reviews.revisions.standing(job)
        score, signature = self._score(job, standing.revision) or {}, standing.signature
        return {
            "job": job.id,
            "accession": job.request.accession,
            "slide": job.slide,
            "assay": job.request.assay,
            "submitted": _moment(job.submitted),
            "state": job.state,
            "stage": standing.stage if job.state == DONE else None,
            "stands": "yes" if job.state == DONE and not standing.why_not else "no",
            "revision": standing.revision,
            "signed_by": signature and signature.reviewer,
            "signed": signature and _moment(signature.created),
            "score": score.get("code"),
            "value": score.get("number"),
            "label": score.get("label"),
            "scope": score.get("scope"),
            "reason": standing.why_not or (score.get("reason") if score else job.reason),
            "messages_owed": sum(each.is_owed for each in self._store.outbox.deliveries(job.id)),
        }


def _moment(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")
