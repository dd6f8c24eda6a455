"""Giving a native crash a named cause, at no cost to a command that does not crash.

The process forks before it has loaded anything, and the child does the work. If that crashes, the
parent does it again behind a shield, which takes longer to start and outlives the crash.
"""

import os
import signal
import threading
from argparse import Namespace

from slidemeter.errors import RunnerError

_CRASHES = (signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGFPE, signal.SIGILL)


def supervised(options: Namespace) -> int:
    """Run the command. Like `os.fork`, this returns in both processes."""
    # A terminal interrupts both, and a second interrupt would break into the clearing up.
    on_interrupt = signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGUSR1, on_interrupt)
    lifeline, held = os.pipe()
    if not (child := os.fork()):
        os.close(held)
        threading.Thread(target=_end_with_parent, args=[lifeline], daemon=True).start()
        return int(options.run(options))
    signal.signal(signal.SIGINT, lambda *unused: os.kill(child, signal.SIGUSR1))
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    signal.signal(signal.SIGINT, on_interrupt)
    if status >= 0:
        return status
    if -status not in _CRASHES:
        hint = "; memory may have run out" if -status == signal.SIGKILL else ""
        raise RunnerError(f"the process was ended by {signal.Signals(-status).name}{hint}")
    options.has_crashed = True
    return int(options.run(options))


def _end_with_parent(lifeline: int) -> None:
    os.read(lifeline, 1)
    os.kill(os.getpid(), signal.SIGKILL)
