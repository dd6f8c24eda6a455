"""A batch is scored in a second process, so that a native reader's crash loses only one input."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any, NamedTuple, Protocol, Self

from slidemeter.cohort.batch import BatchItem, ItemOutcome, Outcomes, Run
from slidemeter.errors import DeviceError, InputError, RunnerError, SlidemeterError
from slidemeter.results.result import load_result

STOP_WAIT_S = 10
# The first process hears an interrupt too, and decides.
_START = (
    "import signal; signal.signal(signal.SIGINT, signal.SIG_IGN); "
    f"from {__name__} import serve; serve()"
)


class CrashError(Exception):
    """The second process died while it was reading. `how` names the signal."""

    def __init__(self, how: str) -> None:
        super().__init__(f"reading it crashed the process ({how}); the file may be damaged")
        self.how = how


class Runner(Protocol):
    """What does a batch's work, such as a `Machine`."""

    @property
    def gpu_declined(self) -> str | None: ...

    @property
    def arithmetic(self) -> str | None:
        """The networks' precision and device, in words. A batch keeps to one."""

    def run(self, items: Sequence[BatchItem]) -> Outcomes: ...


class _Load(NamedTuple):
    start: Callable[[], AbstractContextManager[Runner]]


class _Call(NamedTuple):
    function: Callable[..., object]
    arguments: Sequence[object]


class Shield:
    """Works in a process of its own, and starts another after a crash. Its work is pickled."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._is_loaded = False

    def call(self, function: Callable[..., object], *arguments: object) -> Any:
        """Call a function that reads a slide. Raises `CrashError`, or a `SlidemeterError`."""
        (answer,) = self._ask(_Call(function, arguments))
        return answer

    @contextmanager
    def running(
        self,
        start: Callable[[], AbstractContextManager[Runner]],
        on_gpu_declined: Callable[[str], None] = lambda why: None,
    ) -> Iterator[Run]:
        """Start a runner there, in place of any earlier one."""
        self._load = _Load(start)
        why, self._arithmetic = self._start_runner()
        if why:
            on_gpu_declined(why)
        yield self._run

    def _start_runner(self) -> Any:
        try:
            (answer,) = self._ask(self._load)
        except CrashError as crash:
            raise RunnerError(f"loading the models crashed the process ({crash.how})") from None
        self._is_loaded = True
        return answer

    def _restart_runner(self) -> None:
        why, arithmetic = self._start_runner()
        if arithmetic != self._arithmetic:
            raise DeviceError(
                f"the batch began in {self._arithmetic}, and after a crash would go on in "
                f"{arithmetic}{f' ({why})' if why else ''}; finished results are kept"
            )

    def _run(self, items: Sequence[BatchItem]) -> Outcomes:
        """Several inputs are open at once. After a crash they go singly, until one repeats it."""
        left, is_careful = {item.index: item for item in items}, False
        while left:
            group = [next(iter(left.values()))] if is_careful else [*left.values()]
            if not self._is_loaded:
                self._restart_runner()
            try:
                for index, folder, unkept, cause, is_reused in self._ask(group):
                    result = load_result(folder) if folder else unkept
                    yield ItemOutcome(left.pop(index), result, cause, is_reused)
            except CrashError as crash:
                is_careful = len(group) > 1
                if not is_careful and (item := left.pop(group[0].index, None)):
                    yield ItemOutcome(item, cause=str(crash))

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
            raise CrashError(how) from None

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
        loaded = stack.enter_context(ExitStack())
        threading.Thread(target=watch, daemon=True).start()
        while True:
            request = pipe.recv()
            try:
                if isinstance(request, _Call):
                    pipe.send(_answer(request))
                elif isinstance(request, _Load):
                    loaded.close()
                    runner = loaded.enter_context(request.start())
                    pipe.send((runner.gpu_declined, runner.arithmetic))
                else:
                    for each in runner.run(request):
                        folder = each.result and each.result.folder
                        unkept = None if folder else each.result
                        pipe.send((each.item.index, folder, unkept, each.cause, each.is_reused))
                pipe.send(StopIteration())
            except SlidemeterError as error:
                pipe.send(error)


def _answer(call: _Call) -> object:
    try:
        return call.function(*call.arguments)
    except SlidemeterError:
        raise
    except Exception as error:
        raise InputError(f"an unexpected error: {error!r}") from error
