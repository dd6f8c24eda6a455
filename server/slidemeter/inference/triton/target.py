"""Which Triton to use."""

from dataclasses import dataclass
from pathlib import Path

from slidemeter.errors import UsageError
from slidemeter_client.addresses import Address, address


@dataclass(frozen=True)
class TritonTarget:
    """How to reach Triton. An outage longer than `patience_s` ends the slide with no result."""

    address: Address
    tls: bool = False
    ca_file: Path | None = None
    patience_s: float = 120.0
    may_share_memory: bool = True


def triton_target(
    place: str | None, tls: bool = False, ca_file: Path | None = None, patience_s: float = 120.0
) -> TritonTarget | None:
    if place is None:
        if tls or ca_file:
            raise UsageError("--triton-tls and --triton-ca-file need --triton")
        return None
    if ca_file and not (ca_file.is_file() and b"-----BEGIN" in ca_file.read_bytes()):
        raise UsageError(f"--triton-ca-file {ca_file} is not a PEM file")
    try:
        return TritonTarget(address(place), tls or bool(ca_file), ca_file, patience_s)
    except ValueError as error:
        raise UsageError(f"--triton {error}") from error
