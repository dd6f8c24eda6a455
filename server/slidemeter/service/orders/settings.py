"""The `[orders]` table of the configuration file. docs/orders.md explains its keys."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from slidemeter.assays.registry import usable_assays
from slidemeter.jobs.request import JobRequest
from slidemeter.service.callers import JobOptions, check_listener, request_for
from slidemeter.typed_input import Positive, Section

_Field = Annotated[
    str,
    Meta(
        pattern=r"\A(ORC|OBR|SPM|SAC|Z[A-Z0-9]{2})-[1-9]\d?(\.[1-9]\d?)?\Z",
        description='a field of ORC, OBR, SPM, SAC or a Z segment, such as "OBR-18" or "SPM-2.2"',
    ),
]


class OrderSettings(Section, frozen=True):
    """Who may send orders, and how they are read. `assays` is by the code in OBR-4."""

    accession_field: _Field
    slide_field: _Field = "SPM-2"
    assays: dict[str, str | JobOptions] = msgspec.field(
        default_factory=lambda: {a.name: a.name for a in usable_assays() if not a.users_task}
    )
    only_ordered: bool = False
    wait_days: Positive = 7.0
    listen: str = "127.0.0.1:2576"
    caller_addresses: tuple[str, ...] = ()
    tls: bool = False
    allow_unencrypted: bool = False
    processing_id: Literal["P", "T", "D"] = "P"
    charset: Literal["UNICODE UTF-8", "8859/1", "ASCII"] = "UNICODE UTF-8"

    def __post_init__(self) -> None:
        check_listener(self.listen, self.tls or self.allow_unencrypted, self.caller_addresses)
        if not (self.assays and all(code and self.request(code).assay for code in self.assays)):
            raise ValueError("`assays` must give each order code an assay")

    def request(self, code: str) -> JobRequest:
        """What an order with this code asks for."""
        return request_for(self.assays[code])
