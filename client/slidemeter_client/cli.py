"""The arguments of `slidemeter-client`."""

import argparse
import logging
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from slidemeter_client.arguments import Parser
from slidemeter_client.errors import ClientError, RefusedError, SavingError, SlideError

NOT_SCORED = 1
WRONG_CALL = 2
INTERRUPTED = 130
_STATES = ("queued", "running", "done", "failed", "cancelled")


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    from slidemeter_client import commands

    sys.stdout.reconfigure(errors="replace", line_buffering=True)  # type: ignore[union-attr]
    stamp = "%(asctime)s " if options.command == "watch" else ""
    logging.basicConfig(format=f"{stamp}%(message)s", level=logging.INFO)
    try:
        with commands.connect(options) as client:
            return int(getattr(commands, options.command)(client, options))
    except ClientError as error:
        print(f"slidemeter-client: {commands.shown(error)}", file=sys.stderr)
        if isinstance(error, RefusedError):
            return WRONG_CALL if error.code == "INVALID_ARGUMENT" else NOT_SCORED
        return NOT_SCORED if isinstance(error, SlideError | SavingError) else WRONG_CALL
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return NOT_SCORED
    except KeyboardInterrupt:
        print("slidemeter-client: interrupted; submitted jobs go on", file=sys.stderr)
        return INTERRUPTED


def _parser() -> argparse.ArgumentParser:
    parser = Parser(
        prog="slidemeter-client",
        description="Send slides to a Slidemeter server, and get their results.",
        epilog="Exit status: 0 if every input was scored, 1 if one was not, 2 for a wrong call.",
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, purpose: str) -> Callable[..., object]:
        subparser = commands.add_parser(name, help=purpose, description=purpose)
        _add_connection_options(subparser.add_argument_group("connection").add_argument)
        return subparser.add_argument

    add = command("submit", "Send slides, wait, and show their scores.")
    what = "slides, images, folders of them, or a folder of case folders"
    add("inputs", nargs="*", type=Path, metavar="INPUT", help=what)
    what = "in place of INPUT, a table with the column slide, and optionally case, roi, mpp, assay"
    add("--sheet", type=Path, metavar="FILE", help=what)
    _add_job_options(add)
    add("--no-wait", action="store_true", help="print each job's id, and leave")
    what = "GeoJSON or XML: score each marked region; or a folder of files named like their slides"
    add("--roi", type=Path, metavar="FILE|DIR", help=what)
    what = "the classes of those regions to score (default: the only one, or the tumour's)"
    add("--roi-classes", type=lambda names: names.split(","), default=[], metavar="A,B", help=what)
    add("--reader", type=Path, metavar="FILE", help="hemosiderin: readers' own graded points")
    add("--case", metavar="NAME", help="the inputs are crops of one tumour: give one result")
    for identifier in ("--accession", "--slide-id", "--case-id"):
        add(identifier, metavar="TEXT", help="stored with the job")
    add("--overrule", action="store_true", help="in a batch, --mpp is for every file")
    add("--key", metavar="TEXT", help="an idempotency key: a repeat gives the same job")

    add = command("fetch", "Wait for jobs, and write the results that stand for their slides.")
    add("job_ids", nargs="+", metavar="JOB")
    add("--out", type=Path, required=True, metavar="DIR")
    add("--revision", type=_revision, metavar="N", help="not the standing one; 0 is the original")

    add = command("watch", "Send each new slide that appears in a folder or below it.")
    add("folder", type=Path, metavar="FOLDER")
    _add_job_options(add)
    add("--quiet", type=float, default=30, metavar="S", help="seconds without change (default: 30)")
    add("--pattern", action="append", default=[], metavar="REGEX", help="as in (?P<accession>.+)_")
    add("--assay-for", action="append", default=[], metavar="GLOB=ASSAY", help="by a slide's name")
    add("--skip", action="append", default=[], metavar="GLOB", help="send no slide of such a name")
    add("--overrule", action="store_true", help="--mpp is for every file")
    add("--state", type=Path, metavar="FILE", help="the record of what was sent")
    add("--once", action="store_true", help="leave when nothing more is awaited")

    add = command("jobs", "List jobs, newest first.")
    add("--state", choices=_STATES)
    add("--accession", metavar="TEXT")
    add("--limit", type=int, default=100, metavar="N", help="0 lists all (default: 100)")

    command("cancel", "Stop jobs.")("job_ids", nargs="+", metavar="JOB")
    command("delete", "Remove ended jobs with their files.")("job_ids", nargs="+", metavar="JOB")
    command("assays", "List the server's assays and models.")
    return parser


def _revision(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 10):
        raise argparse.ArgumentTypeError("a revision is a whole number, from 0")
    return int(text)


def _add_connection_options(add: Callable[..., object]) -> None:
    add("--server", default="127.0.0.1:50051", metavar="HOST:PORT", help="default: %(default)s")
    add("--token-file", type=Path, required=True, metavar="F")
    add("--ca-file", type=Path, metavar="F", help="trust this authority, and not the public ones")
    add("--cert-file", type=Path, metavar="F", help="a client certificate")
    add("--key-file", type=Path, metavar="F", help="its private key")
    add("--tls", action="store_true", help="use TLS on loopback too")
    add("--use-proxy", action="store_true", help="heed the proxy variables")
    add("--patience", type=float, default=120, metavar="S", help="wait for an absent server")


def _add_job_options(add: Callable[..., object]) -> None:
    add("--out", type=Path, metavar="DIR", help="write the result folders here")
    add("--assay", default="morphometry", help="what to score (default: morphometry)")
    add("--mpp", type=float, metavar="X", help="µm per pixel; in a batch, for files without")
    add("--stain", choices=("he", "iron"), help="state the stain, where its check is wrong")
    add("--cutoffs", metavar="NAME", help="cut-offs that the server has")
    add("--export", type=lambda names: names.split(","), default=[], metavar="geojson,labels,csv")
    add("--priority", choices=("urgent", "routine", "batch"), default="routine")
