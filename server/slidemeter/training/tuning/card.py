"""The card of a fine-tuned model."""

import re
from collections.abc import Sequence

from slidemeter.evaluation.labelled import LabelledImage
from slidemeter.evaluation.report import Table, figure_rows
from slidemeter.evaluation.run import EvaluationJson
from slidemeter.inference.manifest import Model
from slidemeter.tables import number, printable
from slidemeter.training.tuning.plan import Plan

BASE_CARD = "BASE_CARD.md"
NO_PATIENTS = (
    "The images name fewer than two patients, so each counts as one. If some share a patient, the "
    "held-out figures are too good."
)
_SCORES = {"area_sd_um2": "area SD", "area_mean_um2": "mean area"}


def limits(base: Model, plan: Plan) -> str:
    chosen = f" for {', '.join(plan.classes)}" if plan.classes and base.task != "regions" else ""
    kept = " Its constants are those of the original." if base.constants else ""
    return printable(
        f"The model is '{base.name}', fine-tuned{chosen} on a lab's own labels. It finds what "
        f"those labels hold, and its accuracy on other tissue is unknown.{kept}"
    )


def comparison(before: EvaluationJson, after: EvaluationJson) -> Table:
    rows = [["Held out", "Before", "After"], *figure_rows(before["figures"], after["figures"])]
    for key, name in _SCORES.items():
        errors = [
            each["scores"].get(key, {}).get("median_error_percent") for each in (before, after)
        ]
        if errors != [None, None]:
            rows.append([f"Median error of {name} (%)", *map(number, errors)])
    return rows


def text(
    name: str,
    model: Model,
    base: Model,
    plan: Plan,
    step: int,
    split: tuple[Sequence[LabelledImage], Sequence[LabelledImage]],
    evaluations: tuple[EvaluationJson, EvaluationJson],
) -> str:
    """It names no image and no patient, since a model gets passed on."""
    heading, *rows = (f"| {' | '.join(map(_plain, row))} |" for row in comparison(*evaluations))
    training, held_out = (
        f"{len(s):,} image(s) of {len({i.group for i in s}):,} patient(s)" for s in split
    )
    is_ungrouped = all(image.group == image.name for images in split for image in images)
    paragraphs = [
        f"# {_plain(name)}",
        f"{_plain(model.limits)} For research use only.",
        f"SHA-256 of `1/model.onnx`: `{model.sha256}`",
        "## Accuracy",
        f"On {held_out} that it did not learn from. They also chose the step and the thresholds, "
        "so confirm the figures on other images, with `slidemeter evaluate`."
        + (f" {NO_PATIENTS}" if is_ungrouped else ""),
        "\n".join([heading, "|---|---|---|", *rows]),
        "## Training",
        f"It started from `{base.sha256}`, whose data and credits are in `{BASE_CARD}` if it had a "
        f"card. It learnt from {training}, with {plan.sampling} sampling. Step {step:,} of at most "
        f"{plan.steps:,} had the lowest held-out loss.",
    ]
    if model.task == "instances":
        paragraphs.append(
            "Only its outlines were trained. Its classes, if any, are the original's."
        )
    if base.task == "instances" and base.int8_sha256 and not model.int8_sha256:
        paragraphs.append("It has no int8 form, as that did not agree closely enough with fp32.")
    return "\n\n".join(paragraphs) + "\n"


def _plain(words: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|#&])", r"\\\1", printable(words))
