"""A record in which the pathologist's own values take the place of the model's."""

from collections.abc import Mapping

from msgspec import structs

from slidemeter.assays.assay import Assay
from slidemeter.results.notes import Note
from slidemeter.results.record import SCORED, OwnValue, Record, number_in
from slidemeter.review.edits import Remark


def with_own_values(record: Record, assay: Assay, given: Mapping[str, Remark]) -> Record:
    """The model's values are kept beside them. A call that hangs on such a score follows it."""
    if not given:
        return record
    scores, cutoffs, own_values, notes = dict(record.scores), record.cutoffs, [], []
    standing_notes = list(record.notes)
    for rule in assay.own_values:
        if not (own := given.get(rule.key)) or own.value is None:
            continue
        model_value = number_in(record.scores, rule.key) if record.is_scored else None
        own_values.append(OwnValue(rule.key, own.value, model_value, own.text, own.reviewer))
        scores |= {rule.key: own.value, **rule.follows(own.value)}
        standing_notes = [note for note in standing_notes if note.code not in rule.outdates]
        if cutoffs and cutoffs.score == rule.key:
            basis = record.provenance.cutoffs_for(record.scope)
            cutoffs = basis.applied(own.value, [], cutoffs.no_call_reason) if basis else None
        quantity = assay.quantity(rule.key)
        theirs = "none" if model_value is None else quantity.finding(model_value).text
        text = (
            f"{quantity.label}: {quantity.finding(own.value).text} is the pathologist's own value "
            f"({own.reviewer}: {own.text}). The model gave {theirs}."
        )
        notes.append(Note("own_value", text))
    if record.reason:
        notes.append(Note("model_gave_no_score", f"The model gave no score: {record.reason}."))
    return structs.replace(
        record,
        status=SCORED,
        reason=None,
        scores=scores,
        cutoffs=cutoffs,
        own_values=own_values,
        notes=[*notes, *standing_notes],
    )
