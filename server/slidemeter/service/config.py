"""A server's settings: its command line, over its TOML file."""

import re
import socket
import ssl
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, NamedTuple
from urllib.parse import urlsplit

from msgspec import Meta, field, structs

from slidemeter.assays.registry import ASSAYS, assay_named
from slidemeter.errors import UsageError
from slidemeter.inference.devices.choice import gpu_count, needs_gpu
from slidemeter.inference.manifest_file import load_model, model_folder
from slidemeter.inference.triton.target import triton_target
from slidemeter.jobs.checking import check_request
from slidemeter.jobs.limits import Limits
from slidemeter.jobs.request import JobRequest, ScoringConfig
from slidemeter.lis.destinations import AnyDestination, Destination
from slidemeter.pipeline.settings import Settings, can_serve
from slidemeter.service.dicom.settings import DicomSettings
from slidemeter.service.orders.settings import OrderSettings
from slidemeter.typed_input import Section, load_toml
from slidemeter_client.addresses import Address, address

_Host = Annotated[
    str,
    Meta(
        pattern=r"(?a)\A([\w.-]+|\[[0-9A-Fa-f:.]+\])\Z",
        description="a host name without scheme or port",
    ),
]
_Destinations = Annotated[
    tuple[AnyDestination, ...],
    Meta(description="a list: begin each with [[destinations]], in double brackets"),
]


class AssaySettings(Section, frozen=True):
    """An `[assays.NAME]` table. Its `models` take the place of those that all assays share."""

    models: tuple[str, ...] | None = None
    options: dict[str, str] = field(default_factory=dict)


class ConfigFile(Limits, frozen=True):
    """The keys of `--config`, beside the limits. docs/server.md explains each."""

    listen: str = "127.0.0.1:50051"
    http: str | None = None
    tls_cert: Path | None = None
    tls_key: Path | None = None
    tls_client_ca: Path | None = None
    review_url: str | None = None
    http_hosts: tuple[_Host, ...] = ()
    device: str = "auto"
    precision: str = "auto"
    triton: str | None = None
    triton_tls: bool = False
    triton_ca_file: Path | None = None
    models: tuple[str, ...] = ()
    assays: dict[str, AssaySettings] = field(default_factory=dict)
    cutoffs: tuple[Path, ...] = ()
    destinations: _Destinations = ()
    dicom: DicomSettings | None = None
    orders: OrderSettings | None = None

    def __post_init__(self) -> None:
        names = [destination.route.name for destination in self.destinations]
        if len(set(names)) < len(names):
            raise ValueError("each of `destinations` needs a `name` of its own")
        if self.review_url is not None and not _is_page_address(self.review_url):
            raise ValueError(
                "`review_url` must be an address such as https://slidemeter.example.org:8443"
            )


