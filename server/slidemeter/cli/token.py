"""Add, list or revoke a server's tokens. The server may be running."""

import argparse
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

from slidemeter.tables import terminal_table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True)
    add = actions.add_parser("add", help="print a new token, which is shown only this once")
    add.add_argument(
        "--role", choices=("scanner", "reviewer", "admin", "reader"), default="scanner"
    )
    revoke = actions.add_parser("revoke", help="end a token's use at once")
    for action in (add, revoke):
        action.add_argument("name", metavar="NAME")
    for action in (add, revoke, actions.add_parser("list", help="show names and roles")):
        action.add_argument("--data", type=Path, required=True, metavar="DIR", help="the server's")


def run(options: argparse.Namespace) -> int:
    from slidemeter.jobs.database import existing_database
    from slidemeter.jobs.tokens import Tokens

    with closing(existing_database(options.data)) as database:
        tokens = Tokens(database)
        if options.action == "add":
            print(tokens.add(options.name, options.role))
        elif options.action == "revoke":
            tokens.revoke(options.name)
        else:
            rows = [(t.name, t.role, _day(t.created), _day(t.revoked)) for t in tokens.listed()]
            print(terminal_table([("Name", "Role", "Created", "Revoked"), *rows]))
    return 0


def _day(moment: float | None) -> str:
    return "–" if moment is None else datetime.fromtimestamp(moment, UTC).date().isoformat()
