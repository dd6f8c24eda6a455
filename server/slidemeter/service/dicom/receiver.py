"""The C-STORE listener. pynetdicom gives each association threads of its own."""

import asyncio
import logging
import shutil
import socket
import sqlite3
import ssl
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast

from pydicom import Dataset, uid
from pynetdicom import AE, _config, build_context, evt
from pynetdicom.association import Association

from slidemeter.errors import UsageError
from slidemeter.jobs.dicom_header import READABLE, read_instance, unwrap_lone_part
from slidemeter.jobs.limits import Limits
from slidemeter.jobs.metrics import Metrics
from slidemeter.jobs.refusal import RefusalError
from slidemeter.jobs.request import JobRequest
from slidemeter.jobs.series import SeriesAssembler
from slidemeter.service.backend import Backend
from slidemeter.service.config import Config
from slidemeter.service.dicom.settings import DicomSettings
from slidemeter_client.addresses import Address, address

SPOOL_FOLDER = "incoming"
SLIDE_IMAGE = uid.VLWholeSlideMicroscopyImageStorage
VERIFICATION = "1.2.840.10008.1.1"
SUCCESS = 0x0000
OUT_OF_RESOURCES = 0xA700
CANNOT_UNDERSTAND = 0xC000
MAX_ASSOCIATIONS = 32
MAX_PDU_BYTES = 2**20
MAX_COMMENT = 64
POLL_S = 0.2
SILENCE_S = 300.0
MAX_ECHO_BYTES = 512
_UNKNOWN_CALLER = 0x03
_UNKNOWN_CALLED = 0x07
_log = logging.getLogger("slidemeter")


def dicom_listener(
    config: Config, settings: DicomSettings, backend: Backend
) -> AbstractAsyncContextManager[Address]:
    """Serve C-STORE, and give the address."""
    loop = asyncio.get_running_loop()
    assembler = SeriesAssembler(
        backend.database,
        backend.store,
        backend.intake,
        config.limits,
        lambda job: asyncio.run_coroutine_threadsafe(backend.dispatcher.cancel(job), loop),
    )
    spool = config.data / SPOOL_FOLDER
    receiver = Receiver(settings, assembler, spool, config.limits, backend.metrics)
    return receiver.listening(config.tls.context() if config.tls and settings.tls else None)


@dataclass
class _Connection:
    """An open association. `series` is its last level's, and `pending_bytes` are its next one's.

    `busy` is when it last sent more than a C-ECHO, which can keep it open for ever.
    """

    caller: str
    request: JobRequest
    began: float = field(default_factory=time.time)
    busy: float = field(default_factory=time.time)
    series: str | None = None
    pending_bytes: int = 0


@dataclass(frozen=True)
class _LateHandshake:
    """A TLS context that shakes hands after accepting, so that a silent caller stops no other."""

    context: ssl.SSLContext

    def wrap_socket(self, plain: socket.socket, server_side: bool) -> ssl.SSLSocket:
        return self.context.wrap_socket(plain, server_side, do_handshake_on_connect=False)


