"""A result's findings as observations. A code names its assay and its scope."""

from collections.abc import Iterator
from typing import NamedTuple

from slidemeter.assays.findings import Finding
from slidemeter.assays.statement import Statement


class Observation(NamedTuple):
    """One value of a message. A number has a `unit`, and the report's decimals. Text has none.

    `part` numbers a region or crop from 1. A `value` of None could not be measured.
    """

    code: str
    label: str
    value: str | None
    unit: str | None = None
    part: int | None = None

    @property
    def identity(self) -> tuple[str, int | None]:
        return self.code, self.part


def scope_text(statement: Statement) -> str:
    return statement.scope if statement.record.complete else f"{statement.scope}; INCOMPLETE CASE"


def observations_of(statement: Statement) -> Iterator[Observation]:
    """The observations of a result that has a score: its own, and then those of each part."""
    record, scope = statement.record, scope_text(statement)
    yield Observation(f"{record.assay}.scope", "Scope", scope)
    for finding in statement.findings:
        yield _observation(finding, f"{record.assay}.{record.scope}", scope)
    kind = "crop" if record.is_case else "region"
    for number, part in enumerate(statement.parts, start=1):
        found = part.findings or [Finding("no_score", "No score", part.reason)]
        for finding in [Finding("name", "Name", part.name), *found]:
            scope = f"{kind} {number} alone: {part.name}"
            yield _observation(finding, f"{record.assay}.{kind}", scope)._replace(part=number)


def _observation(finding: Finding, prefix: str, scope: str) -> Observation:
    """A caveat goes in the label. That of a cut-off goes in the call, which an LIS always shows."""
    value, label = finding.value, finding.caption
    if isinstance(value, int | float):
        value = f"{value:z.{finding.decimals}f}"
    elif finding.basis and finding.caveat:
        value, label = f"{value} ({finding.caveat})", finding.name
    return Observation(f"{prefix}.{finding.code}", f"{label} [{scope}]", value, finding.unit)
