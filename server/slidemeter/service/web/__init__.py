"""The HTTP listener: the review page, its data and the metrics, under gRPC's tokens and TLS."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from slidemeter import readings, review
from slidemeter.errors import UsageError
from slidemeter.inference.devices.cores import usable_cores
from slidemeter.jobs.revisions import Revisions
from slidemeter.readings.frames import Frames
from slidemeter.readings.store import Studies
from slidemeter.review.decoders import Decoders
from slidemeter.review.sessions import ReviewSessions
from slidemeter.service.backend import Backend
from slidemeter.service.config import Config
from slidemeter.service.web.access import METRICS_PATH, Access, add_headers
from slidemeter.service.web.deliveries import Deliveries
from slidemeter.service.web.files import Files
from slidemeter.service.web.handling import Handling
from slidemeter.service.web.reading import Reading
from slidemeter.service.web.reviewing import Reviewing
from slidemeter.service.web.studies import StudyAdmin
from slidemeter.service.web.uploading import Uploading
from slidemeter.service.web.worklist import Worklist
from slidemeter_client.addresses import Address

STATIC = Path(review.__file__).with_name("static")
READINGS_STATIC = Path(readings.__file__).with_name("static")
MAX_BODY_BYTES = 16 * 2**20
TIDY_EVERY_S = 10
MOST_DECODERS = 4


@asynccontextmanager
async def web_listener(config: Config, listen: Address, backend: Backend) -> AsyncIterator[Address]:
    """Serve HTTP, and give the address."""
    runner = web.AppRunner(_application(config, backend), access_log=None)
    await runner.setup()
    try:
        context = config.tls.context() if config.tls else None
        try:
            await web.TCPSite(runner, listen.host, listen.port, ssl_context=context).start()
        except OSError as error:
            raise UsageError(f"cannot listen on {listen}: {error.strerror}") from error
        yield listen._replace(port=runner.addresses[0][1])
    finally:
        await runner.cleanup()


def _application(config: Config, backend: Backend) -> web.Application:
    async def show_page(request: web.Request) -> web.FileResponse:
        return web.FileResponse(STATIC / "index.html")

    async def show_metrics(request: web.Request) -> web.Response:
        body = generate_latest(backend.metrics.registry)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})

    async def keep_tidy() -> None:
        while True:
            await asyncio.sleep(TIDY_EVERY_S)
            await asyncio.to_thread(reviews.close_idle)
            await asyncio.to_thread(frames.close_idle)

    async def tidying(application: web.Application) -> AsyncIterator[None]:
        task = asyncio.create_task(keep_tidy())
        yield
        task.cancel()
        decoders.end_idle()
        studies.close()

    decoders = Decoders(min(usable_cores(), MOST_DECODERS))
    store, access = backend.store, Access(config, backend.tokens)
    reviews = ReviewSessions(store, Revisions(backend.database, store.outbox), decoders)
    worklist = Worklist(backend, reviews)
    studies, frames = Studies(config.data), Frames(decoders)
    application = web.Application(middlewares=[access.guard], client_max_size=MAX_BODY_BYTES)
    application.on_response_prepare.append(add_headers)
    application.cleanup_ctx.append(tidying)
    application.add_routes(
        [
            web.get("/", show_page),
            web.static("/static/readings", READINGS_STATIC),
            web.static("/static", STATIC),
            web.get(METRICS_PATH, show_metrics),
            *access.routes(),
            *worklist.routes(),
            *Handling(backend, worklist.row).routes(),
            *Deliveries(store).routes(),
            *Files(backend, reviews).routes(),
            *Uploading(backend.intake).routes(),
            *Reviewing(store, reviews).routes(),
            *Reading(studies, frames, decoders.count).routes(),
            *StudyAdmin(backend, studies, frames).routes(),
        ]
    )
    return application
