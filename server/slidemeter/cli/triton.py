"""Install and run a real Triton server on loopback, on the CPU, over the model repository."""

import argparse
from pathlib import Path

from slidemeter.errors import UsageError
from slidemeter_client.addresses import address


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--listen", type=address, default="127.0.0.1:8001", metavar="HOST:PORT", help="for gRPC")
    add(
        "--repository", type=Path, metavar="DIR", help="model folders, in place of the shipped ones"
    )
    add("--tls-cert", type=Path, metavar="F", help="serve TLS with this certificate")
    add("--tls-key", type=Path, metavar="F", help="and this key")
    add("--install-only", action="store_true", help="download it, and do not start it")


def run(options: argparse.Namespace) -> int:
    from slidemeter.inference.devices.cores import usable_cores
    from slidemeter.inference.manifest import REPOSITORY
    from slidemeter.inference.triton import launch

    if options.install_only:
        launch.install()
        return 0
    if bool(options.tls_cert) != bool(options.tls_key):
        raise UsageError("TLS needs both --tls-cert and --tls-key")
    tls = (options.tls_cert, options.tls_key) if options.tls_cert else None
    return launch.exec_triton(options.listen, options.repository or REPOSITORY, usable_cores(), tls)
