"""A result and its assay as the page's JavaScript gets them, which knows no assay of its own."""

from slidemeter.assays.findings import Finding
from slidemeter.assays.registry import assay_named
from slidemeter.assays.statement import statement_of
from slidemeter.drawing.charts import heat_of
from slidemeter.learning.cells import LEAST_LABELS
from slidemeter.results.notes import UNMARKED
from slidemeter.results.record import Record, number_in
from slidemeter.review.gallery import gallery_titles
from slidemeter.review.stored import StoredResult
from slidemeter.tables import number

# What to do on this page about a note, by its code.
_ADVICE = {UNMARKED: " To mark it, draw round it with Include."}


def declaration(stored: StoredResult) -> dict[str, object]:
    """What the page needs to draw and edit a result."""
    assay, kind = stored.assay, stored.assay.objects
    return {
        "styles": [style._asdict() for style in kind.legend] if kind else [],
        "objects_up_to_mpp": kind.shown_up_to_mpp if kind else None,
        "is_outlined": bool(kind and kind.is_outlined),
        "noun": stored.noun,
        "has_cells": stored.has_cells,
        "grades": list(kind.grades) if kind else [],
        "classes": stored.classes,
        "can_refit": stored.can_refit,
        "least_to_refit": LEAST_LABELS,
        "paints": stored.paints,
        "own_values": {each.key: assay.quantity(each.key).label for each in assay.own_values},
        "galleries": gallery_titles(stored),
    }


def main_score(record: Record) -> dict[str, object]:
    """A result's line in the worklist."""
    statement = statement_of(record)
    first = next(iter(statement.main), None)
    return {
        "code": first.code if first else None,
        "number": first.value if first else None,
        "label": first.caption if first else None,
        "value": first.text if first else None,
        "scope": statement.scope,
        "reason": record.reason or (None if record.complete else "incomplete case"),
    }


def panel(record: Record, original: Record) -> dict[str, object]:
    """What stands beside the slide. A row is a label, the value now, and the original value."""
    statement = statement_of(record)
    before = {each.code: each.text for each in statement_of(original).findings}
    first = statement.assay.main_quantities[0]
    own = {each.key: each.value for each in record.own_values}

    def row(finding: Finding) -> tuple[str, str, str]:
        is_plain = finding.code.removesuffix(".model") not in own
        was = before.get(finding.code, number(None)) if is_plain else finding.text
        return finding.caption, finding.text, was

    return {
        "title": statement.assay.title,
        "scope": statement.scope,
        "reason": record.reason,
        "complete": record.complete,
        "main": [row(each) for each in statement.main],
        "details": [row(each) for each in statement.values if each.role != "main"],
        "own_values": own,
        "calls": [each.sentence for each in statement.calls],
        "bases": statement.bases,
        "regions": [
            (part.name, part.reason or first.finding(number_in(part.scores, first.key)).text)
            for part in record.regions
        ],
        "regions_label": statement.part_headings[0],
        "notes": [note.text + _ADVICE.get(note.code, "") for note in record.notes],
        "limits": record.limits,
    }


def heat_map(record: Record) -> dict[str, object] | None:
    """The heat map. A square is its crop, x, y, width and height in level-0 pixels, and colour."""
    assay = assay_named(record.assay)
    declared = assay.heat_map
    if not declared or not (heat := heat_of(record.fields, declared.key, declared.span)):
        return None
    return {
        "squares": [
            [crop, *map(round, (window.left, window.top, window.width, window.height)), colour]
            for crop, window, _, colour, _ in heat.squares
        ],
        "ramp": heat.ramp,
        "label": assay.quantity(declared.key).label,
        "low": number(heat.low),
        "high": number(heat.high),
    }
