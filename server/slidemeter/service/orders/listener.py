"""The MLLP listener for orders, and the loop that makes the jobs which they lack."""

import asyncio
import logging
import socket
import time
from codecs import BOM_UTF8
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from ssl import SSLContext

from slidemeter.errors import UsageError
from slidemeter.jobs.intake import Intake
from slidemeter.jobs.refusal import RefusalError
from slidemeter.jobs.store import Store
from slidemeter.lis import er7
from slidemeter.service.callers import is_listed
from slidemeter.service.faults import log_fault
from slidemeter.service.orders.answering import answer_to
from slidemeter.service.orders.settings import OrderSettings
from slidemeter_client.addresses import Address, address

MAX_MESSAGE_BYTES = 4 * 2**20
MAX_CONNECTIONS = 32
# A connection may idle for ever between messages, but not within one.
MESSAGE_S = 60.0
POLL_S = 0.2
RETRY_S = 5.0
EXPIRE_EVERY_S = 60.0
_BETWEEN_FRAMES = b"\r\n\0 " + BOM_UTF8
# A full queue, or a server that is stopping.
_PASSING = ("RESOURCE_EXHAUSTED", "UNAVAILABLE")
_log = logging.getLogger("slidemeter")


class OrderListener:
    def __init__(self, settings: OrderSettings, store: Store, intake: Intake) -> None:
        self._settings, self._store, self._intake = settings, store, intake
        self._connections: set[asyncio.StreamWriter] = set()

    @asynccontextmanager
    async def listening(self, tls: SSLContext | None) -> AsyncIterator[Address]:
        listen = address(self._settings.listen)
        try:
            server = await asyncio.start_server(
                self._serve, *listen, ssl=tls, limit=MAX_MESSAGE_BYTES
            )
        except OSError as error:
            raise UsageError(f"cannot listen on {listen}: {error.strerror}") from error
        watch = asyncio.create_task(self._watch())
        try:
            yield listen._replace(port=server.sockets[0].getsockname()[1])
        finally:
            watch.cancel()
            server.close()
            for writer in self._connections:
                writer.transport.abort()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        host = writer.get_extra_info("peername")[0]
        try:
            if not is_listed(host, self._settings.caller_addresses):
                raise ConnectionRefusedError("it is not among the `caller_addresses`")
            if len(self._connections) >= MAX_CONNECTIONS:
                raise ConnectionRefusedError(f"{MAX_CONNECTIONS} connections are open already")
            self._connections.add(writer)
            writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            while (message := await _next_message(reader)) is not None:
                orders = self._store.orders
                answer = await asyncio.to_thread(answer_to, message, self._settings, orders)
                writer.write(er7.framed(answer))
                await writer.drain()
        except OSError as error:
            _log.warning("orders: the connection from %s was closed: %s", host, error)
        finally:
            self._connections.discard(writer)
            writer.close()

    async def _watch(self) -> None:
        wait_s, next_expiry = 86400 * self._settings.wait_days, 0.0
        while True:
            try:
                await asyncio.to_thread(self._score_ordered)
                if (now := time.time()) > next_expiry:
                    next_expiry = now + min(EXPIRE_EVERY_S, wait_s)
                    if count := await asyncio.to_thread(
                        self._store.orders.expire_jobs, now - wait_s
                    ):
                        _log.info("orders: %d jobs that no order came for were cancelled", count)
            except Exception as error:
                if not isinstance(error, RefusalError):
                    log_fault(error)
                await asyncio.sleep(RETRY_S)
            await asyncio.sleep(POLL_S)

    def _score_ordered(self) -> None:
        while due := self._store.orders.next_to_score():
            order, source = due
            try:
                self._intake.score_as_ordered(source, order)
            except (UsageError, RefusalError, FileNotFoundError) as error:
                if isinstance(error, RefusalError) and error.code in _PASSING:
                    raise
                _log.warning("orders: job %s cannot be scored for %s", source, order.assay)
                self._store.orders.pass_over(order, source)


async def _next_message(reader: asyncio.StreamReader) -> bytes | None:
    """None once the caller has hung up. Raises `OSError` at whatever is not a whole frame."""
    while (first := await reader.read(1)) != er7.START:
        if not first:
            return None
        if first not in _BETWEEN_FRAMES:
            raise ConnectionError("it sent bytes outside an MLLP frame")
    with suppress(TimeoutError, EOFError, asyncio.LimitOverrunError):
        async with asyncio.timeout(MESSAGE_S):
            return (await reader.readuntil(er7.END)).removesuffix(er7.END)
    raise ConnectionError(f"a frame did not end within {MESSAGE_S:g} s and 4 MiB")
