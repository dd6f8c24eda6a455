"""Run the gRPC server that scanners send slides to."""

import argparse
import os
from pathlib import Path

from slidemeter.cli.options import add_model_option, add_precision_option, add_triton_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--data", type=Path, required=True, metavar="DIR", help="for jobs, slides and results")
    add("--listen", metavar="HOST:PORT", help="for gRPC (default: 127.0.0.1:50051)")
    add("--http", metavar="HOST:PORT", help="for the review page and metrics (default: none)")
    add("--config", type=Path, metavar="FILE", help="limits, the LIS and DICOM, in TOML")
    add("--tls-cert", type=Path, metavar="F", help="needed for any address but loopback")
    add("--tls-key", type=Path, metavar="F", help="its private key")
    add("--tls-client-ca", type=Path, metavar="F", help="require client certificates from it")
    add_model_option(parser)
    add("--device", metavar="auto|cpu|cuda", help="each GPU gets a worker (default: auto)")
    add_precision_option(parser, None)
    add_triton_options(parser)


def run(options: argparse.Namespace) -> int:
    import asyncio
    import logging

    # Workers are started afresh, and never forked with gRPC's threads.
    os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"
    from slidemeter.service.config import load_config
    from slidemeter.service.server import serve

    config = load_config(options.data, options.config, vars(options))
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("slidemeter").setLevel(logging.INFO)
    asyncio.run(serve(config))
    return 0
