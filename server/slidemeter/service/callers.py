"""What the listeners without tokens share: who may call, and how their jobs are scored."""

from collections.abc import Sequence
from ipaddress import ip_address, ip_network

import msgspec

from slidemeter.jobs.request import JobRequest
from slidemeter.lis.transport import check_exposure
from slidemeter.typed_input import Section
from slidemeter_client.addresses import address


class JobOptions(Section, frozen=True):
    """The options that an AE title or an order's code stands for."""

    assay: str
    cutoffs: str = ""
    exports: tuple[str, ...] = ()
    priority: str = "routine"


def request_for(given: str | JobOptions) -> JobRequest:
    options = JobOptions(given) if isinstance(given, str) else given
    return JobRequest(inputs=(), **msgspec.structs.asdict(options))


def check_listener(listen: str, may_be_exposed: bool, caller_addresses: Sequence[str]) -> None:
    """Refuse to listen beyond loopback in clear, or for anyone. Raises `ValueError`."""
    check_exposure(place := address(listen), may_be_exposed, "set `tls = true`")
    try:
        networks = [ip_network(each) for each in caller_addresses]
    except ValueError as error:
        raise ValueError(f"`caller_addresses`: {error}") from error
    if not (networks or place.is_loopback):
        raise ValueError("a caller can claim any name, so list the `caller_addresses` too")


def is_listed(host: str, caller_addresses: Sequence[str]) -> bool:
    """Whether a host may call. Without `caller_addresses`, any may."""
    caller = ip_address(host)
    caller = getattr(caller, "ipv4_mapped", None) or caller
    return not caller_addresses or any(caller in ip_network(each) for each in caller_addresses)
