"""The `[dicom]` table of the configuration file. docs/lis.md explains its keys."""

import re
from ipaddress import ip_address, ip_network

import msgspec

from slidemeter.assays.registry import DEFAULT_ASSAY
from slidemeter.jobs.request import JobRequest
from slidemeter.lis.transport import check_exposure
from slidemeter.typed_input import Positive, Section
from slidemeter_client.addresses import address

_AE_TITLE = re.compile(r"(?! )[ -\[\]-~]{1,16}(?<! )")


class CalledTitle(Section, frozen=True):
    """The options of the jobs that are sent to one AE title. C-STORE itself carries none."""

    assay: str
    cutoffs: str = ""
    exports: tuple[str, ...] = ()
    priority: str = "routine"


class DicomSettings(Section, frozen=True):
    """Who may send slides, and how each is scored. `assays` is by the AE title that is called."""

    callers: tuple[str, ...]
    listen: str = "127.0.0.1:11112"
    caller_addresses: tuple[str, ...] = ()
    assays: dict[str, str | CalledTitle] = msgspec.field(
        default_factory=lambda: {"SLIDEMETER": DEFAULT_ASSAY}
    )
    quiet_s: Positive = 30.0
    tls: bool = False
    allow_unencrypted: bool = False

    def __post_init__(self) -> None:
        listen = address(self.listen)
        check_exposure(listen, self.tls or self.allow_unencrypted, "set `tls = true`")
        if not (self.callers and self.assays):
            raise ValueError("`callers` and `assays` must each have an AE title")
        for title in (*self.callers, *self.assays):
            if not _AE_TITLE.fullmatch(title):
                raise ValueError(f"{title!r} is not an AE title of 1 to 16 ASCII characters")
        if not all(self.request(title).assay for title in self.assays):
            raise ValueError("`assays` must give each AE title an assay")
        try:
            networks = [ip_network(each) for each in self.caller_addresses]
        except ValueError as error:
            raise ValueError(f"`caller_addresses`: {error}") from error
        if not (networks or listen.is_loopback):
            raise ValueError("anyone can claim an AE title, so list the `caller_addresses` too")

    def request(self, title: str) -> JobRequest:
        """What a slide that is sent to this AE title asks for."""
        given = self.assays[title]
        options = CalledTitle(given) if isinstance(given, str) else given
        return JobRequest(inputs=(), **msgspec.structs.asdict(options))

    def allows(self, title: str, host: str) -> bool:
        """Whether this caller may send. Without `caller_addresses`, it may from any address."""
        caller = ip_address(host)
        caller = getattr(caller, "ipv4_mapped", None) or caller
        is_listed = any(caller in ip_network(each) for each in self.caller_addresses)
        return title in self.callers and (is_listed or not self.caller_addresses)
