"""`slidemeter evaluate`: the real pipeline over a labelled folder."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NotRequired, TypedDict

from tqdm import tqdm

from slidemeter.errors import InputError
from slidemeter.evaluation.areas import AreaJudge
from slidemeter.evaluation.cells import CellJudge
from slidemeter.evaluation.judging import Figures, Judge, Outcome, score_errors
from slidemeter.evaluation.labelled import LabelledImage
from slidemeter.evaluation.nuclei import NucleusJudge
from slidemeter.evaluation.truth import holds_areas, require_classes
from slidemeter.inference.manifest import Model
from slidemeter.pipeline.settings import Settings
from slidemeter.slides import Pixels
from slidemeter.tables import printable

FORMAT = 1
WORST_SHOWN = 6


class ImageEntry(TypedDict):
    """One image in `evaluation.json`. Each score has its `found` and its `labelled` value."""

    name: str
    group: str
    fault: str | None
    figures: Figures
    scores: dict[str, Figures]


class EvaluationJson(TypedDict):
    """The content of `evaluation.json`."""

    format: int
    assay: str
    model: dict[str, str | None]
    image_count: int
    group_count: int
    figures: Figures
    scores: dict[str, Figures]
    images: list[ImageEntry]
    median_change_percent: NotRequired[Figures]


@dataclass(frozen=True)
class Evaluation:
    """`worst` pairs the lowest-ranked entries of the document's `images` with their pictures."""

    document: EvaluationJson
    judge: Judge
    worst: list[tuple[ImageEntry, Pixels]]


def evaluate(
    images: Sequence[LabelledImage],
    settings: Settings,
    classes: Sequence[str] = (),
    model: Model | None = None,
    pictures: int = 0,
) -> Evaluation:
    """`model` is the one to judge. Where an assay has two, the labels can tell which."""
    if model is None:
        *tissue, model = settings.load_models()
        model = tissue[0] if tissue and any(map(holds_areas, images)) else model
        require_classes(images, model, classes)
    judge = _judge(settings, model, classes)
    outcomes: list[Outcome] = []
    entries: list[ImageEntry] = []
    worst: list[tuple[ImageEntry, Pixels]] = []

    def rank(entry: ImageEntry) -> float:
        figure: float | None = entry["figures"][judge.main]
        return 1.0 if figure is None else figure

    for image in tqdm(images, unit="image", leave=False, disable=None):
        outcome, draw = judge.outcome(image)
        outcomes.append(outcome)
        entries.append(entry := _entry(outcome, judge))
        if pictures and (len(worst) < pictures or rank(entry) < rank(worst[-1][0])):
            worst = sorted([*worst, (entry, draw())], key=lambda pair: rank(pair[0]))[:pictures]
    if not any(each.totals.get("labelled") or each.totals.get("known") for each in outcomes):
        raise InputError(
            f"the labels of these {len(images)} images hold nothing for '{model.name}' to find"
        )
    errors = {score.key: score_errors(outcomes, score.key) for score in judge.scores}
    document: EvaluationJson = {
        "format": FORMAT,
        "assay": settings.assay,
        "model": {"name": model.name, "sha256": model.sha256, "int8_sha256": model.int8_sha256},
        "image_count": len(images),
        "group_count": len({image.group for image in images}),
        "figures": judge.figures(outcomes),
        "scores": {key: each for key, each in errors.items() if each["image_count"]},
        "images": entries,
    }
    return Evaluation(document, judge, worst)


def _judge(settings: Settings, model: Model, classes: Sequence[str]) -> Judge:
    if model.task == "instances":
        return NucleusJudge(settings, classes)
    return (CellJudge if model.task == "points" else AreaJudge)(settings, model, classes)


def _entry(outcome: Outcome, judge: Judge) -> ImageEntry:
    return {
        "name": printable(outcome.image.name),
        "group": printable(outcome.image.group),
        "fault": outcome.fault,
        "figures": judge.figures([outcome]),
        "scores": {k: {"found": a, "labelled": b} for k, (a, b) in outcome.scores.items()},
    }
