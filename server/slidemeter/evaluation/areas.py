"""A tissue model's class map against labelled areas."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from PIL import Image

from slidemeter.evaluation import pictures
from slidemeter.evaluation.judging import Figures, Outcome, scored, total_of
from slidemeter.evaluation.labelled import LabelledImage
from slidemeter.evaluation.matching import ratio
from slidemeter.evaluation.truth import UNLABELLED, areas_of
from slidemeter.inference.manifest import Model
from slidemeter.pipeline.settings import Settings
from slidemeter.results.folders import MAPS_FOLDER
from slidemeter.slides import Pixels


@dataclass
class AreaJudge:
    """Only labelled pixels count. Glass counts as `other`, if the model has that class."""

    settings: Settings
    model: Model
    classes: Sequence[str] = ()
    main = "accuracy"
    legend = "Yellow: a labelled area that got another class."
    scores: Sequence[Any] = ()

    def outcome(self, image: LabelledImage) -> tuple[Outcome, Callable[[], Pixels]]:
        names, true = self.model.classes, areas_of(image, self.model, self.classes)
        with scored(image, self.settings) as result:
            assert result.folder
            cells = np.asarray(Image.open(result.folder / MAPS_FOLDER / "classes.png"))
        rows, columns = (
            np.minimum((np.arange(size) + 0.5) * image.mpp // self.model.map_um, last - 1)
            for size, last in zip(true.shape, cells.shape, strict=True)
        )
        glass = names.index("other") if "other" in names else UNLABELLED
        found = np.array([glass, *range(len(names))])[
            cells[np.ix_(rows.astype(int), columns.astype(int))]
        ]
        known = true != UNLABELLED
        totals: dict[str, float] = {"known": int(known.sum())}
        for index, name in enumerate(names):
            ours, theirs = (found == index) & known, true == index
            totals[f"shared {name}"] = int((ours & theirs).sum())
            totals[f"both {name}"] = int(ours.sum() + theirs.sum())
        outcome = Outcome(image, totals, result.record.images[0].fault)
        return outcome, partial(pictures.disagreement, image, known & (found != true))

    def figures(self, outcomes: Sequence[Outcome]) -> Figures:
        total, names = total_of(outcomes), self.model.classes
        return {
            "accuracy": ratio(sum(total[f"shared {name}"] for name in names), total["known"]),
            **{f"dice_{n}": ratio(2 * total[f"shared {n}"], total[f"both {n}"]) for n in names},
        }
