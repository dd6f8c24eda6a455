"""List, resend or dismiss the results that a server sends out. The server may be running."""

import argparse
import sys
from contextlib import closing
from pathlib import Path

from slidemeter.errors import UsageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True)
    listing = actions.add_parser("list", help="show the newest deliveries")
    listing.add_argument("--troubled", action="store_true", help="only those that are stuck")
    listing.add_argument("--limit", type=int, default=200, help="how many to show (default: 200)")
    listing.add_argument("--job", metavar="JOB", help="only this job's")
    resend = actions.add_parser("resend", help="send again now, under the same control id")
    dismiss = actions.add_parser("dismiss", help="give up for now, so that the job can be deleted")
    for action in (resend, dismiss):
        action.add_argument("ids", metavar="ID", type=int, nargs="+")
    release = actions.add_parser("release", help="give a held job its accession number")
    release.add_argument("job", metavar="JOB")
    release.add_argument("accession", metavar="ACCESSION")
    confirm = actions.add_parser("confirm", help="after a restore, send the results that wait")
    for action in (listing, resend, dismiss, release, confirm):
        action.add_argument("--data", type=Path, required=True, metavar="DIR", help="the server's")


def run(options: argparse.Namespace) -> int:
    from slidemeter.jobs.database import existing_database
    from slidemeter.jobs.store import Store

    with closing(existing_database(options.data)) as database:
        store = Store(database, options.data)
        if options.action == "list":
            print("ID\tJob\tDestination\tStatus\tState\tAttempts\tControl id\tError")
            for d in store.outbox.deliveries(
                options.job, options.troubled, min(options.limit, 2**62)
            ):
                facts = d.id, d.job, d.destination, d.status, d.state, d.attempts, d.control_id
                mark = f"given up by {d.given_up_by}; " if d.given_up_by else ""
                print(*facts, f"{mark}{d.error}".removesuffix("; "), sep="\t")
            owed, troubled, given_up = store.outbox.counts()
            print(f"In all: {owed} owed, {troubled} stuck, {given_up} given up", file=sys.stderr)
        elif options.action == "confirm":
            print(f"Jobs confirmed: {store.outbox.confirm_restore():,}")
        elif options.action == "release":
            if (job := store.get(options.job)) is None:
                raise UsageError(f"there is no job {options.job}")
            from slidemeter.jobs.intake import give_accession  # slow to import

            give_accession(store, job, options.accession)
        else:
            act, rule = {
                "resend": (store.outbox.resend, "held, withdrawn or followed by a later message"),
                "dismiss": (store.outbox.dismiss, "sent or dismissed already"),
            }[options.action]
            if left := [str(each) for each in options.ids if not (0 < each < 2**63 and act(each))]:
                raise UsageError(f"cannot {options.action} {', '.join(left)}: unknown, {rule}")
    return 0
