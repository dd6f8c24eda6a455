"""A Ray node. `ray start` would also run the dashboard's process, which asks cloud metadata
services where it is, and tells Ray's makers of itself, even with usage statistics off."""

import socket
import time
from importlib import import_module
from typing import Any

from slidemeter.cohort.ray_library import load_ray, reaching, require_token
from slidemeter.errors import RunnerError, UsageError
from slidemeter.inference.devices.cores import usable_cores
from slidemeter_client.addresses import Address

# No pixel goes through Ray, which would otherwise set aside 30% of the memory.
_OBJECT_STORE_BYTES = 100 * 2**20
_VITAL = ("gcs_server", "raylet")


def start_head(listen: Address, cpus: int | None) -> Any:
    """Also writes a token, where there is none."""
    ray = load_ray()
    host, port = _own_address(listen)
    try:
        require_token(may_create=True)
    except ray.exceptions.AuthenticationError as error:
        raise UsageError(f"the cluster's token cannot be read or written: {error}") from error
    return _start(True, cpus, node_ip_address=host, gcs_server_port=port, no_monitor=True)


def join(head: Address, host: str | None, cpus: int | None) -> Any:
    """Without `host`, the node goes by the address from which it reaches the head."""
    with reaching(head):
        with socket.create_connection(head) as link:
            own, _ = _own_address(Address(host or link.getsockname()[0], 0))
        return _start(False, cpus, node_ip_address=own, gcs_address=str(head))


def keep_running(node: Any) -> None:
    """Until a signal ends this process, and the node's with it."""
    while not (ended := [name for name, _ in node.dead_processes() if name in _VITAL]):
        time.sleep(1)
    raise RunnerError(f"Ray's {ended[0]} has ended; its logs are in {node.get_logs_dir_path()}")


def _own_address(place: Address) -> Address:
    """As a number, and with a free port for 0."""
    family = socket.AF_INET6 if ":" in place.host else socket.AF_INET
    try:
        with socket.create_server(place, family=family) as listener:
            own = Address(*listener.getsockname()[:2])
    except OSError as error:
        raise UsageError(f"cannot listen on {place}: {error.strerror}") from error
    if own.host in ("0.0.0.0", "::"):
        raise UsageError("give the address by which the other nodes reach this one")
    return own


def _start(is_head: bool, cpus: int | None, **place: object) -> Any:
    base: Any = import_module("ray._private.node").Node
    if not hasattr(base, "start_api_server"):
        raise UsageError("this release of Ray is not supported: pip install 'slidemeter[cluster]'")

    class QuietNode(base):  # type: ignore[misc]
        def start_api_server(self, **unused: object) -> None:
            """The dashboard's process is left out."""

    parameters = import_module("ray._private.parameter").RayParams(
        num_cpus=usable_cores() if cpus is None else cpus,
        object_store_memory=_OBJECT_STORE_BYTES,
        include_dashboard=False,
        include_log_monitor=False,
        dashboard_agent_listen_port=0,
        **place,
    )
    return QuietNode(parameters, head=is_head)
