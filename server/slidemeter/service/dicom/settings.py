"""The `[dicom]` table of the configuration file. docs/dicom.md explains its keys."""

import re

import msgspec

from slidemeter.assays.registry import DEFAULT_ASSAY
from slidemeter.jobs.request import JobRequest
from slidemeter.service.callers import JobOptions, check_listener, is_listed, request_for
from slidemeter.typed_input import Positive, Section

_AE_TITLE = re.compile(r"(?! )[ -\[\]-~]{1,16}(?<! )")


class DicomSettings(Section, frozen=True):
    """Who may send slides, and how each is scored. `assays` is by the AE title that is called."""

    callers: tuple[str, ...]
    listen: str = "127.0.0.1:11112"
    caller_addresses: tuple[str, ...] = ()
    assays: dict[str, str | JobOptions] = msgspec.field(
        default_factory=lambda: {"SLIDEMETER": DEFAULT_ASSAY}
    )
    quiet_s: Positive = 30.0
    tls: bool = False
    allow_unencrypted: bool = False

    def __post_init__(self) -> None:
        check_listener(self.listen, self.tls or self.allow_unencrypted, self.caller_addresses)
        if not (self.callers and self.assays):
            raise ValueError("`callers` and `assays` must each have an AE title")
        for title in (*self.callers, *self.assays):
            if not _AE_TITLE.fullmatch(title):
                raise ValueError(f"{title!r} is not an AE title of 1 to 16 ASCII characters")
        if not all(self.request(title).assay for title in self.assays):
            raise ValueError("`assays` must give each AE title an assay")

    def request(self, title: str) -> JobRequest:
        """What a slide that is sent to this AE title asks for."""
        return request_for(self.assays[title])

    def allows(self, title: str, host: str) -> bool:
        return title in self.callers and is_listed(host, self.caller_addresses)
