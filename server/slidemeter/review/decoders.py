"""Processes that read slides for the page, so that a native reader's crash ends only one read."""

import queue
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any, ParamSpec, TypeVar

from slidemeter.errors import InputError

LONGEST_READ_S = 300

Arguments = ParamSpec("Arguments")
Answer = TypeVar("Answer")


class _Decoder:
    def __init__(self) -> None:
        self.pipe, theirs = Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                process_group=0,
            )

    def ask(self, call: object) -> Any:
        self.pipe.send(call)
        if not self.pipe.poll(LONGEST_READ_S):
            raise TimeoutError
        return self.pipe.recv()

    def end(self) -> None:
        self.pipe.close()
        self._process.kill()
        self._process.wait()


class Decoders:
    """Up to `count` processes, each started when first needed. Any thread may call them."""

    def __init__(self, count: int) -> None:
        self.count = count
        self._idle: queue.LifoQueue[_Decoder | None] = queue.LifoQueue()
        for _ in range(count):
            self._idle.put(None)

    def call(
        self,
        function: Callable[Arguments, Answer],
        *arguments: Arguments.args,
        **named: Arguments.kwargs,
    ) -> Answer:
        """Run a module's function in one of them. A crash or a hang is an `InputError`."""
        decoder = self._idle.get()
        try:
            while True:
                is_fresh, decoder = decoder is None, decoder or _Decoder()
                try:
                    answer: Answer | Exception = decoder.ask((function, arguments, named))
                    break
                except (EOFError, OSError) as error:
                    decoder.end()
                    decoder, has_hung = None, isinstance(error, TimeoutError)
                    if is_fresh or has_hung:  # else it may have died while idle
                        how = "hung" if has_hung else "crashed"
                        raise InputError(f"the slide's reader {how} on this part of it") from error
        finally:
            self._idle.put(decoder)
        if isinstance(answer, Exception):
            raise answer
        return answer

    def end_idle(self) -> None:
        """Give back their memory and the files that they hold open."""
        taken = []
        with suppress(queue.Empty):
            while True:
                taken.append(self._idle.get_nowait())
        for decoder in taken:
            if decoder:
                decoder.end()
            self._idle.put(None)


def _serve(pipe: Connection) -> None:
    """Answer calls until the server goes."""
    with suppress(EOFError, ConnectionError):
        while True:
            function, arguments, named = pipe.recv()
            try:
                answer = function(*arguments, **named)
            except Exception as error:
                answer = error
            pipe.send(answer)


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
