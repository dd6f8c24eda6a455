"""Ray, loaded with token authentication on and with nothing that reaches beyond the cluster."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from socket import create_connection
from typing import Any

from slidemeter.errors import RunnerError, UsageError
from slidemeter_client.addresses import Address

# Ray reads these as it loads, here and in every process that a node starts.
_ENVIRONMENT = {
    "RAY_AUTH_MODE": "token",
    "RAY_USAGE_STATS_ENABLED": "0",
    # Otherwise Ray finds its own address by opening a socket towards a public name server.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}
_TOKEN_PLACES = "~/.ray/auth_token, or in the file that RAY_AUTH_TOKEN_PATH names"
_CONNECT_S = 10
_HTTP_2_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
_SETTINGS_FRAME = b"\x04"


def load_ray() -> Any:
    if not find_spec("ray"):
        raise UsageError("a cluster needs Ray: pip install 'slidemeter[cluster]'")
    os.environ.update(_ENVIRONMENT)
    return import_module("ray")


def require_token(may_create: bool) -> None:
    setup = import_module("ray._private.authentication.authentication_token_setup")
    setup.ensure_token_if_auth_enabled(create_token_if_missing=may_create)


@contextmanager
def reaching(head: Address) -> Iterator[None]:
    """Names the cause if the head is away or refuses, where Ray would keep trying."""
    ray = load_ray()
    try:
        with create_connection(head, _CONNECT_S) as link:
            if not os.environ.get("RAY_USE_TLS"):
                link.sendall(_HTTP_2_PREFACE)
                if link.recv(9)[3:4] != _SETTINGS_FRAME:
                    raise ConnectionError("another program listens there")
    except OSError as error:
        raise RunnerError(f"no cluster answers at {head}: {error.strerror or error}") from error
    try:
        require_token(may_create=False)
        yield
    except ray.exceptions.AuthenticationError as error:
        raise UsageError(
            f"the cluster at {head} needs token authentication, and its token in {_TOKEN_PLACES}"
        ) from error
    except (ConnectionError, RuntimeError) as error:
        raise RunnerError(f"the cluster at {head} cannot be joined: {error}") from error
