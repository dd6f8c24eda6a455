"""What the server and its workers say to each other."""

import pickle
import struct
from pathlib import Path
from typing import Literal, NamedTuple

from slidemeter.jobs.request import JobRequest, ScoringConfig

LENGTH = struct.Struct("<I")
RESULT_NAME = "result"


class Assignment(NamedTuple):
    """One try at a job, as a worker gets it."""

    request: JobRequest
    scoring: ScoringConfig
    folder: Path
    try_folder: Path


class TileProgress(NamedTuple):
    tiles_done: int
    tiles_total: int


class TryOutcome(NamedTuple):
    """How a try ended. It is `held` if the server is at fault. `for_log` names no patient.

    A worker that `is_unsound` must be replaced, as a device's error lasts for the whole process.
    """

    kind: Literal["done", "failed", "held", "crashed"]
    reason: str | None
    for_log: str = ""
    timing: dict[str, float] | None = None
    is_unsound: bool = False


def framed(message: Assignment | ScoringConfig | TileProgress | TryOutcome) -> bytes:
    """A message as it goes over the socket: its length, and then its pickle."""
    body = pickle.dumps(message)
    return LENGTH.pack(len(body)) + body
