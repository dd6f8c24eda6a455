"""One job under review: its scores, revisions, pixels and overlays."""

import asyncio
import json
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from aiohttp import web

from slidemeter.drawing.paths import areas_path
from slidemeter.drawing.views import Window
from slidemeter.exports.pictures import ARTEFACT_COLOURS
from slidemeter.jobs.refusal import RefusalError
from slidemeter.jobs.store import Job, Store
from slidemeter.results.record import plain
from slidemeter.review.gallery import gallery_page
from slidemeter.review.labels import labelled_kinds
from slidemeter.review.objects import NO_ROW
from slidemeter.review.overlay import overlay
from slidemeter.review.panel import declaration, heat_map, panel
from slidemeter.review.pictures import TILE_PX
from slidemeter.review.sessions import OpenJob, ReviewSessions
from slidemeter.service.web.requests import TOKEN, finite_number, json_body, reviewer, whole_number

HISTORY_PAGE = 20
_log = logging.getLogger("slidemeter")


class Reviewing:
    def __init__(self, store: Store, reviews: ReviewSessions) -> None:
        self._store, self._reviews = store, reviews
        # Apart, so that a screen of tiles holds up neither an edit nor an upload.
        self._decoders = ThreadPoolExecutor(reviews.decoders.count, "tiles")

    def routes(self) -> list[web.RouteDef]:
        job = "/api/jobs/{job}"
        return [
            web.get(f"{job}/review", self._show),
            web.post(f"{job}/revisions", self._change),
            web.get(f"{job}/history", self._history),
            web.get(f"{job}/signing", self._signing),
            web.get(f"{job}/overlay", self._overlay),
            web.get(f"{job}/gallery/{{group}}", self._gallery),
            web.get(f"{job}/cells/{{cell}}.jpg", self._cell),
            web.get(f"{job}/tiles/{{crop}}/{{halvings}}/{{column}}/{{row}}.jpg", self._tile),
        ]

    def _job(self, request: web.Request) -> Job:
        return self._store.visible(request.match_info["job"], request[TOKEN])

    async def _show(self, request: web.Request) -> web.Response:
        job = self._job(request)
        return await self._json(job, lambda held: self._state(job, held, request[TOKEN].name))

    async def _change(self, request: web.Request) -> web.Response:
        token, job = reviewer(request), self._job(request)
        state = await asyncio.to_thread(self._changed, job, token.name, await json_body(request))
        return web.json_response(state)

    async def _history(self, request: web.Request) -> web.Response:
        job, before = self._job(request), whole_number(request, "before")
        return await self._json(job, lambda held: {"history": self._past(job, held, before)})

    async def _signing(self, request: web.Request) -> web.Response:
        held, record = await asyncio.to_thread(self._reviews.if_signed, self._job(request))
        signed = panel(record, held.stored.record)
        return web.json_response({"revision": held.revision, "panel": signed})

    async def _overlay(self, request: web.Request) -> web.Response:
        def drawn(held: OpenJob) -> dict[str, object]:
            crop = whole_number(request, "crop", 0, len(held.stored.images))
            image = held.stored.images[crop]
            left, top, right, bottom = (finite_number(request, side) for side in Window._fields)
            left, top = min(max(left, 0), image.width_px - 1), min(max(top, 0), image.height_px - 1)
            right, bottom = min(right, image.width_px), min(bottom, image.height_px)
            window = Window(left, top, max(right, left + 1), max(bottom, top + 1))
            return overlay(held.revised, crop, window, bool(whole_number(request, "objects", 1, 2)))

        return await self._json(self._job(request), drawn)

    async def _gallery(self, request: web.Request) -> web.Response:
        group, offset = request.match_info["group"], whole_number(request, "offset", 0)
        return await self._json(
            self._job(request), lambda held: gallery_page(held.revised, group, offset)
        )

    async def _cell(self, request: web.Request) -> web.Response:
        def picture(held: OpenJob) -> bytes:
            objects = held.revised.table
            if (row := objects.rows_of([whole_number(request, "cell")]).item()) == NO_ROW:
                raise RefusalError("NOT_FOUND", "the result has no such object")
            return held.pictures.cell(objects, row)

        return await self._jpeg(self._job(request), picture)

    async def _tile(self, request: web.Request) -> web.Response:
        def picture(held: OpenJob) -> bytes:
            crop = whole_number(request, "crop", below=len(held.stored.images))
            place = (whole_number(request, name) for name in ("halvings", "column", "row"))
            return held.pictures.tile(crop, *place)

        return await self._jpeg(self._job(request), picture)

    async def _json(self, job: Job, make: Callable[[OpenJob], dict[str, object]]) -> web.Response:
        text = await asyncio.to_thread(lambda: json.dumps(make(self._reviews.opened(job))))
        return web.json_response(text=text)

    async def _jpeg(self, job: Job, make: Callable[[OpenJob], bytes]) -> web.Response:
        loop = asyncio.get_running_loop()
        body = await loop.run_in_executor(self._decoders, lambda: make(self._reviews.opened(job)))
        return web.Response(body=body, content_type="image/jpeg")

    def _changed(self, job: Job, name: str, asked: object) -> dict[str, object]:
        held, is_changed = self._reviews.change(job, name, asked)
        if is_changed:
            _log.info("job %s has revision %d, with token %r", job.id, held.revision, name)
        return self._state(job, held, name) | {"is_changed": is_changed}

    def _past(self, job: Job, held: OpenJob, before: int) -> list[dict[str, object]]:
        """A page of the revisions below `before`, newest first, with the scores around each."""
        last = min(held.revision, max(before - 1, 0))
        score = partial(self._reviews.main_score, job)
        return [
            each._asdict() | {"score": score(each.number), "was": score(each.number - 1)}
            for each in reversed(held.history[max(last - HISTORY_PAGE, 0) : last])
        ]

    def _state(self, job: Job, held: OpenJob, name: str) -> dict[str, object]:
        stored, revised, signed = held.stored, held.revised, held.signature
        undoable, classes = self._reviews.undoable(job, name), revised.area.class_overlay(0)
        return {
            "revision": held.revision,
            "is_signed": held.is_signed,
            "signature": signed
            and signed._asdict() | {"score": self._reviews.main_score(job, signed.number)},
            "undoable": held.history[undoable - 1].summary if undoable else None,
            "history": self._past(job, held, held.revision + 1),
            "panel": panel(held.record, stored.record),
            "heat": heat_map(held.record),
            "images": list(map(plain, revised.subject.images)),
            "tile_px": TILE_PX,
            "submitted_path": areas_path([region.area for region in stored.subject.regions], 1),
            "areas": [each.shown for _, each in sorted(revised.edits.areas.items())],
            "classed_count": len(revised.edits.classes),
            "labelled": labelled_kinds(revised),
            "assay": declaration(stored),
            "class_colours": dict(classes.legend) if classes else {},
            "artefact_colours": ARTEFACT_COLOURS,
        }
