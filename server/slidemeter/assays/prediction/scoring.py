"""A probability from the stored tiles, pooled by their attention."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from slidemeter.annotations.regions import members
from slidemeter.assays.subject import Assessment, Details, Subject
from slidemeter.learning.attention import probability_of, relative_attention
from slidemeter.results.notes import Note
from slidemeter.results.objects import Columns, Objects
from slidemeter.results.record import Score

# A bag may be so many times smaller or larger than any that the model has learnt from.
USUAL_WITHIN = 2
_NOTHING = "no whole tile of tissue was found"


class PredictionDetails(Details, frozen=True):
    # The class whose probability is given.
    predicted_class: str | None = None


def assess(objects: Objects, subject: Subject) -> Assessment:
    tiles = objects.columns(("x", "y", "crop", "attention_logit", "evidence"))
    rows: list[Any] = [*members(subject.regions, tiles["x"], tiles["y"])]
    if subject.is_case:
        rows = [tiles["crop"] == crop for crop in range(len(subject.images))]
    parts = subject.parts([_scores(tiles, own) for own in rows], "count", _NOTHING)
    scores, lost, count = _scores(tiles, slice(None)), subject.unsearched(parts), len(tiles["x"])
    if not count:
        return Assessment(scores=scores, reason=subject.why_none(_NOTHING), regions=parts)
    probability = probability_of(tiles["attention_logit"], tiles["evidence"])
    return Assessment(
        scores=scores,
        complete=not (subject.is_case and lost),
        regions=parts,
        cutoffs=subject.cutoffs.applied(probability, [], None) if subject.cutoffs else None,
        details=PredictionDetails(subject.mapped_images()[0][2].classes[1]),
        notes=[*subject.notes_on(lost), *_notes(count, subject)],
    )


def _scores(tiles: Columns, rows: Any) -> dict[str, Score]:
    logits, evidence = tiles["attention_logit"][rows], tiles["evidence"][rows]
    if not len(logits):
        return {"count": 0, "label_probability": None, "attended_percent": None}
    # Kish's effective sample size, as a share of the tiles.
    attended = 1 / float(np.mean(relative_attention(logits) ** 2))
    return {
        "count": len(logits),
        "label_probability": probability_of(logits, evidence),
        "attended_percent": 100 * attended,
    }


def _notes(count: int, subject: Subject) -> Iterator[Note]:
    """The more tiles there are, the likelier is one that speaks for the label by chance."""
    fewest, most = (subject.constants.get(key, count) for key in ("fewest_tiles", "most_tiles"))
    if not fewest / USUAL_WITHIN <= count <= most * USUAL_WITHIN:
        text = f"The model has learnt from slides of {fewest:,.0f} to {most:,.0f} tiles"
        yield Note("unusual_tile_count", f"{text}, and may not hold for these {count:,}.")
