"""Results on their way to the LIS."""

import asyncio
import logging
from collections.abc import Iterable
from dataclasses import asdict

from aiohttp import web

from slidemeter.jobs.outbox import Delivery
from slidemeter.jobs.refusal import RefusalError
from slidemeter.jobs.store import Store
from slidemeter.jobs.tokens import ADMIN
from slidemeter.service.web.requests import TOKEN, reviewer, whole_number

_log = logging.getLogger("slidemeter")


class Deliveries:
    def __init__(self, store: Store) -> None:
        self._store, self._outbox = store, store.outbox

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/api/deliveries", self._list),
            web.post("/api/deliveries/{delivery}/resend", self._resend),
            web.post("/api/deliveries/{delivery}/dismiss", self._dismiss),
        ]

    def _named(self, deliveries: Iterable[Delivery]) -> list[dict[str, object]]:
        jobs = ((each, self._store.get(each.job)) for each in deliveries)
        return [asdict(each) | {"name": job.name} for each, job in jobs if job]

    async def _list(self, request: web.Request) -> web.Response:
        def listed() -> dict[str, object]:
            return {
                "deliveries": self._named(self._outbox.deliveries(troubled_only=True)),
                "owed": self._named(self._outbox.owed()),
                "given_up": self._named(self._outbox.given_up()),
                "counts": self._outbox.counts()._asdict(),
            }

        reviewer(request)
        return web.json_response(await asyncio.to_thread(listed))

    async def _resend(self, request: web.Request) -> web.Response:
        token, delivery = reviewer(request), whole_number(request, "delivery")
        if not await asyncio.to_thread(self._outbox.resend, delivery):
            message = "that message is held, withdrawn or replaced by a later one"
            raise RefusalError("FAILED_PRECONDITION", message)
        _log.info("delivery %d is resent with token %r", delivery, token.name)
        return web.json_response({})

    async def _dismiss(self, request: web.Request) -> web.Response:
        if (token := request[TOKEN]).role != ADMIN:
            raise RefusalError("PERMISSION_DENIED", "only an admin may give up on a message")
        delivery = whole_number(request, "delivery")
        if not await asyncio.to_thread(self._outbox.dismiss, delivery, token.name):
            raise RefusalError("FAILED_PRECONDITION", "that message is not waiting to be sent")
        _log.info("delivery %d was dismissed with token %r", delivery, token.name)
        return web.json_response({})
