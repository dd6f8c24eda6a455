"""What every kind of evaluation shares: one image's outcome, and the statistics over images."""

import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from slidemeter.evaluation.labelled import LabelledImage, naming
from slidemeter.pipeline.scorer import Scorer
from slidemeter.pipeline.settings import Settings
from slidemeter.results.publishing import OutputFolder
from slidemeter.results.result import Result
from slidemeter.slides import Pixels
from slidemeter.tables import Parameter

Figures = dict[str, float | None]
RESAMPLES = 2000
_Z_95 = 1.959964


@dataclass(frozen=True)
class Outcome:
    """`totals` add up over images. `scores` holds (ours, the labels') for each of the assay's."""

    image: LabelledImage
    totals: dict[str, float]
    fault: str | None
    scores: Mapping[str, tuple[float | None, float | None]] = field(default_factory=dict)


class Judge(Protocol):
    """`main` is the figure by which images are ranked, and `legend` explains the pictures."""

    main: str
    legend: str
    scores: Sequence[Parameter]

    def outcome(self, image: LabelledImage) -> tuple[Outcome, Callable[[], Pixels]]:
        """Also returns a way to draw it."""

    def figures(self, outcomes: Sequence[Outcome]) -> Figures: ...


@contextmanager
def scored(image: LabelledImage, settings: Settings) -> Iterator[Result]:
    """The image's file goes through the pipeline as a user's would. The folder is temporary."""
    with (
        tempfile.TemporaryDirectory(prefix="slidemeter-") as out,
        Scorer(replace(settings, mpp=image.mpp)) as scorer,
        naming(image.image_path),
    ):
        yield scorer.score([image.image_path], None, OutputFolder(Path(out), "image"))


def total_of(outcomes: Sequence[Outcome]) -> dict[str, Any]:
    return {key: sum(each.totals[key] for each in outcomes) for key in outcomes[0].totals}


def share_interval(outcomes: Sequence[Outcome], part: str, whole: str) -> list[float | None]:
    """95%, by resampling patients. It is never narrower than Wilson's, as they may be few."""
    _, group_of = np.unique([each.image.group for each in outcomes], return_inverse=True)
    parts, wholes = (np.bincount(group_of, [o.totals[k] for o in outcomes]) for k in (part, whole))
    parts, wholes = parts[wholes > 0], wholes[wholes > 0]
    if not (count := wholes.sum()):
        return [None, None]
    picks = np.random.default_rng(0).integers(len(parts), size=(RESAMPLES, len(parts)))
    low, high = np.quantile(parts[picks].sum(axis=1) / wholes[picks].sum(axis=1), [0.025, 0.975])
    share, pull = parts.sum() / count, _Z_95**2 / count
    middle, half = share + pull / 2, np.sqrt(pull * share * (1 - share) + pull**2 / 4)
    wilson = (middle - half) / (1 + pull), (middle + half) / (1 + pull)
    return [max(float(min(low, wilson[0])), 0.0), min(float(max(high, wilson[1])), 1.0)]


def _scatter_percent(relative: NDArray[np.float64]) -> float | None:
    """The median error that is left once the set's own bias is divided out."""
    if not len(relative) or (usual := 1 + np.median(relative)) <= 0:
        return None
    return 100 * float(np.median(abs((1 + relative) / usual - 1)))


def score_errors(outcomes: Sequence[Outcome], key: str) -> Figures:
    """Over the images in which both sides have the score. A true 0 has no relative error."""
    pairs = [pair for each in outcomes if None not in (pair := each.scores.get(key, (None, None)))]
    ours, true = np.array(pairs, float).reshape(-1, 2).T
    relative = (ours - true)[true != 0] / np.abs(true[true != 0])
    varies = len(pairs) > 2 and np.ptp(ours) > 0 and np.ptp(true) > 0
    return {
        "image_count": len(pairs),
        "rmse": float(np.sqrt(np.mean((ours - true) ** 2))) if pairs else None,
        "median_error_percent": 100 * float(np.median(abs(relative))) if len(relative) else None,
        "median_bias_percent": 100 * float(np.median(relative)) if len(relative) else None,
        "median_scatter_percent": _scatter_percent(relative),
        "correlation": float(np.corrcoef(ours, true)[0, 1]) if varies else None,
    }
