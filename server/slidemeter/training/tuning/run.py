"""From a labelled folder and a model to a new model folder."""

import hashlib
import shutil
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from slidemeter.assays.registry import ASSAYS
from slidemeter.errors import InputError, ModelError, UsageError
from slidemeter.evaluation.labelled import LabelledImage, naming, read_labelled_folder
from slidemeter.evaluation.report import Table
from slidemeter.evaluation.run import EvaluationJson, evaluate
from slidemeter.evaluation.truth import require_classes
from slidemeter.inference.embedded import open_session, served_graph
from slidemeter.inference.manifest import Model
from slidemeter.inference.manifest_file import fields_of, load_model
from slidemeter.inference.model_folder import new_folder, require_unused, write_model
from slidemeter.pipeline.settings import Settings, can_serve
from slidemeter.slides import Scale
from slidemeter.tables import printable
from slidemeter.training import finishing
from slidemeter.training.examples import split_by_group
from slidemeter.training.fit import Schedule, Supervision, fit
from slidemeter.training.graph_network import GraphNetwork
from slidemeter.training.quantise import quantised
from slidemeter.training.tuning import card
from slidemeter.training.tuning.plan import Plan
from slidemeter.training.tuning.sampling import TILES_CHECKED, Sampler, answers, some_of, tiles_of
from slidemeter.training.tuning.targets import SIDE_PX, objective_for

MAX_TOTAL_PX = 1_000_000_000
LEARNING_RATE = 3e-3
ROUND_STEPS = 150
IMAGES_FOR_THRESHOLDS = 30
IMAGES_FOR_INT8 = 60


def fine_tune(folder: Path, mpp: float | None, base: Model, plan: Plan, out: Path) -> Table:
    """Returns the held-out figures from before and after."""
    require_unused(out)
    if base.fixed_size:
        raise ModelError(
            f"'{base.name}' cannot be trained: only Slidemeter's own convolutional models can, "
            "such as nuclei, macrophages, lymphocytes and breast_tissue"
        )
    if plan.device == "cuda" and not torch.cuda.is_available():
        raise UsageError("--device cuda: PyTorch finds no GPU")
    open_session(base)
    images = read_labelled_folder(folder, mpp)
    training, held_out = _split(images, base, plan)
    require_classes(images, base, plan.classes)
    for use, chosen in (("Learning from", training), ("Holding out", held_out)):
        patients = sorted({printable(image.group) for image in chosen})
        listed = ", ".join(patients if len(patients) <= 8 else [*patients[:8], "..."])
        _say(f"{use} {len(chosen)} images of {len(patients)} patients: {listed}")
    try:
        before = _evaluated(held_out, base.folder, plan)
    except InputError as error:
        raise InputError(f"among the held-out images: {error}") from error

    network = GraphNetwork(served_graph(base.in_fp32()))
    checkpoint = out.resolve().with_name(f"{out.resolve().name}.{_run_name(images, base, plan)}.pt")
    step = _train(network, base, training, held_out, plan, checkpoint)

    _say("Choosing thresholds on the held-out images")
    with new_folder(out) as new:
        _write(network.graph(), base, training, held_out, plan, new)
        after = _evaluated(held_out, new, plan)
        model = load_model(new)
        text = card.text(out.name, model, base, plan, step, (training, held_out), (before, after))
        (new / "CARD.md").write_text(text, "utf-8")
        if (base.folder / "CARD.md").exists():
            shutil.copyfile(base.folder / "CARD.md", new / card.BASE_CARD)
    checkpoint.unlink()
    return card.comparison(before, after)


def _split(
    images: list[LabelledImage], base: Model, plan: Plan
) -> tuple[list[LabelledImage], list[LabelledImage]]:
    for image in images:
        with naming(image.image_path):
            scale = Scale(image.mpp, image.mpp, "as given")
            scale.require(base.finest_mpp, base.coarsest_mpp, f"the model '{base.name}'")
    held_px = sum(
        np.prod(image.shape) * max(image.mpp / 0.25 if base.task == "instances" else 1, 1) ** 2
        for image in images
    )
    if held_px > MAX_TOTAL_PX:
        raise InputError(f"the images come to over {MAX_TOTAL_PX // 10**6:,} Mpx; use fewer")
    if len(images) < 2:
        raise InputError("training needs two images or more, to hold one out")
    if len({image.group for image in images}) < 2:
        images = [replace(image, group=image.name) for image in images]
    if all(image.group == image.name for image in images):
        _say(card.NO_PATIENTS)
    return split_by_group(images, plan.held_out)


