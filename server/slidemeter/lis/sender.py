"""Takes one destination's deliveries out of the outbox, so that none waits for another's."""

import asyncio
import logging
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from slidemeter.errors import SlidemeterError
from slidemeter.jobs.issuing import is_premature
from slidemeter.jobs.metrics import Metrics
from slidemeter.jobs.outbox import DISMISSED, FAILED, SENT, WAITING, Delivery
from slidemeter.jobs.store import Job, Store
from slidemeter.lis.destinations import Destination
from slidemeter.lis.report import Report, report_of
from slidemeter.lis.transport import DeferredError, RejectedError, UndeliveredError
from slidemeter.tables import printable

# The outbox is polled, since other processes write to it too.
POLL_S = 0.2
FIRST_RETRY_S = 1.0
STOP_WAIT_S = 2.0
MAX_ERROR = 500
_log = logging.getLogger("slidemeter")


class Sender:
    """Sends one destination's messages in turn, and records how each attempt ends.

    `pdf_of` gives the report of a job's signed revision.
    """

    def __init__(
        self,
        destination: Destination,
        store: Store,
        metrics: Metrics,
        review_url: str | None,
        pdf_of: Callable[[Job, int], bytes] | None = None,
    ) -> None:
        self._destination, self._name = destination, destination.route.name
        self._channel = destination.open_channel()
        self._store, self._metrics, self._review_url = store, metrics, review_url
        self._pdf_of = pdf_of if destination.pdf else None
        self._is_stopping = False
        self._failures_in_a_row = 0

    def start(self) -> None:
        self._task = asyncio.create_task(self._run())

    async def stop(self) -> None:
        """Wait a moment for an answer. A message without one goes again at the next start."""
        self._is_stopping = True
        with suppress(TimeoutError):
            await asyncio.wait_for(self._task, STOP_WAIT_S)

    async def _run(self) -> None:
        while not self._is_stopping:
            try:
                if delivery := await asyncio.to_thread(self._store.outbox.claim, self._name):
                    await self._attempt(delivery)
                else:
                    await asyncio.sleep(min(POLL_S, self._destination.retry_max_s))
            except Exception as error:
                _log.error("the outbox cannot be used (%s); trying again", type(error).__name__)
                await asyncio.sleep(FIRST_RETRY_S)

    async def _attempt(self, delivery: Delivery) -> None:
        outbox, job = self._store.outbox, self._store.get(delivery.job)
        if job is None or is_premature(job.request.assay, delivery.stage):
            cause = "its assay sends nothing before a sign-off" if job else "the job was deleted"
            await asyncio.to_thread(
                outbox.settle, delivery, DISMISSED, cause, may_have_arrived=False
            )
            return
        try:
            remark = await self._channel.send(await asyncio.to_thread(self._report, delivery, job))
        except (UndeliveredError, RejectedError) as error:
            await asyncio.to_thread(self._note_failure, delivery, error)
        except Exception as error:
            _log.error("".join([*traceback.format_tb(error.__traceback__), type(error).__name__]))
            failure = RejectedError("an internal error occurred; see the server's log")
            await asyncio.to_thread(self._note_failure, delivery, failure)
        else:
            self._failures_in_a_row = 0
            await asyncio.to_thread(outbox.settle, delivery, SENT, remark or "")
            self._tell(delivery, SENT, remark or "")

    def _note_failure(self, delivery: Delivery, error: UndeliveredError | RejectedError) -> None:
        outbox, tries = self._store.outbox, self._destination.tries
        state, cause, is_deferral = FAILED, str(error), isinstance(error, DeferredError)
        if isinstance(error, UndeliveredError):
            self._failures_in_a_row += 1
            outbox.pause(self._name, max(self._wait_s(self._failures_in_a_row), error.wait_s))
            if is_deferral and delivery.deferrals + 1 >= tries:
                cause = f"after {tries} tries, {cause}"
            else:
                state = WAITING
        cause, wait_s = printable(cause)[:MAX_ERROR], self._wait_s(delivery.attempts)
        outbox.settle(delivery, state, cause, wait_s, error.may_have_arrived, is_deferral)
        # After a colon come the destination's own words, which can name a patient.
        for_log = cause if type(error) is UndeliveredError else cause.partition(":")[0]
        self._tell(delivery, state, for_log, is_news=state != WAITING or cause != delivery.error)

    def _tell(self, delivery: Delivery, state: str, cause: str, is_news: bool = True) -> None:
        self._metrics.delivery_attempts.labels(self._name, state).inc()
        if is_news:
            level = logging.INFO if state == SENT and not cause else logging.WARNING
            facts = delivery.id, delivery.job, self._name, state, cause
            _log.log(level, "delivery %d of job %s to %s: %s. %s", *facts)

    def _report(self, delivery: Delivery, job: Job) -> Report:
        report = report_of(delivery, job, self._store.outbox.contents(delivery), self._review_url)
        if not (self._pdf_of and report.payload.revision):
            return report
        try:
            return replace(report, pdf=self._pdf_of(job, report.payload.revision))
        except (SlidemeterError, OSError) as error:
            cause = f"its PDF cannot be made ({type(error).__name__})"
            raise DeferredError(cause, may_have_arrived=False) from error

    def _wait_s(self, attempts: int) -> float:
        return min(FIRST_RETRY_S * 2.0 ** min(attempts - 1, 30), self._destination.retry_max_s)
