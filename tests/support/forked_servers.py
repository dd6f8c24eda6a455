"""Servers that restart quickly, as forks of a process that has done their imports."""

import multiprocessing
import os
import sys

from support.servers import SLIDEMETER, Server


class ForkedServer(Server):
    def start(self):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(
            ["slidemeter.cli", "slidemeter.service.server", "pytest", "psutil", "trustme"]
        )
        printed, theirs = context.Pipe(duplex=False)
        arguments = [str(each) for each in self.command[len(SLIDEMETER) :]]
        self.process = context.Process(target=_serve, args=(arguments, theirs, self.log))
        with printed:
            with theirs:
                self.process.start()
            assert os.read(printed.fileno(), 999).startswith(b"listening"), self.log.read_text()
        return self

    def kill(self):
        self.process.kill()
        self.process.join()


def _serve(arguments, stdout, log):
    from slidemeter.cli import main

    sys.stdout = os.fdopen(stdout.fileno(), "w")
    os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT), 2)
    main(arguments)
