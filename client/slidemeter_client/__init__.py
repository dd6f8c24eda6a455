"""A thin client for a Slidemeter server."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from slidemeter_client.errors import ClientError, RefusedError, SlideError

if TYPE_CHECKING:
    from slidemeter_client.client import Client

__all__ = ["Client", "ClientError", "RefusedError", "SlideError"]


def __getattr__(name: str) -> Any:
    """Import `Client` on first use, as gRPC is slow to load."""
    if name != "Client":
        raise AttributeError(f"module 'slidemeter_client' has no attribute {name!r}")
    return import_module("slidemeter_client.client").Client
