"""A worker process: it takes pickled assignments, one at a time, and answers on the same socket."""

import ctypes
import faulthandler
import os
import pickle
import signal
import socket
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np

from slidemeter.assays.registry import ASSAYS
from slidemeter.errors import (
    DeviceError,
    InputError,
    ModelError,
    SlidemeterError,
    UsageError,
    in_own_words,
)
from slidemeter.inference.devices.choice import gpu_precision
from slidemeter.jobs.messages import (
    LENGTH,
    RESULT_NAME,
    Assignment,
    TileProgress,
    TryOutcome,
    framed,
)
from slidemeter.jobs.request import INPUT_FOLDER, JobRequest, ScoringConfig
from slidemeter.pipeline.scorer import Scorer
from slidemeter.pipeline.settings import Settings
from slidemeter.results.publishing import OutputFolder
from slidemeter.slides.vips import write_pyramid
from slidemeter.tables import printable

_PR_SET_PDEATHSIG = 1


def main(descriptor: int, server_pid: int, device: str, precision: str) -> None:
    _die_with(server_pid)
    # A service manager signals the whole group, and the server decides when a worker stops.
    for stop in (signal.SIGTERM, signal.SIGINT):
        signal.signal(stop, signal.SIG_IGN)
    # Native readers print file names, which can name a patient.
    faulthandler.enable(os.dup(2))
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    with socket.socket(fileno=descriptor) as link, link.makefile("rb") as incoming:
        _warm_up(device, precision)
        link.sendall(framed(TileProgress(0, 0)))
        while header := incoming.read(LENGTH.size):
            assignment = pickle.loads(incoming.read(*LENGTH.unpack(header)))
            if isinstance(assignment, ScoringConfig):
                outcome = _test_gpus(assignment)
            else:
                outcome = _attempt(assignment, lambda *n: link.sendall(framed(TileProgress(*n))))
            link.sendall(framed(outcome))


def _test_gpus(scoring: ScoringConfig) -> TryOutcome:
    """With the models of every assay."""
    models = []
    for name in ASSAYS:
        with suppress(UsageError):  # its own jobs say why
            models += scoring.settings(JobRequest(name, ())).load_models()
    try:
        return TryOutcome("done", gpu_precision(scoring.precision, [*dict.fromkeys(models)]))
    except SlidemeterError as error:
        return TryOutcome("held", printable(str(error)))


def _attempt(assignment: Assignment, progress: Callable[[int, int], None]) -> TryOutcome:
    """One try. After a fault of the device or of the program, this process is not used again."""
    request, is_loaded = assignment.request, False
    paths = [assignment.folder / INPUT_FOLDER / path for path in request.inputs]
    try:
        with Scorer(assignment.scoring.settings(request, assignment.folder)) as scorer:
            destination, is_loaded = OutputFolder(assignment.try_folder, RESULT_NAME), True
            scorer.gpu_declined = scorer.gpu_declined or assignment.scoring.gpu_declined
            result = scorer.score(paths, request.case_name or None, destination, progress)
    except SlidemeterError as error:
        kind = type(error).__name__
        cause = printable(in_own_words(error).replace(f"{assignment.folder}{os.sep}", ""))
        # The slide may be what breaks the network, so that uses up a try.
        if isinstance(error, ModelError) and is_loaded and not assignment.scoring.triton:
            return TryOutcome("crashed", "could not run the model", _trace(error), is_unsound=True)
        if isinstance(error, ModelError | DeviceError):
            return TryOutcome("held", cause, kind, is_unsound=True)
        is_its_own = isinstance(error, InputError | UsageError)
        return TryOutcome("failed" if is_its_own else "held", cause, kind)
    except Exception as error:
        return TryOutcome("crashed", "met an internal error", _trace(error), is_unsound=True)
    return TryOutcome("done", result.record.shortfall, timing=result.record.timing)


def _trace(error: Exception) -> str:
    """Where an error arose. Its message can name a patient."""
    return "".join([*traceback.format_tb(error.__traceback__), type(error).__name__])


def _warm_up(device: str, precision: str) -> None:
    """Score one dark disc, which loads the kernels, the network and the report's template."""
    y, x = np.ogrid[-64:64, -64:64]
    rgb = np.where((np.hypot(x, y) < 14)[..., None], (90, 50, 140), (225, 160, 200)).astype(
        np.uint8
    )
    with (
        suppress(Exception),
        tempfile.TemporaryDirectory() as name,
        Scorer(Settings(device=device, precision=precision)) as scorer,
    ):
        write_pyramid(rgb, Path(name, "disc.tif"), 0.25)
        scorer.score([Path(name, "disc.tif")], None, OutputFolder(Path(name), RESULT_NAME))


def _die_with(server_pid: int) -> None:
    """End this process when the server ends. Linux does so even while the GIL is held."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)

    def watch() -> None:
        while os.getppid() == server_pid:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), *sys.argv[3:])
