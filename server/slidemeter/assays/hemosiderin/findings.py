"""What a hemosiderin result says besides its score: the grades, the call, and the readers'."""

from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

import msgspec

from slidemeter.assays.findings import Finding, Quantity
from slidemeter.assays.hemosiderin.scoring import Assisted, CalledThs, HemosiderinDetails, ThsCutoff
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
    for reading in details.readers:
        scores = {}
        if not details.assisted:
            scores["ths", "THS"] = reading.against_model.reader
            scores["standardised_ths", "grade-standardised THS"] = (
                reading.against_model.standardised
            )
        if against := reading.against_reference:
            label = f"THS under the grades of {details.reference_reader}"
            scores["reference_standardised_ths", label] = against.standardised
        for (key, label), own in scores.items():
            key, label = f"readers.{quote(reading.name, safe='')}.{key}", f"{reading.name}: {label}"
            yield Quantity(key, label, 1, unit=THS_UNIT).finding(own.ths)


def reader_rows(record: Record) -> Iterator[dict[str, Any]]:
    """A row of `readers.csv` for each reader."""
    details = HemosiderinDetails.of(record)
    for reading in details.readers:
        own = reading.against_model
        row = {"reader": reading.name, "point_count": own.point_count, "ths": own.reader.ths}
        row |= {"model_ths": record.scores["ths"], **_matches("", own)}
        if against := reading.against_reference:
            row |= {"reference_reader": details.reference_reader, **_matches("reference_", against)}
        yield row


def _matches(prefix: str, against: Assisted) -> dict[str, Any]:
    graded = sum(map(sum, against.confusion))
    alike = sum(row[grade] for grade, row in enumerate(against.confusion))
    return {
        f"{prefix}standardised_ths": against.standardised.ths,
        f"{prefix}matched_count": against.standardised.count,
        f"{prefix}unmatched_percent": against.unmatched_percent,
        f"{prefix}same_grade_percent": 100 * alike / graded if graded else None,
    }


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
