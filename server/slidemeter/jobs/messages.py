"""What the server and its workers say to each other."""

import pickle
import struct
from pathlib import Path
from typing import Literal, NamedTuple

from slidemeter.jobs.request import JobRequest, Offer

LENGTH = struct.Struct("<I")
RESULT_NAME = "result"


class Task(NamedTuple):
    request: JobRequest
    offer: Offer
    folder: Path
    try_folder: Path


class Headway(NamedTuple):
    tiles_done: int
    tiles_total: int


class Ending(NamedTuple):
    """A try is `held` for a fault of the server's own. `for_log` names no patient."""

    kind: Literal["done", "failed", "held", "crashed"]
    reason: str | None
    for_log: str = ""
    timing: dict[str, float] | None = None


def framed(message: Task | Headway | Ending) -> bytes:
    body = pickle.dumps(message)
    return LENGTH.pack(len(body)) + body
