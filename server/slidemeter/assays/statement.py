"""What a result says, worded once. Every way out renders this, and words no score itself."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import NamedTuple

from slidemeter.assays.assay import Assay
from slidemeter.assays.findings import NOT_VALIDATED, OWN_VALUE, Finding, Quantity, measured
from slidemeter.assays.registry import assay_named
from slidemeter.results.cutoffs import AppliedCutoffs
from slidemeter.results.record import Part, Record

_ANALYSED = Quantity("analysed_area_mm2", "Analysed area (mm²)", 3)
_ARTEFACTS = Quantity("artefact_percent", "Tissue left out as artefact (%)", 1)
_HOTSPOTS = Quantity("hotspot_regions_percent", "Hotspot regions (%)", 0)


class PartFindings(NamedTuple):
    """A region's or crop's main findings. `reason` is why it has none."""

    name: str
    area_mm2: float | None
    reason: str | None
    findings: list[Finding]


@dataclass(frozen=True)
class Statement:
    """A record's findings, in the order in which they are shown. Without a score there are none."""

    assay: Assay
    record: Record
    findings: list[Finding]

    @property
    def scope(self) -> str:
        """What the scores are of, in words."""
        return self.assay.headings.get(self.record.scope, self.record.scope)

    @property
    def main(self) -> list[Finding]:
        """The main scores that have a value, and the count."""
        return [each for each in self.values if each.role == "main"]

    @property
    def values(self) -> list[Finding]:
        """The numbers that were measured."""
        return [each for each in self.findings if each.role != "call" and each.value is not None]

    @property
    def calls(self) -> list[Finding]:
        return [each for each in self.findings if each.role == "call" and each.value is not None]

    @property
    def bases(self) -> list[str]:
        """Where the cut-offs behind the calls come from."""
        return list(dict.fromkeys(each.basis for each in self.calls if each.basis))

    @property
    def parts(self) -> list[PartFindings]:
        return [
            PartFindings(part.name, part.area_mm2, part.reason, self.main_of(part))
            for part in self.record.regions
        ]

    @property
    def part_headings(self) -> list[str]:
        """The headings of a table of what `main_of` gives."""
        main = _labelled(self.assay.main_quantities, self.assay, self.record)
        return [each.finding(None).caption for each in main]

    def main_of(self, part: Part | Record) -> list[Finding]:
        """The main findings as a row of a table, which keeps the place of one with no value."""
        found = [] if part.reason else measured(self.assay.main_quantities, part.scores)
        own = {each.key for each in part.own_values} if isinstance(part, Record) else ()
        return [replace(each, caveat=OWN_VALUE) if each.key in own else each for each in found]

    def class_table(self) -> list[list[str]]:
        """The findings about classes as rows of text, under a row of headings. It may be empty."""
        cells = {(f.of_class, f.key): f.text for f in self.findings if f.of_class is not None}
        columns = {f.key: replace(f, of_class=None).caption for f in self.findings if f.of_class}
        rows = [
            [name, *(cells.get((name, key), "") for key in columns)]
            for name in dict.fromkeys(name for name, _ in cells)
        ]
        return [["Class", *columns.values()], *rows] if rows else []

    def as_json(self) -> list[dict[str, object]]:
        """The findings, for programs."""
        keys = "value", "unit", "caveat", "role", "basis"
        return [
            {"code": each.code, "label": each.name, "text": each.text}
            | {key: value for key, value in asdict(each).items() if key in keys}
            for each in self.findings
        ]


def statement_of(record: Record) -> Statement:
    """Raises `UsageError` if the record's assay is not installed."""
    assay = assay_named(record.assay)
    findings = _with_own_values(_findings(assay, record), record) if record.is_scored else ()
    return Statement(assay, record, list(findings))


def _with_own_values(findings: Iterator[Finding], record: Record) -> Iterator[Finding]:
    """Mark each of the pathologist's own values, and put the model's after it."""
    own_values = {each.key: each for each in record.own_values}
    for finding in findings:
        if own := own_values.get(finding.code):
            yield replace(finding, caveat=OWN_VALUE)
            key, label = f"{finding.key}.model", f"{finding.label}, by the model"
            yield replace(finding, key=key, label=label, value=own.model_value)
        else:
            yield finding


def _labelled(quantities: Sequence[Quantity], assay: Assay, record: Record) -> list[Quantity]:
    labels = assay.own_labels(record)
    return [each._replace(label=labels.get(each.key, each.label)) for each in quantities]


def _findings(assay: Assay, record: Record) -> Iterator[Finding]:
    main = _labelled(assay.main_quantities, assay, record)
    every = _labelled(assay.quantities, assay, record)
    yield from (replace(each, role="main") for each in measured(main, record.scores))
    yield from measured([each for each in every if each not in main], record.scores)
    yield from assay.further_findings(record)
    if record.cutoffs:
        (score,) = _labelled([assay.quantity(record.cutoffs.score)], assay, record)
        yield from _calls(score, record.cutoffs, record.provenance.method)
    yield _ANALYSED.finding(record.quality.analysed_area_mm2)
    yield _ARTEFACTS.finding(record.quality.artefact_percent)


def _calls(score: Quantity, cutoffs: AppliedCutoffs, method: str) -> Iterator[Finding]:
    standing = "validated" if cutoffs.validated else NOT_VALIDATED
    caveat = f"cut-off {standing} for {'this model' if method == 'model' else 'these outlines'}"
    basis = (
        f"The cut-offs '{cutoffs.name}' are for {cutoffs.tumour} ({cutoffs.species}), with "
        f"{cutoffs.method}. Source: {cutoffs.source}."
    )
    if test := cutoffs.validation:
        figures = "; ".join(
            f"at {each.value}, sensitivity {each.sensitivity_percent}% and specificity "
            f"{each.specificity_percent}%"
            for each in test.thresholds
        )
        basis += f" They are validated on {test.cases} other cases with {test.events} events"
        basis += f" ({figures})."
    for threshold in cutoffs.thresholds:
        value, call = f"{threshold.value:g}", threshold.call
        words = f"{call} {value}" if call else f"no call, as {cutoffs.no_call_reason}"
        key, label = f"{score.key}.call_{value}", f"{score.label} against the cut-off {value}"
        yield Finding(key, label, words, caveat=caveat, role="call", basis=basis)
    if cutoffs.hotspot_regions_percent is not None:
        yield _HOTSPOTS._replace(caveat=caveat).finding(cutoffs.hotspot_regions_percent)
