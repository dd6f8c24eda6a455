"""Hands queued jobs to workers, and records how each try ends."""

import asyncio
import logging
import shutil
import sqlite3
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import cycle
from typing import TypeVar

from slidemeter.errors import InputError
from slidemeter.files import sync
from slidemeter.inference.devices.cores import usable_cores
from slidemeter.inference.gpus import visible_gpus
from slidemeter.jobs.limits import Limits
from slidemeter.jobs.messages import RESULT_NAME, Assignment, TileProgress, TryOutcome
from slidemeter.jobs.metrics import Metrics
from slidemeter.jobs.request import ScoringConfig
from slidemeter.jobs.settling import settled
from slidemeter.jobs.store import CANCELLED, DONE, FAILED, QUEUED, Job, Store
from slidemeter.jobs.worker_process import WorkerProcess
from slidemeter.results.folders import read_record

Answer = TypeVar("Answer")
HOLD_S = 5.0
POLL_S = 1.0
_log = logging.getLogger("slidemeter")


class Dispatcher:
    """Runs the workers, from the event loop. An extra one takes only small urgent jobs."""

    def __init__(
        self, store: Store, scoring: ScoringConfig, limits: Limits, metrics: Metrics
    ) -> None:
        self._store, self._scoring, self._limits, self._metrics = store, scoring, limits, metrics
        self.progress: dict[str, TileProgress] = {}
        self._is_draining = False
        self._busy: dict[str, WorkerProcess] = {}
        self._listeners: dict[str | None, set[asyncio.Event]] = {}
        self._worker_loops: list[asyncio.Task[None]] = []

    def start(self) -> None:
        # Each worker can use every core. Several keep the cores busy on small images too.
        gpus = visible_gpus() if self._scoring.device != "cpu" else ()
        workers = self._limits.workers or max(min(max(usable_cores() // 4, 2), 8), len(gpus))
        sizes = [*[None] * workers, self._limits.express_mb * 1e6]
        scoring = asyncio.create_task(settled(self._scoring, gpus))
        self._worker_loops = [
            asyncio.create_task(self._keep_worker(scoring, size, gpu))
            for size, gpu in zip(sizes, cycle(gpus or [None]))
        ]
        self._worker_loops.append(asyncio.create_task(self._stop_cancelled()))

    async def drain(self, hurry: asyncio.Event) -> None:
        """Let running jobs end, for a while. The rest stay for the next start."""
        self._is_draining = True
        with suppress(TimeoutError):
            async with asyncio.timeout(self._limits.drain_s):
                while self._busy and not hurry.is_set():
                    await asyncio.sleep(0.05)
        for worker_loop in self._worker_loops:
            worker_loop.cancel()
        await asyncio.gather(*self._worker_loops, return_exceptions=True)

    async def cancel(self, job: Job) -> None:
        """Stop a job. When this returns, nothing writes to its folder."""
        await asyncio.to_thread(self._store.cancel, job)
        now = self._store.get(job.id)
        if now and now.state == CANCELLED and (worker := self._busy.get(job.id)):
            await worker.kill()
        self.announce(job.id)

    def announce(self, job_id: str | None) -> None:
        """Wake those who listen for a job, or with None the idle workers."""
        for event in self._listeners.get(job_id, ()):
            event.set()

    @contextmanager
    def listening(self, job_id: str | None) -> Iterator[asyncio.Event]:
        event, listeners = asyncio.Event(), self._listeners.setdefault(job_id, set())
        listeners.add(event)
        try:
            yield event
        finally:
            listeners.remove(event)
            if not listeners:
                del self._listeners[job_id]

    async def _stop_cancelled(self) -> None:
        """Kill the workers of jobs that were cancelled in the store, as by an order or a rescan."""
        while True:
            await asyncio.sleep(POLL_S)
            with suppress(sqlite3.Error):
                for job in self._store.among(self._busy) if self._busy else ():
                    if job.state == CANCELLED:
                        await self.cancel(job)

    async def _keep_worker(
        self, scoring: Awaitable[ScoringConfig], express_bytes: float | None, gpu: str | None
    ) -> None:
        """Feed one worker process with jobs, and replace it whenever it dies."""
        self._scoring = await scoring
        while not self._is_draining:
            try:
                worker = await WorkerProcess.started(self._scoring, gpu)
            except (OSError, EOFError):
                _log.error("a worker did not start; trying again")
                await asyncio.sleep(HOLD_S)
                continue
            self._metrics.worker_starts.inc()
            try:
                with self._metrics.workers.track_inprogress(), self.listening(None) as news:
                    while worker.is_alive and not self._is_draining:
                        if job := await _retry_write(partial(self._store.claim, express_bytes)):
                            await self._try(job, worker)
                        else:
                            await wait_for_event(news, POLL_S)
            finally:
                await worker.kill()

    async def _try(self, job: Job, worker: WorkerProcess) -> None:
        def on_progress(progress: TileProgress) -> None:
            self.progress[job.id] = progress
            self.announce(job.id)

        self._busy[job.id], began = worker, time.time()
        try:
            # It may have been cancelled as it was claimed.
            if (now := self._store.get(job.id)) is None or now.state == CANCELLED:
                return
            self.announce(job.id)
            assignment = Assignment(
                job.request, self._scoring, self._store.folder(job), self._store.try_folder(job)
            )
            outcome = await worker.run(
                assignment, self._limits.stall_s, job.size_bytes / 1e9, on_progress
            )
            if state := await _retry_write(partial(self._record, job, outcome)):
                self._metrics.note_try(outcome, waited_s=began - job.submitted)
                cause = outcome.for_log or (outcome.reason if outcome.kind == "crashed" else "")
                _log.info(
                    "job %s is %s after %.2f s. %s", job.id, state, time.time() - began, cause
                )
        finally:
            del self._busy[job.id]
            self.progress.pop(job.id, None)
            self.announce(job.id)

    def _record(self, job: Job, outcome: TryOutcome) -> str | None:
        """Store a try's outcome. Returns the job's new state, or None if the try is outdated."""
        folder, state = self._store.try_folder(job), FAILED
        changes: dict[str, object] = {"reason": outcome.reason}
        record = None
        if outcome.kind == "done":
            with suppress(FileNotFoundError, InputError):  # cancelled and deleted meanwhile
                sync(folder.parent)
                record = read_record(folder / RESULT_NAME)
            state = DONE
            changes |= {"scored": not outcome.reason, "result": f"{folder.name}/{RESULT_NAME}"}
        elif outcome.kind == "held":
            state, changes["held_until"] = QUEUED, time.time() + HOLD_S
        elif outcome.kind == "crashed":
            crashes = changes["crashes"] = job.crashes + 1
            state = FAILED if crashes >= self._limits.tries else QUEUED
            changes["reason"] = (
                f"the worker {outcome.reason} on try {crashes} of {self._limits.tries}"
            )
        if state != DONE:
            shutil.rmtree(folder, ignore_errors=True)
        if self._store.settle(job, state, record, **changes):
            return state
        shutil.rmtree(folder, ignore_errors=True)
        return None


async def wait_for_event(event: asyncio.Event, longest_s: float) -> None:
    """Wait until the event is set or the time is up, and clear it."""
    with suppress(TimeoutError):
        async with asyncio.timeout(longest_s):
            await event.wait()
    event.clear()


async def _retry_write(write: Callable[[], Answer]) -> Answer:
    """Repeat a write until it succeeds, so that a full disk delays it and loses nothing."""
    while True:
        try:
            return await asyncio.to_thread(write)
        except (sqlite3.Error, OSError) as error:
            _log.error("the job store cannot be written (%s); trying again", type(error).__name__)
            await asyncio.sleep(POLL_S)
