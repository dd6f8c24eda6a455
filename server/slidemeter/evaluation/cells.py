"""The macrophage and lymphocyte models against marked cells."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from slidemeter.assays.pairing import paired
from slidemeter.evaluation import pictures
from slidemeter.evaluation.judging import Figures, Outcome, scored, total_of
from slidemeter.evaluation.labelled import LabelledImage
from slidemeter.evaluation.marked import MarkedImage
from slidemeter.evaluation.matching import Tally, ratio
from slidemeter.evaluation.truth import cells_of
from slidemeter.inference.manifest import Model
from slidemeter.pipeline.scorer import Scorer
from slidemeter.pipeline.settings import Settings
from slidemeter.slides import Pixels
from slidemeter.tables import Parameter

MACROPHAGE_MATCH_UM = 12.5
LYMPHOCYTE_MATCH_UM = 4.0


@dataclass
class CellJudge:
    settings: Settings
    model: Model
    classes: Sequence[str] = ()
    main = "f1"
    legend = "Green: found and matched. Red: found, with no match. Yellow: marked, and missed."
    scores: Sequence[Any] = (Parameter("count", "Count", 1), Parameter("ths", "THS", 1))

    def outcome(self, image: LabelledImage) -> tuple[Outcome, Callable[[], Pixels]]:
        marked = cells_of(image, self.model, self.classes)
        with scored(image, self.settings) as result:
            totals, *groups = compared(marked, result.objects, self.model.classes[1])
        scores: dict[str, Any] = {"count": (totals["found"], totals["labelled"])}
        if "exact" in totals:
            scores["ths"] = _ths(totals)
        radius_um = 12 if "exact" in totals else LYMPHOCYTE_MATCH_UM
        outcome = Outcome(image, totals, result.record.images[0].fault, scores)
        return outcome, partial(pictures.rings, image, radius_um, *groups)

    def figures(self, outcomes: Sequence[Outcome]) -> Figures:
        return cell_figures(total_of(outcomes))


def compared(
    marked: MarkedImage, objects: Any, counted: str = ""
) -> tuple[dict[str, Any], Any, Any, Any]:
    """The totals, and the places of the right, the wrong and the missed.

    Of graded cells all count, and of classed ones only those of the class `counted`.
    """
    is_graded = "grade" in objects
    found = objects if is_graded else objects[objects["class"] == counted]
    points, true = found[["x", "y"]].to_numpy(), marked.points[(marked.values == 1) | is_graded]
    reach_px = (MACROPHAGE_MATCH_UM if is_graded else LYMPHOCYTE_MATCH_UM) / marked.mpp
    ours, theirs = paired(points, true, reach_px)
    others = np.setdiff1d(np.flatnonzero(marked.is_known(points)), ours)
    wrong = np.delete(others, paired(points[others], marked.ignored, reach_px)[0])
    totals: dict[str, Any] = Tally(len(ours), len(ours) + len(wrong), len(true))._asdict()
    if is_graded:
        grades = found["grade"].to_numpy()
        errors = np.abs(grades[ours] - marked.values[theirs])
        totals |= {
            "exact": int((errors == 0).sum()),
            "within_one": int((errors <= 1).sum()),
            "grades": int(grades[ours].sum() + grades[wrong].sum()),
            "true_grades": int(marked.values.sum()),
        }
    return totals, points[ours], points[wrong], np.delete(true, theirs, axis=0)


def cell_figures(total: dict[str, Any]) -> Figures:
    """The shares of grades are of matched cells. Each THS is of all the cells on its side."""
    figures = Tally(*(total[name] for name in Tally._fields)).figures()
    if "exact" in total:
        figures["exact_grade"] = ratio(total["exact"], total["matched"])
        figures["within_one_grade"] = ratio(total["within_one"], total["matched"])
        figures["ths"], figures["labelled_ths"] = _ths(total)
    return figures


def objects_of(images: Sequence[Any], assay: str, model: Path | None) -> list[Any]:
    """A DataFrame for each image, which has a `path` and an `mpp`."""
    found = []
    for image in images:
        with Scorer(Settings(assay, image.mpp, models=(model,) if model else ())) as scorer:
            found.append(scorer.score([image.path]).objects)
    return found


def figures_on(images: Sequence[MarkedImage], assay: str, model: Path | None = None) -> Figures:
    return pooled_figures(images, objects_of(images, assay, model))


def pooled_figures(images: Sequence[MarkedImage], objects: Sequence[Any]) -> Figures:
    each = [compared(image, found)[0] for image, found in zip(images, objects, strict=True)]
    return cell_figures({key: sum(totals[key] for totals in each) for key in each[0]})


def _ths(total: dict[str, Any]) -> tuple[float | None, float | None]:
    return (
        ratio(100 * total["grades"], total["found"]),
        ratio(100 * total["true_grades"], total["labelled"]),
    )