class Receiver:
    """Takes instances by C-STORE. They stream into `spool`, on the job store's disk."""

    def __init__(
        self,
        settings: DicomSettings,
        assembler: SeriesAssembler,
        spool: Path,
        limits: Limits,
        metrics: Metrics,
    ) -> None:
        self._settings, self._assembler, self._spool = settings, assembler, spool
        self._limits, self._metrics = limits, metrics
        self._connections: dict[Association, _Connection] = {}
        self._started, self._last_seen = time.time(), dict[str, float]()

    @asynccontextmanager
    async def listening(self, tls: ssl.SSLContext | None) -> AsyncIterator[Address]:
        self._spool.mkdir(exist_ok=True)
        for cut_off in self._spool.glob("*.dcm"):
            self._abandon(cut_off)
        _stream_to(self._spool)
        entity, listen = AE(), address(self._settings.listen)
        entity.maximum_associations, entity.maximum_pdu_size = MAX_ASSOCIATIONS, MAX_PDU_BYTES
        entity.network_timeout = SILENCE_S
        # Also checked here, since pynetdicom carries on when a handler fails.
        entity.require_calling_aet = list(self._settings.callers)
        entity.add_supported_context(VERIFICATION)
        handlers: list[Any] = [
            (evt.EVT_CONN_OPEN, _limit_silence),
            (evt.EVT_REQUESTED, self._on_request),
            (evt.EVT_DATA_RECV, self._on_data),
            (evt.EVT_C_STORE, self._on_store),
        ]
        context = cast(ssl.SSLContext, _LateHandshake(tls)) if tls else None
        try:
            server = entity.start_server(tuple(listen), False, context, handlers)  # type: ignore[arg-type]
        except OSError as error:
            raise UsageError(f"cannot listen on {listen}: {error.strerror}") from error
        assert server is not None
        watch = asyncio.create_task(self._watch())
        try:
            yield listen._replace(port=server.server_address[1])
        finally:
            watch.cancel()
            await asyncio.to_thread(server.shutdown)
            await asyncio.to_thread(_hang_up, entity.active_associations)

    def _on_request(self, event: evt.Event) -> None:
        association, settings = event.assoc, self._settings
        request: Any = association.requestor.primitive
        caller, called = request.calling_ae_title, request.called_ae_title
        is_allowed = settings.allows(caller, association.requestor.address)
        if not (is_allowed and called in settings.assays):
            association.acse.send_reject(1, 1, _UNKNOWN_CALLED if is_allowed else _UNKNOWN_CALLER)
            self._metrics.dicom_rejections.inc()
            facts = caller, association.requestor.address, called
            _log.warning("DICOM: %r at %s may not call %r", *facts)
            association.kill()
            return
        association.acceptor.ae_title = called
        association.acceptor.supported_contexts = [
            build_context(VERIFICATION),
            build_context(SLIDE_IMAGE, _syntaxes(request)),
        ]
        self._connections[association] = _Connection(caller, settings.request(called))

    def _on_data(self, event: evt.Event) -> None:
        """Cut off an instance that will not fit, since C-STORE has no answer before its end."""
        if (connection := self._connections.get(event.assoc)) and not event.assoc.is_aborted:
            connection.pending_bytes += len(event.data)
            if len(event.data) > MAX_ECHO_BYTES:
                connection.busy = time.time()
            is_too_large = (
                connection.pending_bytes > self._limits.max_upload_gb * 1e9 + MAX_PDU_BYTES
            )
            if is_too_large or (connection.pending_bytes > MAX_PDU_BYTES and self._is_disk_full()):
                _log.warning("DICOM: an instance from %r is too large to keep", connection.caller)
                event.assoc.abort()

    def _on_store(self, event: evt.Event) -> Dataset:
        connection, file, answer = self._connections[event.assoc], event.dataset_path, Dataset()
        connection.pending_bytes, answer.Status = 0, SUCCESS
        try:
            outcome = self._take(file, connection)
        except (RefusalError, OSError, sqlite3.Error) as error:
            is_refusal = isinstance(error, RefusalError)
            cause = str(error) if is_refusal else f"it cannot be stored ({type(error).__name__})"
            is_its_own = isinstance(error, RefusalError) and error.code != "RESOURCE_EXHAUSTED"
            answer.Status = CANNOT_UNDERSTAND if is_its_own else OUT_OF_RESOURCES
            answer.ErrorComment, outcome = cause[:MAX_COMMENT], "refused"
            _log.warning("DICOM: an instance from %r was refused: %s", connection.caller, cause)
            self._abandon(file)
        self._metrics.dicom_instances.labels(outcome).inc()
        return answer

    def _take(self, file: Path, connection: _Connection) -> str:
        if (level := read_instance(file)) is None:
            return "discarded"
        connection.series = level.series
        if self._is_disk_full():
            raise RefusalError("RESOURCE_EXHAUSTED", "the server's disk is too full")
        if level.fault:
            raise RefusalError("INVALID_ARGUMENT", level.fault)
        if level.is_lone_part:
            unwrap_lone_part(file, level)
            return self._take(file, connection)
        size_bytes = file.stat().st_size
        is_new = self._assembler.add(file, level, connection.caller, connection.request)
        self._metrics.uploaded.inc(size_bytes)
        return "stored" if is_new else "repeated"

    def _is_disk_full(self) -> bool:
        return shutil.disk_usage(self._spool).free < self._limits.min_free_disk_gb * 1e9

    def _abandon(self, file: Path) -> None:
        """Drop a spooled file, and record the level that its slide now lacks."""
        level = None
        with suppress(RefusalError, FileNotFoundError):
            level = read_instance(file)
        if level:
            with suppress(FileNotFoundError), file.open("r+b") as spooled:
                spooled.truncate(level.pixels_offset + 4)  # makes room for the record
            self._assembler.note_gap(level)
            self._last_seen[level.series] = time.time()
        file.unlink(missing_ok=True)

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(POLL_S)
            try:
                await asyncio.to_thread(self._queue_settled)
            except Exception as error:
                _log.error("DICOM: slides cannot be queued now (%s)", type(error).__name__)
                await asyncio.sleep(5)

    def _queue_settled(self) -> None:
        for association, connection in list(self._connections.items()):
            if not association.is_alive():
                # pynetdicom leaves the file of an instance that was cut off.
                if file := getattr(association.dimse.message, "_data_set_path", None):
                    self._abandon(file)
                if connection.series:
                    self._last_seen[connection.series] = time.time()
                del self._connections[association]
        for series, moment in list(self._last_seen.items()):
            if time.time() > moment + self._settings.quiet_s:
                del self._last_seen[series]
        self._assembler.queue(self._is_settled)

    def _is_settled(self, series: str, last_instance: float) -> bool:
        """Whether a series has fallen quiet. DICOM does not say when a slide is whole."""
        quiet_from = max(last_instance, self._started) + self._settings.quiet_s
        may_bring_more = any(
            connection.series == series
            or (connection.series is None and connection.began < quiet_from)
            for connection in list(self._connections.values())
            if time.time() < connection.busy + SILENCE_S
        )
        return not may_bring_more and series not in self._last_seen and time.time() > quiet_from


