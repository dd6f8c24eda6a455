"""Measure throughput, latency and memory, on this machine or a server, to size hardware."""

import argparse
import json
import signal
from contextlib import ExitStack
from pathlib import Path

from slidemeter.cli.options import (
    add_assay_option,
    add_device_options,
    add_export_option,
    add_model_option,
    add_mpp_option,
    add_threads_option,
    add_triton_options,
    settings_of,
)
from slidemeter.errors import UsageError

DEFAULT_AREA_MM2 = 4.0


def numbers(text: str) -> list[int]:
    return [int(number) for number in text.split(",")]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("inputs", nargs="*", type=Path, metavar="INPUT", help="your slides (default: a drawn one)")
    add("--out", type=Path, default="benchmark", metavar="DIR", help="default: %(default)s")
    add("--area", type=float, metavar="MM2", help=f"of the drawn slide ({DEFAULT_AREA_MM2:g})")
    add("--concurrency", type=numbers, default="1,2,4", metavar="N,...", help="slides at once")
    add("--runs", type=int, metavar="N", help="slides for each concurrency (default: 8 or more)")
    add("--json", action="store_true", help="print JSON, not tables")
    for add_option in (add_assay_option, add_mpp_option, add_export_option, add_model_option):
        add_option(parser)
    for add_option in (add_device_options, add_threads_option, add_triton_options):
        add_option(parser)
    add = parser.add_argument_group("against a server").add_argument
    add("--server", metavar="HOST:PORT")
    add("--token-file", type=Path, metavar="F", help="an admin's, as the jobs are deleted")
    add("--ca-file", type=Path, metavar="F", help="trust this authority, and not the public ones")
    add("--cert-file", type=Path, metavar="F", help="a client certificate")
    add("--key-file", type=Path, metavar="F", help="its private key")
    parser.set_defaults(tls=False, use_proxy=False, patience=30)


def run(options: argparse.Namespace) -> int:
    from slidemeter.benchmark.remote import ServerLoad, translating_errors
    from slidemeter.benchmark.report import lines_of
    from slidemeter.benchmark.run import JSON_FILE, PLOT_FILE, BenchmarkPlan, run_benchmark
    from slidemeter.cli.printing import tell
    from slidemeter.pipeline.settings import Settings
    from slidemeter.slides import find_slides
    from slidemeter_client.commands import connect

    settings = settings_of(options)
    if options.inputs and options.area is not None:
        raise UsageError("--area is for a drawn slide, and cannot go with an INPUT")
    if bool(options.server) != bool(options.token_file):
        raise UsageError("--server and --token-file go together")
    sent = Settings(settings.assay, settings.mpp, exports=settings.exports)
    if options.server and settings != sent:
        raise UsageError("a server has its own models, device, precision, threads and Triton")
    area_mm2 = DEFAULT_AREA_MM2 if options.area is None else options.area
    plan = BenchmarkPlan(
        settings, find_slides(options.inputs), area_mm2, options.concurrency, options.runs
    )
    with ExitStack() as stack:
        server = None
        if options.server:
            with translating_errors():
                server = ServerLoad(stack.enter_context(connect(options)), settings)
            # So that its jobs are deleted.
            before = signal.signal(signal.SIGTERM, signal.default_int_handler)
            stack.callback(signal.signal, signal.SIGTERM, before)
        figures = run_benchmark(plan, options.out, tell, server)
    print(json.dumps(figures) if options.json else "\n".join(lines_of(figures)))
    tell(f"Figures and plot: {options.out / JSON_FILE}, {options.out / PLOT_FILE}")
    return 0
