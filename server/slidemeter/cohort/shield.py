"""A batch is scored in a second process, so that a native reader's crash loses only one input."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any, NamedTuple, Self

from slidemeter.cohort.batch import BatchItem, ItemOutcome, Outcomes, Score
from slidemeter.errors import RunnerError, SlidemeterError
from slidemeter.pipeline.scorer import Scorer
from slidemeter.pipeline.settings import Settings
from slidemeter.results.result import load_result
from slidemeter.slides import open_slide

STOP_WAIT_S = 10
# The first process hears an interrupt too, and decides.
_START = (
    "import signal; signal.signal(signal.SIGINT, signal.SIG_IGN); "
    f"from {__name__} import serve; serve()"
)


class _CrashError(Exception):
    pass


class _Brief(NamedTuple):
    settings: Settings
    force: bool
    watched: Callable[[Scorer], Score]


class Shield:
    """Does a `Machine`'s work in a process of its own, and starts another after a crash."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._is_loaded = False

    def lacks_scale(self, path: Path) -> bool:
        """Whether a slide opens, and states no plausible scale."""
        with suppress(_CrashError):
            return any([*self._ask(path)])
        return False

    def load(
        self, settings: Settings, force: bool, watched: Callable[[Scorer], Score]
    ) -> str | None:
        """Load the models. Returns why the GPU was passed over, if it was."""
        self._brief = _Brief(settings, force, watched)
        try:
            (gpu_declined,) = self._ask(self._brief)
        except _CrashError as crash:
            raise RunnerError(f"loading the models {crash}") from None
        self._is_loaded = True
        return None if gpu_declined is None else str(gpu_declined)

    def run(self, items: Sequence[BatchItem]) -> Outcomes:
        """Several inputs are open at once. After a crash they go singly, until one repeats it."""
        left, is_careful = {item.index: item for item in items}, False
        while left:
            group = [next(iter(left.values()))] if is_careful else [*left.values()]
            if not self._is_loaded:
                self.load(*self._brief)
            try:
                for index, folder, cause, is_reused in self._ask(group):
                    yield ItemOutcome(
                        left.pop(index), folder and load_result(folder), cause, is_reused
                    )
            except _CrashError as crash:
                is_careful = len(group) > 1
                if not is_careful and (item := left.pop(group[0].index, None)):
                    yield ItemOutcome(item, cause=f"reading it {crash}; the file may be damaged")

    def _ask(self, request: object) -> Iterator[Any]:
        if not self._process:
            (self._pipe, theirs), (self._lifeline, watched) = Pipe(), Pipe()
            with theirs, watched:
                # Other descriptors stay open too, since an option may name a pipe.
                descriptors = theirs.fileno(), watched.fileno()
                for descriptor in descriptors:
                    os.set_inheritable(descriptor, True)
                command = [sys.executable, "-P", "-c", _START, *map(str, descriptors)]
                self._process = subprocess.Popen(command, close_fds=False)
        try:
            self._pipe.send(request)
            while not isinstance(answer := self._pipe.recv(), StopIteration):
                if isinstance(answer, SlidemeterError):
                    raise answer
                yield answer
        except (EOFError, ConnectionError):
            status = self._stop()
            how = signal.Signals(-status).name if status < 0 else f"status {status}"
            raise _CrashError(f"crashed the process ({how})") from None

    def _stop(self) -> int:
        process, self._process, self._is_loaded = self._process, None, False
        if not process:
            return 0
        self._pipe.close()
        self._lifeline.close()
        try:
            process.wait(timeout=STOP_WAIT_S)
        finally:
            process.kill()
        return process.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._stop()


def serve() -> None:
    """The second process. It stops when its lifeline closes, as when the first one dies."""
    from slidemeter.cohort.machine import Machine

    def interrupt(*unused: object) -> None:
        signal.signal(signal.SIGUSR1, signal.SIG_IGN)
        raise KeyboardInterrupt

    def watch() -> None:
        os.read(int(sys.argv[2]), 1)
        os.kill(os.getpid(), signal.SIGUSR1)

    signal.signal(signal.SIGUSR1, interrupt)
    pipe = Connection(int(sys.argv[1]))
    with suppress(KeyboardInterrupt, EOFError, ConnectionError), ExitStack() as stack:
        stack.callback(signal.signal, signal.SIGUSR1, signal.SIG_IGN)
        threading.Thread(target=watch, daemon=True).start()
        while True:
            request = pipe.recv()
            try:
                if isinstance(request, Path):
                    pipe.send(_lacks_scale(request))
                elif isinstance(request, _Brief):
                    machine = stack.enter_context(Machine(*request))
                    pipe.send(machine.gpu_declined)
                else:
                    for each in machine.run(request):
                        folder = each.result and each.result.folder
                        pipe.send((each.item.index, folder, each.cause, each.is_reused))
                pipe.send(StopIteration())
            except SlidemeterError as error:
                pipe.send(error)


def _lacks_scale(path: Path) -> bool:
    with suppress(Exception):  # scoring it will name the cause
        stated = open_slide(path).stated_scale
        return stated is None or stated.fault() is not None
    return False
