"""Which of an accession's jobs answer which of its orders. Nothing here reads or writes."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from slidemeter.jobs.order import Order


class Candidate(NamedTuple):
    """A job of the accession. One that `is_lost` has no score, and no reviewer has taken it up.

    Only a job that `stands` can answer an order. Another may still lend its files.
    """

    id: str
    slide: str
    assay: str
    cutoffs: str
    scan: str
    order_id: str | None
    stands: bool
    is_lost: bool
    can_lend: bool


class Match(NamedTuple):
    """The jobs that answer an order, and the job whose files must be scored anew for it."""

    order: Order
    jobs: list[Candidate]
    source: str | None


def matches(orders: Sequence[Order], jobs: Sequence[Candidate]) -> Iterator[Match]:
    """Give each open order one slide. Both lists are oldest first."""
    taken = set[tuple[str, str]]()
    answered = {job.order_id for job in jobs if job.stands and not job.is_lost}
    for order in sorted(orders, key=lambda order: (not order.slide_id, order.id not in answered)):
        slides: dict[str, list[Candidate]] = {}
        for job in jobs:
            if order.covers(job.slide) and (job.slide, order.assay) not in taken:
                slides.setdefault(job.slide, []).append(job)
        found = (_match(order, scans) for scans in slides.values())
        slide, best = min(
            zip(slides, found, strict=True),
            key=lambda each: _rank(each[1]),
            default=("", Match(order, [], None)),
        )
        taken.add((slide, order.assay))
        yield best


def _match(order: Order, scans: Sequence[Candidate]) -> Match:
    """A signed job and its rescan both answer. A rescan for one assay serves the others too."""
    own = [job for job in scans if job.assay == order.assay]
    lenders = [job for job in scans if job.can_lend]
    newest, latest = lenders[-1] if lenders else None, {job.assay: job.scan for job in lenders}
    outdated = {job.scan for job in scans if latest.get(job.assay, job.scan) != job.scan}
    is_served = newest is None or any(
        (job.stands or job.order_id == order.id) and order.cutoffs in ("", job.cutoffs)
        for job in own
        if job.scan == newest.scan or job.scan not in outdated
    )
    source = newest.id if newest and not is_served else None
    return Match(order, [job for job in own if job.stands], source)


def _rank(match: Match) -> tuple[bool, bool, bool, bool]:
    """An order stays with its slide, until that gets no score and another may get one."""
    is_hopeless = all(job.is_lost for job in match.jobs)
    is_new = all(job.order_id != match.order.id for job in match.jobs)
    return is_hopeless, is_hopeless and not match.source, is_new, not match.jobs
