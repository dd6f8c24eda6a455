"""What a hemosiderin result says besides its score: the grades, the call, and a reader's."""

from collections.abc import Iterator

import msgspec

from slidemeter.assays.findings import Finding, Quantity
from slidemeter.assays.hemosiderin.scoring import CalledThs, HemosiderinDetails, ThsCutoff
from slidemeter.results.record import Record

THS_UNIT = "{score}"
_CAVEAT = "cut-off not validated for this model"
_READERS_POINTS = Quantity("reader_point_count", "Cells that the reader marked", 0)
_UNMATCHED = Quantity("reader_unmatched_percent", "Of those, matching no macrophage (%)", 1)


def further_findings(record: Record) -> Iterator[Finding]:
    score, details = msgspec.convert(record.scores, CalledThs), HemosiderinDetails.of(record)
    for grade, count in enumerate(score.grade_counts):
        yield Quantity(f"grade_{grade}_count", f"Cells of grade {grade}", 0).finding(count)
    yield _call("call", "THS", score, details.ths_cutoff)
    if assisted := details.assisted:
        yield _READERS_POINTS.finding(assisted.point_count)
        yield _UNMATCHED.finding(assisted.unmatched_percent)
        for key, label, own in (
            ("reader", "The reader's THS", assisted.reader),
            ("standardised", "Grade-standardised THS", assisted.standardised),
        ):
            yield Quantity(f"{key}_ths", label, 1, unit=THS_UNIT).finding(own.ths)
            yield _call(f"{key}_call", label, own, details.ths_cutoff)


def _call(key: str, label: str, score: CalledThs, cutoff: ThsCutoff) -> Finding:
    words = score.call or f"no call, as {score.no_call_reason}"
    if score.borderline:
        words += ", borderline"
    if score.readers_disagree:
        words += ", where readers disagree"
    basis = (
        f"The cut-off of {cutoff.value} is for the {cutoff.species}, with {cutoff.method}. "
        f"Source: {cutoff.source}."
    )
    label += " against the cut-off"
    return Finding(key, label, words, caveat=_CAVEAT, role="call", basis=basis)
