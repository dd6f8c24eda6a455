"""Settling `auto` as a server starts, so that all its workers score on one device, alike.

Left to each worker, one passing fault of a GPU would give some slides in int8 and others in fp32.
"""

import asyncio
import logging
from collections.abc import Sequence
from dataclasses import replace

from slidemeter.errors import DeviceError
from slidemeter.inference.devices.choice import gpu_count, needs_gpu
from slidemeter.jobs.messages import TryOutcome
from slidemeter.jobs.request import ScoringConfig
from slidemeter.jobs.worker_process import WorkerProcess

TRIES = 3
PAUSE_S = 5.0
# TensorRT builds its engines during the test.
TEST_S = 3600.0
_log = logging.getLogger("slidemeter")


async def settled(scoring: ScoringConfig, gpus: Sequence[str]) -> ScoringConfig:
    """The same, with a device and a precision that no worker may depart from.

    With Triton there is nothing to settle: only kernels run here, and they agree exactly.
    """
    must = needs_gpu(scoring.device, scoring.precision)
    if not gpus or scoring.triton or (must and scoring.precision != "auto"):
        return scoring
    try:
        gpu_count()
    except DeviceError as error:  # its libraries are not installed, which no wait will mend
        return _on_cpu(scoring, str(error))
    for attempt in range(TRIES):
        await asyncio.sleep(PAUSE_S if attempt else 0)
        outcome = await _tested(scoring, gpus)
        if outcome.kind == "done":
            _log.info("scoring on %d GPU(s), in %s", len(gpus), outcome.reason)
            return replace(scoring, device="cuda", precision=str(outcome.reason))
        _log.warning("the GPUs failed test %d of %d: %s", attempt + 1, TRIES, outcome.reason)
    if must:  # its jobs are then held, with the cause
        return replace(scoring, precision="fp32")
    return _on_cpu(scoring, outcome.reason)


def _on_cpu(scoring: ScoringConfig, cause: str | None) -> ScoringConfig:
    _log.warning("scoring on the CPU until the server is restarted: %s", cause)
    return replace(scoring, device="cpu", gpu_declined=cause)


async def _tested(scoring: ScoringConfig, gpus: Sequence[str]) -> TryOutcome:
    """In a process of its own, since a GPU's error lasts for the whole process."""
    try:
        worker = await WorkerProcess.started(ScoringConfig(device="cpu"), ",".join(gpus))
    except (OSError, EOFError):
        return TryOutcome("crashed", "the process that tests them did not start")
    try:
        return await worker.run(scoring, TEST_S, 0, lambda progress: None)
    finally:
        await worker.kill()
