"""What every kind of destination shares: how an attempt fails, TLS, and secrets."""

import errno
import os
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

from slidemeter.errors import SlidemeterError
from slidemeter.lis.report import Report
from slidemeter_client.addresses import Address


class _AttemptError(SlidemeterError):
    """A failed attempt. What `may_have_arrived` all the same is withdrawn with its result."""

    def __init__(self, message: str, may_have_arrived: bool = True, wait_s: float = 0) -> None:
        super().__init__(message)
        self.may_have_arrived, self.wait_s = may_have_arrived, wait_s


class UndeliveredError(_AttemptError):
    """The destination is out of reach or out of order, so it is tried again after `wait_s`."""


class DeferredError(UndeliveredError):
    """The destination answered, but did not take the message. It is tried only so many times."""


class RejectedError(_AttemptError):
    """The message itself is at fault, so it waits for a person."""


class Channel(Protocol):
    async def send(self, report: Report) -> str | None:
        """Send a message, and return only once the destination has accepted it.

        It may return a remark about the answer.
        """


def check_exposure(place: Address, is_allowed: bool, remedy: str) -> None:
    """Refuse a setting that takes patient data beyond loopback, unless that is allowed."""
    if not (is_allowed or place.is_loopback):
        raise ValueError(
            f"{place.host} is not loopback, so patient data would cross the network "
            f"unencrypted; {remedy}, or set `allow_unencrypted = true`"
        )


def read_secret(file: Path) -> str:
    """Read a one-line secret. Each attempt does, so that it can be renewed while serving."""
    try:
        secret = file.read_bytes().decode("utf-8-sig", "replace").strip()
    except OSError as error:
        raise UndeliveredError(f"{file} cannot be read: {error.strerror}") from error
    if not (secret and secret.isascii() and secret.isprintable()):
        raise UndeliveredError(f"{file} must hold one line of ASCII text")
    return secret


@contextmanager
def network_failures(timeout_s: float) -> Iterator[None]:
    """Turn a failure of the network into an `UndeliveredError` with its cause."""
    try:
        yield
    except TimeoutError as error:
        raise UndeliveredError(f"no answer came in {timeout_s:g} s") from error
    except ssl.SSLError as error:
        raise UndeliveredError(f"TLS failed: {error}") from error
    except OSError as error:
        cause = os.strerror(error.errno) if (error.errno or 0) > 0 and error.errno else error
        may_have_arrived = error.errno != errno.ECONNREFUSED
        raise UndeliveredError(f"the connection failed: {cause}", may_have_arrived) from error
