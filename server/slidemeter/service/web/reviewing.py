"""One job under review: its scores, revisions, pixels and overlays."""

import asyncio
import json
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from aiohttp import web

from slidemeter.drawing.paths import areas_path
from slidemeter.drawing.views import Window
from slidemeter.exports.pictures import ARTEFACT_COLOURS
from slidemeter.inference.devices.cores import usable_cores
from slidemeter.jobs.refusal import RefusalError
from slidemeter.jobs.store import Job, Store
from slidemeter.results.folders import REPORT_FILE
from slidemeter.results.record import plain
from slidemeter.review.changes import undoable
from slidemeter.review.gallery import gallery_page
from slidemeter.review.overlay import overlay
from slidemeter.review.panel import declaration, heat_map, panel
from slidemeter.review.pictures import TILE_PX
from slidemeter.review.sessions import OpenJob, ReviewSessions
from slidemeter.service.web.requests import TOKEN, finite_number, json_body, reviewer, whole_number

MAX_HALVINGS = 22
_REPORT_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'; sandbox"
_log = logging.getLogger("slidemeter")


class Reviewing:
    def __init__(self, store: Store, reviews: ReviewSessions) -> None:
        self._store, self._reviews = store, reviews
        # Apart, so that a screen of tiles holds up neither an edit nor an upload.
        self._decoders = ThreadPoolExecutor(min(usable_cores(), 8), "tiles")

    def routes(self) -> list[web.RouteDef]:
        job = "/api/jobs/{job}"
        return [
            web.get(f"{job}/review", self._show),
            web.post(f"{job}/revisions", self._change),
            web.get(f"{job}/result", self._result),
            web.get(f"{job}/report", self._report),
            web.get(f"{job}/overlay", self._overlay),
            web.get(f"{job}/gallery/{{group}}", self._gallery),
            web.get(f"{job}/cells/{{cell}}.jpg", self._cell),
            web.get(f"{job}/tiles/{{crop}}/{{halvings}}/{{column}}/{{row}}.jpg", self._tile),
        ]

    def _job(self, request: web.Request) -> Job:
        return self._store.visible(request.match_info["job"], request[TOKEN])

    async def _show(self, request: web.Request) -> web.Response:
        job = self._job(request)
        return await self._json(job, lambda held: self._state(job, held))

    async def _change(self, request: web.Request) -> web.Response:
        token, job = reviewer(request), self._job(request)
        state = await asyncio.to_thread(self._changed, job, token.name, await json_body(request))
        _log.info("job %s has revision %d, with token %r", job.id, state["revision"], token.name)
        return web.json_response(state)

    async def _result(self, request: web.Request) -> web.Response:
        job = self._job(request)
        if job.superseded_by and "revision" not in request.query:
            raise RefusalError("FAILED_PRECONDITION", f"job {job.superseded_by} supersedes it")
        latest = self._reviews.revisions.latest(job)
        revision = whole_number(request, "revision", latest.number if latest else 0)
        return web.json_response(await asyncio.to_thread(self._reviews.as_written, job, revision))

    async def _report(self, request: web.Request) -> web.FileResponse:
        path = self._store.result_folder(self._job(request)) / REPORT_FILE
        return web.FileResponse(path, headers={"Content-Security-Policy": _REPORT_POLICY})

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
            if not 0 < (cell := whole_number(request, "cell")) <= held.stored.count:
                raise RefusalError("NOT_FOUND", "the result has no such object")
            return held.pictures.cell(cell - 1)

        return await self._jpeg(self._job(request), picture)

    async def _tile(self, request: web.Request) -> web.Response:
        def picture(held: OpenJob) -> bytes:
            crop = whole_number(request, "crop", below=len(held.stored.images))
            halvings = whole_number(request, "halvings", below=MAX_HALVINGS)
            return held.pictures.tile(
                crop, halvings, whole_number(request, "column"), whole_number(request, "row")
            )

        return await self._jpeg(self._job(request), picture)

    async def _json(self, job: Job, make: Callable[[OpenJob], dict[str, object]]) -> web.Response:
        text = await asyncio.to_thread(lambda: json.dumps(make(self._reviews.opened(job))))
        return web.json_response(text=text)

    async def _jpeg(self, job: Job, make: Callable[[OpenJob], bytes]) -> web.Response:
        loop = asyncio.get_running_loop()
        body = await loop.run_in_executor(self._decoders, lambda: make(self._reviews.opened(job)))
        return web.Response(body=body, content_type="image/jpeg")

    def _changed(self, job: Job, name: str, asked: object) -> dict[str, object]:
        return self._state(job, self._reviews.change(job, name, asked))

    def _state(self, job: Job, held: OpenJob) -> dict[str, object]:
        stored, revised, changes = held.stored, held.revised, held.changes
        record = self._reviews.record(job, len(changes))
        history = [r for r in self._reviews.revisions.listed(job) if r.number <= len(changes)]
        return {
            "revision": len(changes),
            "is_signed": bool(history and history[0].is_signed),
            "undoable": undoable(changes),
            "history": [each._asdict() for each in history],
            "panel": panel(record, stored.record),
            "heat": heat_map(record),
            "images": list(map(plain, revised.area.subject.images)),
            "tile_px": TILE_PX,
            "submitted_path": areas_path([region.area for region in stored.subject.regions], 1),
            "areas": [
                each._asdict()
                | {"area": areas_path([each.area], 0.5), "box": each.area.bounds}
                | {"label_at": each.area.point_on_surface().coords[0]}
                for each in revised.edits.areas.values()
            ],
            "assay": declaration(stored.assay),
            "class_colours": dict(classes.legend)
            if (classes := revised.area.class_overlay(0))
            else {},
            "artefact_colours": ARTEFACT_COLOURS,
        }