def _limit_silence(event: evt.Event) -> None:
    """Give the socket a time limit, or pynetdicom waits for ever for the rest of a PDU."""
    if link := _socket_of(event.assoc):
        link.settimeout(SILENCE_S)


def _hang_up(associations: list[Association]) -> None:
    """Close the associations' sockets, which unlike an A-ABORT works in any state."""
    for association in associations:
        if link := _socket_of(association):
            with suppress(OSError):
                link.shutdown(socket.SHUT_RDWR)
    for association in associations:
        if association.is_established:
            association.join()


def _socket_of(association: Association) -> socket.socket | None:
    return association.dul.socket.socket if association.dul.socket else None


def _syntaxes(request: Any) -> list[str]:
    """The transfer syntaxes that can be read, in the caller's order so that it need not convert."""
    offered = dict.fromkeys(
        syntax
        for context in request.presentation_context_definition_list
        if context.abstract_syntax == SLIDE_IMAGE
        for syntax in context.transfer_syntax
    )
    if offered and offered.keys().isdisjoint(READABLE):
        names = ", ".join(uid.UID(each).name for each in offered)
        _log.warning("DICOM: %r offers nothing readable: %r", request.calling_ae_title, names)
    return [each for each in offered if each in READABLE] or [uid.ExplicitVRLittleEndian]


def _stream_to(spool: Path) -> None:
    """Have pynetdicom write instances to the spool as they come. This is for the whole process."""
    _config.STORE_RECV_CHUNKED_DATASET = True
    _config.LOG_HANDLER_LEVEL = "none"
    tempfile.tempdir = str(spool)
