"""Make a server's data folder from a backup."""

import argparse
from datetime import UTC, datetime
from pathlib import Path

from slidemeter.tables import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data", type=Path, required=True, metavar="DIR", help="a new folder")
    parser.add_argument("backup", type=Path, metavar="BACKUP", help="from `slidemeter backup`")


def run(options: argparse.Namespace) -> int:
    from slidemeter.jobs.backup import restore

    moment = datetime.fromtimestamp(restore(options.backup, options.data), UTC)
    print(printable(f"{options.data} is restored to {moment.isoformat(timespec='seconds')}."))
    print("Reviews and readings since then must be made again, and tokens added or revoked again.")
    print("Watchers resend their slides. Any other slide since then must be sent again.")
    print("Repeat any later removal or correction of an accession number on the worklist.")
    print("Then run `slidemeter outbox confirm`. Until then, the LIS gets none of these results.")
    return 0
