"""A channel to the server, and calls that outlast its restarts."""

import logging
import random
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import grpc

from slidemeter_client.addresses import Address
from slidemeter_client.errors import ClientError, RefusedError

Answer = TypeVar("Answer")

MAX_MESSAGE_BYTES = 32 * 2**20
RETRY_TRAILER = "retry-after-s"
_FIRST_PAUSE_S = 0.05
_LONGEST_PAUSE_S = 5.0
_TEMPORARY = ("UNAVAILABLE", "DEADLINE_EXCEEDED", "ABORTED")
_TLS_FAULTS = ("CERTIFICATE_VERIFY_FAILED", "Hostname Verification", "WRONG_VERSION_NUMBER")
_log = logging.getLogger("slidemeter_client")


def open_channel(
    server: Address,
    tls: bool,
    ca_file: Path | None,
    identity: tuple[Path | None, Path | None],
    use_proxy: bool,
) -> grpc.Channel:
    """Connect, with TLS anywhere but on loopback. `identity` is a certificate and its key."""
    options = {
        "grpc.enable_http_proxy": int(use_proxy),
        "grpc.max_receive_message_length": 8 * MAX_MESSAGE_BYTES,
        "grpc.initial_reconnect_backoff_ms": 100,
        "grpc.max_reconnect_backoff_ms": 2000,
        "grpc.keepalive_time_ms": 30_000,
        "grpc.http2.max_pings_without_data": 0,
        "grpc.use_local_subchannel_pool": 1,
    }.items()
    if any(identity) and not all(identity):
        raise ClientError("a client certificate and its key go together")
    if server.is_loopback and not (tls or ca_file or any(identity)):
        return grpc.insecure_channel(f"dns:///{server}", list(options))
    try:
        roots, chain, key = (path.read_bytes() if path else None for path in (ca_file, *identity))
    except OSError as error:
        raise ClientError(f"{error.filename} cannot be read: {error.strerror}") from error
    if not all(b"-----BEGIN" in pem for pem in (roots, chain, key) if pem is not None):
        raise ClientError("certificates and keys must be in PEM format")
    credentials = grpc.ssl_channel_credentials(roots, key, chain)
    return grpc.secure_channel(f"dns:///{server}", credentials, list(options))


def retry(
    call: Callable[[], Answer], patience_s: float, progress: Callable[[], object] = lambda: None
) -> Answer:
    """Repeat a call through temporary faults, for `patience_s` after `progress()` last changed."""
    deadline, pause_s, reached = None, _FIRST_PAUSE_S, progress()
    while True:
        try:
            return call()
        except grpc.RpcError as error:
            code, details = error.code().name, error.details() or ""
            if code == "CANCELLED":  # a server that is stopping cuts the calls that just reach it
                code = "UNAVAILABLE"
            if any(fault in details for fault in _TLS_FAULTS):
                raise RefusedError(code, f"TLS failed; check --ca-file ({details})") from None
            is_busy = any(key == RETRY_TRAILER for key, _ in error.trailing_metadata() or ())
            if code not in _TEMPORARY and not is_busy:
                raise RefusedError(code, details) from None
        if deadline is None or progress() != reached:
            deadline, pause_s, reached = time.monotonic() + patience_s, _FIRST_PAUSE_S, progress()
        if time.monotonic() >= deadline:
            cause = details if is_busy else f"the server cannot be reached ({details})"
            raise RefusedError(code, cause)
        if 1 <= pause_s < 2:
            _log.warning("waiting for the server: %s", details)
        time.sleep(min(pause_s * random.uniform(0.5, 1), max(deadline - time.monotonic(), 0)))
        pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)
