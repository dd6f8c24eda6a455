"""Takes one destination's deliveries out of the outbox, so that none waits for another's."""

import asyncio
import logging
from contextlib import suppress

from slidemeter.jobs.metrics import Metrics
from slidemeter.jobs.outbox import FAILED, SENT, WAITING, Delivery
from slidemeter.jobs.store import Store
from slidemeter.lis.destinations import Destination
from slidemeter.lis.report import Report, report_of
from slidemeter.lis.transport import RejectedError, UndeliveredError
from slidemeter.tables import printable

# The outbox is polled, since other processes write to it too.
POLL_S = 0.2
FIRST_RETRY_S = 1.0
STOP_WAIT_S = 2.0
MAX_ERROR = 500
_log = logging.getLogger("slidemeter")


class Sender:
    """Sends one destination's messages in turn, and records how each attempt ends."""

    def __init__(
        self, destination: Destination, store: Store, metrics: Metrics, review_url: str | None
    ) -> None:
        self._destination, self._name = destination, destination.route.name
        self._channel = destination.open_channel()
        self._store, self._metrics, self._review_url = store, metrics, review_url
        self._is_stopping = False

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
                delivery = await asyncio.to_thread(self._store.outbox.claim, self._name)
                if delivery is None:
                    await asyncio.sleep(POLL_S)
                elif await self._attempt(delivery) == WAITING:
                    await asyncio.sleep(self._wait_s(1))
            except Exception as error:
                _log.error("the outbox cannot be used (%s); trying again", type(error).__name__)
                await asyncio.sleep(FIRST_RETRY_S)

    async def _attempt(self, delivery: Delivery) -> str:
        state, cause, for_log = SENT, "", ""
        try:
            await self._channel.send(await asyncio.to_thread(self._report, delivery))
        except UndeliveredError as error:
            state, cause, for_log = WAITING, str(error), str(error)
        except RejectedError as error:  # the destination's words can name a patient
            state, cause = FAILED, str(error)
        except Exception as error:
            for_log = f"an unexpected {type(error).__name__}"
            state, cause = FAILED, f"{for_log}: {error}"
        cause, wait_s = printable(cause)[:MAX_ERROR], self._wait_s(delivery.attempts)
        await asyncio.to_thread(self._store.outbox.settle, delivery, state, cause, wait_s)
        self._metrics.delivery_attempts.labels(self._name, state).inc()
        if state != WAITING or cause != delivery.error:
            level = logging.INFO if state == SENT else logging.WARNING
            facts = delivery.id, delivery.job, self._name, state, for_log
            _log.log(level, "delivery %d of job %s to %s: %s. %s", *facts)
        return state

    def _report(self, delivery: Delivery) -> Report:
        if (job := self._store.get(delivery.job)) is None:
            raise RejectedError("the job was deleted")
        return report_of(delivery, job, self._store.outbox.contents(delivery), self._review_url)

    def _wait_s(self, attempts: int) -> float:
        return min(FIRST_RETRY_S * 2.0 ** min(attempts - 1, 30), self._destination.retry_max_s)
