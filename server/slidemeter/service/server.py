"""Starting, running and draining a server."""

import asyncio
import fcntl
import logging
import math
import os
import signal
import time
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import (
    AsyncExitStack,
    closing,
    contextmanager,
    suppress,
)
from functools import partial
from pathlib import Path

from slidemeter.errors import RunnerError, UsageError
from slidemeter.jobs.database import Database
from slidemeter.jobs.dispatcher import Dispatcher
from slidemeter.jobs.intake import Intake
from slidemeter.jobs.limits import Limits
from slidemeter.jobs.metrics import Metrics
from slidemeter.jobs.refusal import RefusalError
from slidemeter.jobs.request import JobRequest, ScoringConfig
from slidemeter.jobs.revisions import Revisions
from slidemeter.jobs.store import DELETING, ENDED, Store
from slidemeter.jobs.tokens import FIRST_TOKEN_FILE, Tokens
from slidemeter.lis.sender import Sender
from slidemeter.pipeline.scorer import Scorer
from slidemeter.service.backend import Backend
from slidemeter.service.config import Config
from slidemeter.service.faults import log_fault
from slidemeter.service.grpc import grpc_listener
from slidemeter.service.orders.listener import OrderListener
from slidemeter.service.result_files import ResultFiles
from slidemeter.service.web import web_listener

TIDY_EVERY_S = 60.0
BLOCKING_THREADS = 32
_log = logging.getLogger("slidemeter")


async def serve(config: Config) -> None:
    """Run a server until SIGTERM or SIGINT. A second one cuts the draining short."""
    os.umask(0o077)
    _silence_dicom_libraries()
    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    loop.set_default_executor(ThreadPoolExecutor(BLOCKING_THREADS))
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stop.set)
    async with AsyncExitStack() as stack:
        stack.enter_context(_sole_use(config.data))
        backend = _backend(config, stack.enter_context(closing(Database(config.data))))
        await asyncio.to_thread(_check_runners, config.scoring)

        address, health = await stack.enter_async_context(grpc_listener(config, backend))
        listening = [f"grpc={address}"]
        if config.http:
            address = await stack.enter_async_context(web_listener(config, config.http, backend))
            listening.append(f"http={address}")
        # gRPC and HTTP still answer while the server drains, but DICOM does not.
        dicom = await stack.enter_async_context(AsyncExitStack())
        if config.dicom:
            from slidemeter.service.dicom.receiver import dicom_listener  # slow to import

            address = await dicom.enter_async_context(dicom_listener(config, config.dicom, backend))
            listening.append(f"dicom={address}")
        if config.orders:
            tls = config.tls.context() if config.tls and config.orders.tls else None
            orders = OrderListener(config.orders, backend.store, backend.intake).listening(tls)
            listening.append(f"orders={await stack.enter_async_context(orders)}")
        for destination in config.destinations:
            pdf_of = backend.result_files.issued_pdf
            sender = Sender(destination, backend.store, backend.metrics, config.review_url, pdf_of)
            sender.start()
            stack.push_async_callback(sender.stop)
        backend.dispatcher.start()
        tidying = _keep_tidy(backend, config.limits)
        stack.callback(asyncio.create_task(tidying).cancel)
        print(f"listening: {' '.join(listening)}", flush=True)
        _log.info("the first admin token is in %s", config.data / FIRST_TOKEN_FILE)

        await stop.wait()
        stop.clear()
        backend.intake.close()
        _log.info("draining")
        await health.enter_graceful_shutdown()
        await asyncio.gather(backend.dispatcher.drain(hurry=stop), dicom.aclose())


def _backend(config: Config, database: Database) -> Backend:
    tokens = Tokens(database)
    tokens.make_first(config.data)
    routes = [each.route for each in config.destinations]
    store = Store(database, config.data, routes, bool(config.orders and config.orders.only_ordered))
    store.recover()
    metrics = Metrics(store)
    dispatcher = Dispatcher(store, config.scoring, config.limits, metrics)
    loop = asyncio.get_running_loop()
    wake_workers = partial(loop.call_soon_threadsafe, dispatcher.announce, None)
    intake = Intake(store, config.scoring, config.limits, metrics, wake_workers)
    files = ResultFiles(store, Revisions(database, store.outbox))
    return Backend(database, tokens, store, intake, dispatcher, metrics, files)


def _silence_dicom_libraries() -> None:
    """Their warnings quote headers, which can name a patient."""
    warnings.filterwarnings("ignore", module="pydicom|pynetdicom")
    for library in ("pydicom", "pynetdicom"):
        logging.getLogger(library).propagate = False


@contextmanager
def _sole_use(folder: Path) -> Iterator[None]:
    """Keep any other server out of the data folder."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = (folder / "server.lock").open("a")
    except OSError as error:
        raise UsageError(f"--data {folder} cannot be used: {error.strerror}") from error
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise UsageError(f"another server is using {folder}") from error
        yield


def _check_runners(scoring: ScoringConfig) -> None:
    """Load each assay's models. A wrong one stops the start; an absent Triton does not."""
    for assay in scoring.assays:
        try:
            with Scorer(scoring.settings(JobRequest(assay, ()))):
                pass
        except RunnerError as error:
            _log.warning("%s; jobs will wait for it", error)


async def _keep_tidy(backend: Backend, limits: Limits) -> None:
    """Expire abandoned uploads and old jobs, and finish deletions that a crash cut short."""
    store, uploads = backend.store, backend.intake.uploads

    def tidy() -> None:
        backend.result_files.tidy()
        if expired := uploads.expire():
            _log.info("%d abandoned uploads expired", expired)
        if unrouted := store.outbox.fail_unrouted():
            _log.warning("%d deliveries are for a destination that is not configured", unrouted)
        due = store.unchanged_since(math.inf, DELETING) + store.removed()
        for state in ENDED if limits.retention_days else ():
            due += store.unchanged_since(time.time() - 86400 * (limits.retention_days or 0), state)
        if limits.retention_days:
            store.orders.forget(time.time() - 86400 * limits.retention_days)
        for job in due:
            with suppress(RefusalError):  # it was signed off just now
                store.delete(job)
                _log.info("job %s was deleted", job.id)

    while True:
        try:
            await asyncio.to_thread(tidy)
        except Exception as error:
            log_fault(error)
        await asyncio.sleep(min(TIDY_EVERY_S, 3600 * limits.upload_expiry_hours))