def _train(
    network: GraphNetwork,
    base: Model,
    training: Sequence[LabelledImage],
    held_out: Sequence[LabelledImage],
    plan: Plan,
    checkpoint: Path,
) -> int:
    objective, side_um = objective_for(base), SIDE_PX * base.mpp
    examples, tests = (
        [objective.example(i, base, plan.classes) for i in each] for each in (training, held_out)
    )
    sampler = Sampler(examples, side_um, plan.sampling)
    checked = some_of(tiles_of(tests, side_um), TILES_CHECKED, 0)
    supervision = Supervision(
        lambda step: sampler.mine(network, objective, step),
        lambda: float(
            np.mean([objective.loss(*pair).item() for pair in answers(network, checked)])
        ),
        plan.patience,
    )
    rounds = min(ROUND_STEPS, max(plan.steps // 4, 1))
    schedule = Schedule(plan.steps, LEARNING_RATE, weight_decay=0, round_steps=rounds)
    _say(f"{'Resuming from' if checkpoint.exists() else 'A rerun resumes from'} {checkpoint}")
    device = None if plan.device == "auto" else plan.device
    return fit(network, sampler.draw, objective.loss, schedule, checkpoint, supervision, device)


def _write(
    graph: bytes,
    base: Model,
    training: Sequence[LabelledImage],
    held_out: Sequence[LabelledImage],
    plan: Plan,
    folder: Path,
) -> None:
    """Where a base for outlines has an int8 form, so has the new model, if the two agree."""
    calibrated = {name for assay in ASSAYS.values() for name in assay.optional_constants}
    base = replace(base, constants={k: v for k, v in base.constants.items() if k not in calibrated})
    fields, int8 = fields_of(base) | {"limits": card.limits(base, plan)}, None
    if base.int8_sha256 and base.task == "instances":
        graph, int8 = quantised(graph, finishing.calibration_tiles(training, base.mpp))

    def merit_of(thresholds: tuple[float, ...]) -> float:
        write_model(folder, graph, None, **fields | {"thresholds": thresholds})
        evaluation = _evaluated(_spread(held_out, IMAGES_FOR_THRESHOLDS), folder, plan)
        return finishing.merit(evaluation["figures"], evaluation["scores"])

    if base.thresholds:
        fields["thresholds"] = finishing.best_thresholds(base.thresholds, merit_of)
    if int8:
        trial = write_model(folder / "trial", graph, int8, **fields)
        images = _spread([*held_out, *training], IMAGES_FOR_INT8)
        int8 = int8 if max(finishing.int8_differences(images, trial).values()) <= 1 else None
        shutil.rmtree(trial)
    write_model(folder, graph, int8, **fields)


def _evaluated(images: Sequence[LabelledImage], folder: Path, plan: Plan) -> EvaluationJson:
    model = load_model(folder)
    for assay in ASSAYS.values():
        if any(can_serve(model, load_model(name), assay.name) for name in assay.models):
            settings = Settings(assay.name, models=(folder,), device="cpu")
            return evaluate(images, settings, plan.classes, model).document
    raise ModelError(f"no assay has a use for the model {folder}")


def _spread(images: Sequence[LabelledImage], most: int) -> Sequence[LabelledImage]:
    return images[:: -(-len(images) // most)]


def _run_name(images: Sequence[LabelledImage], base: Model, plan: Plan) -> str:
    """Other images, labels or options make another run, which never resumes this one."""
    digest = hashlib.sha256(repr((base.sha256, replace(plan, device="auto"))).encode())
    digest.update(repr([(image.name, image.group, image.mpp) for image in images]).encode())
    for path in dict.fromkeys(p for image in images for p in (image.image_path, image.labels_path)):
        digest.update(hashlib.sha256(path.read_bytes()).digest())
    return f"training-{digest.hexdigest()[:10]}"


def _say(text: str) -> None:
    print(text, file=sys.stderr)
