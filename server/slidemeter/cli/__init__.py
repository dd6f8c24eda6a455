"""The `slidemeter` command. A command imports what it needs only once it runs."""

import argparse
import atexit
import gc
import os
import sys
from collections.abc import Sequence

from slidemeter.cli import (
    backup,
    bench,
    convert,
    embed,
    evaluate,
    info,
    learn,
    measure,
    node,
    outbox,
    readings,
    restore,
    score,
    serve,
    study,
    tiles,
    token,
    train,
    triton,
)
from slidemeter.cli.supervisor import supervised
from slidemeter.errors import SlidemeterError, UsageError
from slidemeter.tables import printable
from slidemeter_client.arguments import Parser
from slidemeter_client.errors import on_command_line

NOT_SCORED = 1
WRONG_CALL = 2
INTERRUPTED = 130
_ON_FILES = score, measure, info, study, tiles, embed, learn, evaluate, train, convert
_ON_MACHINES = serve, token, readings, outbox, backup, restore, triton, node, bench
_SUPERVISED = score, measure


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *unused: object) -> None:
        from importlib.metadata import version

        print(f"slidemeter {version('slidemeter')}")
        parser.exit()


def main(arguments: Sequence[str] | None = None) -> int:
    parser = Parser(
        prog="slidemeter",
        description="Fast, reproducible scores from pathology slides. For research use only.",
        epilog="Exit status: 0 if every input was scored, 1 if one was not, 2 for a wrong call.",
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for command in (*_ON_FILES, *_ON_MACHINES):
        name = command.__name__.rpartition(".")[2]
        subparser = commands.add_parser(name, help=command.__doc__, description=command.__doc__)
        command.add_arguments(subparser)
        subparser.set_defaults(run=command.run, is_supervised=command in _SUPERVISED)
    options = parser.parse_args(arguments)
    # Nothing here multiplies matrices, and idle BLAS threads spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    # Python's last search for cycles would take a sixth of a field's time.
    atexit.register(gc.freeze)
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    options.has_crashed = False
    try:
        # Only as a program of its own is the process still safe to fork.
        if options.is_supervised and arguments is None:
            return supervised(options)
        return int(options.run(options))
    except SlidemeterError as error:
        print(f"slidemeter: {printable(on_command_line(error))}", file=sys.stderr)
        return WRONG_CALL if isinstance(error, UsageError) else NOT_SCORED
    except BrokenPipeError:  # the reader has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return NOT_SCORED
    except KeyboardInterrupt:
        print("slidemeter: interrupted; finished results are kept", file=sys.stderr)
        return INTERRUPTED
