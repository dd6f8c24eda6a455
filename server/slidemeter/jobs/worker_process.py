"""Starting, feeding and killing one worker process."""

import asyncio
import os
import pickle
import signal
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Self

from slidemeter.jobs.messages import LENGTH, Assignment, TileProgress, TryOutcome, framed
from slidemeter.jobs.request import ScoringConfig


class WorkerProcess:
    def __init__(
        self,
        process: asyncio.subprocess.Process,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
    ) -> None:
        self._process, self._reader, self._writer = process, reader, writer
        self._is_killed = False

    @classmethod
    async def started(cls, scoring: ScoringConfig, gpu: str | None) -> Self:
        """Start a worker that sees no GPU but `gpu`, and wait until it is warm.

        Raises `OSError` or `EOFError` if it dies first.
        """
        ours, theirs = socket.socketpair()
        with theirs:
            reader, writer = await asyncio.open_connection(sock=ours)
            command = "-P", "-m", "slidemeter.jobs.worker", str(theirs.fileno()), str(os.getpid())
            process = await asyncio.create_subprocess_exec(
                sys.executable,
                *command,
                scoring.device,
                scoring.precision,
                env={**os.environ, "CUDA_VISIBLE_DEVICES": gpu or ""},
                stdin=asyncio.subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                process_group=0,
            )
        worker = cls(process, reader, writer)
        try:
            await worker._next_message()
        except BaseException:
            await worker.kill()
            raise
        return worker

    @property
    def is_alive(self) -> bool:
        return not (self._is_killed or self._reader.at_eof())

    async def run(
        self,
        assignment: Assignment | ScoringConfig,
        stall_s: float,
        size_gb: float,
        on_progress: Callable[[TileProgress], None],
    ) -> TryOutcome:
        """Have the worker do one try, and kill it if it stalls or is left unsound.

        Finding tissue and writing exports finish no tiles, so their time grows with the job.
        Given only what to score with, the worker tests its GPUs, and answers with their precision.
        """
        self._writer.write(framed(assignment))
        began, allowed_s = time.monotonic(), stall_s * (1 + size_gb)
        try:
            while True:
                async with asyncio.timeout(allowed_s):
                    message = await self._next_message()
                if isinstance(message, TryOutcome):
                    if message.is_unsound:
                        await self.kill()
                    return message
                on_progress(message)
                allowed_s = stall_s
                if message.tiles_done == message.tiles_total:
                    allowed_s += stall_s * size_gb + 3 * (time.monotonic() - began)
        except TimeoutError:
            await self.kill()
            return TryOutcome("crashed", f"made no progress for {allowed_s:.0f} s")
        except (EOFError, OSError):
            status = await self.kill()
            how = signal.Signals(-status).name if status < 0 else f"exit status {status}"
            return TryOutcome("crashed", f"crashed ({how})")

    async def kill(self) -> int:
        """End the worker, and return its exit status."""
        self._is_killed = True
        if self._process.returncode is None:
            # `Process.kill` would first reap a dead worker, and lose its status.
            with suppress(ProcessLookupError):
                os.kill(self._process.pid, signal.SIGKILL)
        self._writer.close()
        return await self._process.wait()

    async def _next_message(self) -> TileProgress | TryOutcome:
        (size,) = LENGTH.unpack(await self._reader.readexactly(LENGTH.size))
        message: TileProgress | TryOutcome = pickle.loads(await self._reader.readexactly(size))
        return message