class Tls(NamedTuple):
    """The server's certificate. With `client_ca`, a client needs one too, beside its token."""

    cert: Path
    key: Path
    client_ca: Path | None

    def context(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        try:
            context.load_cert_chain(self.cert, self.key, password="")
            if self.client_ca:
                context.load_verify_locations(self.client_ca)
                context.verify_mode = ssl.CERT_REQUIRED
        except OSError as error:
            raise UsageError(f"the TLS files are not matching, unencrypted PEM: {error}") from error
        return context


@dataclass(frozen=True)
class Config:
    """A server's checked settings. `hosts` are further names of the page, in lower case."""

    data: Path
    listen: Address
    http: Address | None
    tls: Tls | None
    scoring: ScoringConfig
    limits: Limits
    review_url: str | None = None
    hosts: tuple[str, ...] = ()
    destinations: tuple[Destination, ...] = ()
    dicom: DicomSettings | None = None
    orders: OrderSettings | None = None


def load_config(data: Path, file: Path | None, options: Mapping[str, Any]) -> Config:
    """Read and check a server's settings. `options` overrule the file's keys of the same names."""
    stored = load_toml(file, ConfigFile) if file else ConfigFile()
    overruled = {key: options[key] for key in stored.__struct_fields__ if options.get(key)}
    given = structs.replace(stored, **overruled)
    listen = _listener("listen", given.listen)
    http = None if given.http is None else _listener("http", given.http)
    tls = _tls(given)
    for listener in (listen, http):
        if listener and not listener.is_loopback and not tls:
            raise UsageError(f"{listener} is not loopback, so it needs --tls-cert and --tls-key")
    base = file.parent if file else Path()
    scoring = _scoring(given, base, Path() if "models" in overruled else base)
    for table, way_in in {"dicom": given.dicom, "orders": given.orders}.items():
        if way_in is None:
            continue
        if way_in.tls and not tls:
            raise UsageError(f"{file}: `{table}.tls` needs the server's --tls-cert and --tls-key")
        for key in way_in.assays:
            try:
                check_request(way_in.request(key), scoring)
            except UsageError as error:
                raise UsageError(f"{file}: in `{table}.assays.{key}`, {error}") from error
    return Config(
        data=data.resolve(),
        listen=listen,
        http=http,
        tls=tls,
        scoring=scoring,
        limits=given,
        review_url=given.review_url.rstrip("/") if given.review_url else _own_url(http, tls),
        hosts=tuple(name.lower().strip("[]") for name in given.http_hosts),
        destinations=given.destinations,
        dicom=given.dicom,
        orders=given.orders,
    )


def _listener(key: str, text: str) -> Address:
    try:
        return address(text)
    except ValueError as error:
        raise UsageError(f"`{key}`: {error}") from error


def _tls(given: ConfigFile) -> Tls | None:
    if not (given.tls_cert or given.tls_key or given.tls_client_ca):
        return None
    if not (given.tls_cert and given.tls_key):
        raise UsageError("TLS needs both --tls-cert and --tls-key")
    tls = Tls(given.tls_cert, given.tls_key, given.tls_client_ca)
    tls.context()  # which checks the files
    return tls


def _scoring(given: ConfigFile, base: Path, models_base: Path) -> ScoringConfig:
    """Paths in the file are relative to `base`, and the shared models to `models_base`."""
    # An outage must end in a hold before it looks like a hung worker.
    patience_s = min(given.stall_s / 4, 60)
    triton = triton_target(given.triton, given.triton_tls, given.triton_ca_file, patience_s)
    models = _by_assay(_model_folders(given.models, models_base))
    options = {}
    for name, own in given.assays.items():
        if own.models is not None:
            models[name] = _model_folders(own.models, base)
        options[name] = _options(name, own.options, base)
    Settings(device=given.device, precision=given.precision, triton=triton)  # which checks them
    if needs_gpu(given.device, given.precision):
        gpu_count()  # which fails without a GPU
    cutoffs = {path.stem: path.resolve() for path in given.cutoffs}
    scoring = ScoringConfig(models, cutoffs, triton, given.device, options, given.precision)
    if unused := {*cutoffs}.difference(*scoring.cutoffs.values()):
        raise UsageError(f"no assay takes cut-offs for the `score` of {cutoffs[unused.pop()]}")
    for name in given.assays:
        try:
            scoring.settings(JobRequest(name, ())).load_models()
        except UsageError as error:
            raise UsageError(f"in `assays.{name}`, {error}") from error
    return scoring


def _model_folders(given: Sequence[str], base: Path) -> tuple[Path, ...]:
    return tuple((base / model_folder(each)).resolve() for each in given)


def _options(assay: str, given: Mapping[str, str], base: Path) -> dict[str, str]:
    """An assay's options for every job, with absolute paths."""
    options = dict(given)
    for option in assay_named(assay).options:
        if option.on_image and option.name in given:
            raise UsageError(f"`assays.{assay}.options.{option.name}` belongs to one slide")
        if option.read and option.name in given:
            options[option.name] = str((base / given[option.name]).resolve())
    return options


def _own_url(http: Address | None, tls: Tls | None) -> str | None:
    """The page's address by its listener. One on every interface goes by the machine's name."""
    if http is None or not http.port:
        return None
    if http.host in ("0.0.0.0", "::"):
        http = http._replace(host=socket.getfqdn().lower())
    return f"{'https' if tls else 'http'}://{http}"


def _is_page_address(url: str) -> bool:
    with suppress(ValueError):
        is_plain = re.fullmatch(r"https?://[\w.:\[\]-]+(/[\w./~%-]*)?", url, re.ASCII)
        return bool(is_plain and urlsplit(url).hostname and urlsplit(url).port != 0)
    return False


def _by_assay(folders: Sequence[Path]) -> dict[str, tuple[Path, ...]]:
    """Each model goes to the assays that can use it."""
    given, by_assay = [(folder, load_model(folder)) for folder in folders], {}
    for name, assay in ASSAYS.items() if given else ():
        shipped = list(map(load_model, assay.models))
        by_assay[name] = tuple(
            f
            for f, model in given
            if model.task == assay.users_task
            or any(can_serve(model, each, name) for each in shipped)
        )
    if unused := {*folders}.difference(*by_assay.values()):
        raise UsageError(f"no assay has a use for the model {unused.pop()}")
    return by_assay
