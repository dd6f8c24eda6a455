"""Outlines against labelled ones, as objects and as morphometric scores."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import tifffile
from numpy.typing import NDArray

import slidemeter_kernels as kernels
from slidemeter.assays.nuclear_statistics import SHAPE, SIZE, Statistics, shape_scores, size_scores
from slidemeter.assays.registry import ASSAYS
from slidemeter.evaluation import pictures
from slidemeter.evaluation.judging import Figures, Outcome, scored, share_interval, total_of
from slidemeter.evaluation.labelled import LabelledImage
from slidemeter.evaluation.matching import Tally, match, ratio
from slidemeter.evaluation.truth import nuclei_of
from slidemeter.pipeline.settings import Settings
from slidemeter.slides import Pixels

LARGE_UM2 = 37.8
# The assay counts nothing below its least size, and labels may.
_ANY_SIZE = {
    each.key: each._replace(key=f"any_size_{each.key}", label=f"{each.label}, labels of any size")
    for each in SIZE[:2]
}


@dataclass
class NucleusJudge:
    settings: Settings
    classes: Sequence[str] = ()
    main = "f1"
    legend = "Green: found and matched. Red: found, with no match. Yellow: labelled, and missed."
    scores: Sequence[Any] = (*SIZE, *SHAPE, *_ANY_SIZE.values())

    def outcome(self, image: LabelledImage) -> tuple[Outcome, Callable[[], Pixels]]:
        labels, known = nuclei_of(image, self.classes)
        with scored(image, replace(self.settings, exports=("labels",))) as result:
            assert result.folder
            found, objects = tifffile.imread(result.folder / "labels.tif"), result.objects
        found, labels = _mostly_within(found, known), _mostly_within(labels, known)
        matching = match(found, labels)
        kind = ASSAYS[self.settings.assay].objects
        assert kind
        labelled_um2 = matching.labelled_px * image.mpp**2
        is_large = labelled_um2 > LARGE_UM2
        is_small = (labelled_um2 > 0) & (labelled_um2 < kind.size_range_um2[0])
        totals = {
            **matching.tally._asdict(),
            "iou": float(matching.ious.sum()),
            "shared_px": matching.shared_px,
            "both_px": int(matching.found_px.sum() + matching.labelled_px.sum()),
            "small": int(is_small.sum()),
            "small_matched": int(is_small[matching.labelled_ids].sum()),
            "large": int(is_large.sum()),
            "large_matched": int(is_large[matching.labelled_ids].sum()),
        }
        counted = ~objects.on_edge & (
            known.all() | objects.id.isin(np.flatnonzero(matching.found_px))
        )
        ours = _scores(
            *(objects[counted][c].to_numpy() for c in ("area_um2", "eccentricity", "solidity"))
        )
        true, of_any_size = _labels_scores(labels, image.mpp, kind.size_range_um2[0])
        scores = {key: (ours[key], true[key]) for key in ours if result.scores[key] is not None}
        scores |= {other.key: (ours[key], of_any_size[key]) for key, other in _ANY_SIZE.items()}
        fault = result.record.images[0].fault
        draw = partial(pictures.outlines, image, found, labels, matching)
        return Outcome(image, totals, fault, scores), draw

    def figures(self, outcomes: Sequence[Outcome]) -> Figures:
        total = total_of(outcomes)
        tally = Tally(*(total[name] for name in Tally._fields))
        low, high = share_interval(outcomes, "large_matched", "large")
        # What matches a small label counts neither way.
        small = Tally(total["small_matched"], total["small_matched"], total["small"])
        sizeable = Tally(*(whole - part for whole, part in zip(tally, small, strict=True)))
        return tally.figures() | {
            "f1_without_small": sizeable.figures()["f1"],
            "pq": ratio(2 * total["iou"], tally.found + tally.labelled),
            "dice": ratio(2 * total["shared_px"], total["both_px"]),
            "large_count": total["large"],
            "large_recall": ratio(total["large_matched"], total["large"]),
            "large_recall_lower_95": low,
            "large_recall_upper_95": high,
        }


def _mostly_within(labels: NDArray[Any], known: NDArray[np.bool_]) -> NDArray[Any]:
    if known.all():
        return labels
    sizes, inside = np.bincount(labels.ravel()), np.bincount(labels.ravel(), known.ravel())
    return np.asarray(labels * (2 * inside > sizes)[labels])


def _labels_scores(
    labels: NDArray[Any], mpp: float, least_um2: float
) -> tuple[Statistics, Statistics]:
    """Of the nuclei that the edge does not cut: those of a size that the assay counts, and all."""
    table, (height, width) = kernels.measure_labels(labels), labels.shape
    whole = (table["top"] > 0) & (table["left"] > 0)
    whole &= (table["bottom"] < height) & (table["right"] < width)
    columns = table["area"] * mpp**2, table["eccentricity"], table["solidity"]
    counted = whole & (columns[0] >= least_um2)
    return _scores(*(each[counted] for each in columns)), size_scores(columns[0][whole])


def _scores(area_um2: NDArray[Any], *shape: NDArray[Any]) -> Statistics:
    return size_scores(area_um2) | shape_scores(*shape)
