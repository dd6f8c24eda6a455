"""The `[[destinations]]` of the configuration file. docs/lis.md explains their keys.

A kind of destination is a subclass of `Destination` that is listed in `AnyDestination`.
"""

import re
import ssl
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta
from yarl import URL

from slidemeter.assays.registry import ASSAYS
from slidemeter.jobs.outbox import Route
from slidemeter.lis.bundle import Systems
from slidemeter.lis.codes import Code, Codes
from slidemeter.lis.endpoint import Endpoint
from slidemeter.lis.fhir import FhirChannel
from slidemeter.lis.mllp import Hl7Channel
from slidemeter.lis.oru import Profile
from slidemeter.lis.transport import Channel, UndeliveredError, check_exposure, read_secret
from slidemeter.lis.webhook import WebhookChannel, signing_key
from slidemeter.tables import printable
from slidemeter.typed_input import Count, Positive, Section, Text
from slidemeter_client.addresses import Address, address

_Name = Annotated[
    str, Meta(pattern=r"\A[\w.-]{1,40}\Z", description="1 to 40 letters, digits, .-_")
]
_TheirCode = Annotated[
    str | tuple[str, str], Meta(description='written "ours" = "CODE", or = ["CODE", "SYSTEM"]')
]
# Without the characters that a FHIR search gives a meaning.
_URI = re.compile(r"[a-z][a-z0-9+.-]*:[^\s,|$\\]+")


class Destination(Section, frozen=True, kw_only=True, tag_field="kind"):
    """The keys of every kind. Loading one opens its channel once, which checks it whole."""

    name: _Name = ""
    signed_only: bool = False
    pdf: bool = False
    tries: Count = 10
    timeout_s: Positive = 30.0
    retry_max_s: Positive = 60.0
    ca_file: Path | None = None
    client_cert: Path | None = None
    client_key: Path | None = None
    allow_unencrypted: bool = False

    def __post_init__(self) -> None:
        try:
            self.open_channel()
        except UndeliveredError as error:
            raise ValueError(str(error)) from error

    @property
    def route(self) -> Route:
        """Without a name, it goes by its kind."""
        return Route(self.name or str(self.__struct_config__.tag), self.signed_only)

    def open_channel(self) -> Channel:
        """What sends to this destination. It makes no connection yet."""
        raise NotImplementedError

    def _tls_context(self, place: Address, uses_tls: bool, remedy: str) -> ssl.SSLContext | None:
        check_exposure(place, uses_tls or self.allow_unencrypted, remedy)
        if not uses_tls:
            if self.ca_file or self.client_cert or self.client_key:
                raise ValueError("certificates are given, but the connection is not set to use TLS")
            return None
        if self.client_key and not self.client_cert:
            raise ValueError("`client_key` needs `client_cert`")
        try:
            context = ssl.create_default_context(cafile=self.ca_file)
            if self.client_cert:
                context.load_cert_chain(self.client_cert, self.client_key, password="")
        except OSError as error:
            raise ValueError(f"the TLS files are not readable, unencrypted PEM: {error}") from error
        return context


class Hl7Destination(Destination, frozen=True, kw_only=True, tag="hl7"):
    address: str
    tls: bool = False
    sending_application: Text = "SLIDEMETER"
    sending_facility: Text = ""
    receiving_application: Text = ""
    receiving_facility: Text = ""
    processing_id: Literal["P", "T", "D"] = "P"
    charset: Literal["UNICODE UTF-8", "8859/1", "ASCII"] = "UNICODE UTF-8"
    accession_field: Literal["OBR-2", "OBR-3"] = "OBR-2"
    specimen_type: Text = "SLIDE^Microscope slide^L"
    code_system: Text = "L"
    codes: dict[str, _TheirCode] = msgspec.field(default_factory=dict)
    observations: tuple[str, ...] = ("*",)

    def open_channel(self) -> Hl7Channel:
        place = address(self.address)
        sender = self.sending_application, self.sending_facility
        profile = Profile(
            parties=(*sender, self.receiving_application, self.receiving_facility),
            processing_id=self.processing_id,
            charset=self.charset,
            accession_field=self.accession_field,
            specimen_type=self.specimen_type,
            codes=_code_table(self),
        )
        tls = self._tls_context(place, self.tls, "set `tls = true`")
        return Hl7Channel(place, tls, self.timeout_s, profile)


class _HttpDestination(Destination, frozen=True, kw_only=True):
    url: Text
    token_file: Path | None = None

    def _endpoint(self) -> Endpoint:
        url = URL(self.url)
        if url.scheme not in ("http", "https") or not url.host:
            raise ValueError("`url` must be an address such as https://lis.example.org/fhir")
        if url.user or url.password:
            raise ValueError("`url` may hold no password; give a `token_file`")
        if self.token_file:
            read_secret(self.token_file)
        place = Address(url.host, url.port or 0)
        tls = self._tls_context(place, url.scheme == "https", "use https")
        return Endpoint(url, tls, self.token_file, self.timeout_s)


class FhirDestination(_HttpDestination, frozen=True, kw_only=True, tag="fhir"):
    identifier_system: Text = "urn:slidemeter:id"
    accession_system: Text = ""
    patient_system: Text = ""
    order_system: Text = ""
    code_system: Text = "urn:slidemeter:code"
    codes: dict[str, _TheirCode] = msgspec.field(default_factory=dict)
    observations: tuple[str, ...] = ("*",)

    def open_channel(self) -> FhirChannel:
        codes = _code_table(self)
        theirs = self.accession_system, self.patient_system, self.order_system
        coding = (code.system for code in codes.mapped.values())
        for system in (self.identifier_system, self.code_system, *filter(None, theirs), *coding):
            if not _URI.fullmatch(system):
                raise ValueError(f"the system {system!r} must be a URI without , | $ or \\")
        return FhirChannel(self._endpoint(), Systems(self.identifier_system, *theirs, codes))


class WebhookDestination(_HttpDestination, frozen=True, kw_only=True, tag="webhook"):
    secret_file: Path

    def open_channel(self) -> WebhookChannel:
        signing_key(self.secret_file)
        return WebhookChannel(self._endpoint(), self.secret_file)


AnyDestination = Hl7Destination | FhirDestination | WebhookDestination


def _code_table(destination: Hl7Destination | FhirDestination) -> Codes:
    mapped: dict[str, Code] = {}
    for ours, theirs in destination.codes.items():
        code = Code(theirs, destination.code_system) if isinstance(theirs, str) else Code(*theirs)
        if not all(re.fullmatch(r"\S+( \S+)*", part) and printable(part) == part for part in code):
            raise ValueError(f"`codes` must give {ours} printable text without stray spaces")
        if ours.partition(".")[0] not in ASSAYS:
            raise ValueError(f"`codes` has {ours}, which does not begin with an assay's name")
        if code in mapped.values():
            raise ValueError(f"`codes` has {code.code} for two different values")
        mapped[ours] = code
    for pattern in destination.observations:
        if not any(fnmatchcase(assay, pattern.partition(".")[0]) for assay in ASSAYS):
            raise ValueError("each of `observations` must begin with an assay's name, or with *")
    return Codes(destination.code_system, mapped, destination.observations)
