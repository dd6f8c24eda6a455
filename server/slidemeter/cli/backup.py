"""Copy a server's data folder. The server may be running."""

import argparse
from pathlib import Path

from slidemeter.tables import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data", type=Path, required=True, metavar="DIR", help="the server's")
    parser.add_argument("backup", type=Path, metavar="BACKUP", help="a new folder")


def run(options: argparse.Namespace) -> int:
    from slidemeter.jobs.backup import back_up

    count = back_up(options.data, options.backup)
    print(printable(f"Jobs in the backup {options.backup}: {count:,}"))
    return 0
