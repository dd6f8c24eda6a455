"""Outlines of nuclei in H&E: a teacher outlines dotted patches, and a student learns from all."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from slidemeter.evaluation.labelled import LabelledImage, read_labelled_folder
from slidemeter.evaluation.marked import read_dotted_patches
from slidemeter.evaluation.run import EvaluationJson, evaluate
from slidemeter.inference.model_folder import write_model
from slidemeter.pipeline.settings import Settings
from slidemeter.training import finishing
from slidemeter.training.dotted import from_dots, model_labelled
from slidemeter.training.examples import split_by_group, white_balance
from slidemeter.training.export import USUAL_FIELDS, as_onnx, halo_px
from slidemeter.training.fit import Schedule, fit
from slidemeter.training.nucleus_networks import REACH_PX, STRIDE, Student, Teacher
from slidemeter.training.outlines import Outlines, draw_crops, outline_loss, outlined
from slidemeter.training.quantise import quantised

STEPS, BATCH, SIDE_PX, WORKING_MPP = 15_000, 12, 112, 0.5
# The sets whose licences allow shipped weights to learn from them.
OUTLINED_SETS = ("consep", "nuinsseg", "tnbc")
# Their shares of the crops, and that of the dotted patches, before and after those are outlined.
SHARES, FINAL_SHARES = (0.33, 0.37, 0.15, 0.15), (0.25, 0.3, 0.12, 0.33)
GROWTH_UM, FIRST_THRESHOLDS = 4.0, (0.5, 0.75)
LIMITS = (
    "The model outlines every nucleus, not only neoplastic ones, and its accuracy on mast cell "
    "tumours is unknown."
)
Split = tuple[list[LabelledImage], list[LabelledImage]]


def build(data: Path, folder: Path, steps: int, checkpoints: Path) -> Iterator[str]:
    """`steps` are those of the last stage. The two before it keep their proportion."""
    splits = outlined_sets(data)
    sets = [examples_of(training) for training, _ in splits]
    patches = read_dotted_patches(data / "stils/brca_m2c")["train"]
    dotted = [*sets, list(map(from_dots, patches))]

    torch.manual_seed(0)
    (teacher := Teacher()).load_encoder()
    schedule = Schedule(steps * 7 // 15, 2e-3, uses_muon=True)
    train(teacher, dotted, SHARES, schedule, checkpoints / "nuclei-teacher.pt")
    torch.manual_seed(0)
    student, schedule = Student(), Schedule(steps * 10 // 15, 4e-3, uses_muon=True)
    train(student, dotted, SHARES, schedule, checkpoints / "nuclei-first.pt")

    taught = [*sets, [model_labelled(patch, teacher) for patch in patches]]
    yield f"{sum(np.count_nonzero(each.areas_px[1:]) for each in taught[-1])} model-labelled nuclei"
    schedule = Schedule(steps, 2.5e-3, uses_muon=True)
    train(student, taught, FINAL_SHARES, schedule, checkpoints / "nuclei-student.pt")
    yield from finish(student, splits, folder)


def outlined_sets(data: Path) -> list[Split]:
    return [split_by_group(read_labelled_folder(data / "nuclei" / name)) for name in OUTLINED_SETS]


def examples_of(images: Sequence[LabelledImage]) -> list[Outlines]:
    examples = []
    for group in sorted({image.group for image in images}):
        members = [image for image in images if image.group == group]
        balanced = white_balance([image.read_rgb() for image in members])
        examples += [
            outlined(rgb, image.read_values(), image.mpp)
            for image, rgb in zip(members, balanced, strict=True)
        ]
    return examples


def train(
    network: nn.Module,
    sets: Sequence[Sequence[Outlines]],
    shares: Sequence[float],
    schedule: Schedule,
    checkpoint: Path,
) -> None:
    def draw(random: np.random.Generator) -> Any:
        return draw_crops(sets, shares, (BATCH, SIDE_PX), WORKING_MPP, random)

    fit(network, draw, outline_loss, schedule, checkpoint)


def finish(student: Student, splits: Sequence[Split], folder: Path) -> Iterator[str]:
    """Quantise it, choose its thresholds on the held-out groups, and write its folder."""
    samples = [image for training, _ in splits for image in training[:: len(training) // 30]]
    graphs = quantised(
        as_onnx(student.for_serving(), 2), finishing.calibration_tiles(samples, WORKING_MPP)
    )

    def evaluations(thresholds: Sequence[float]) -> list[EvaluationJson]:
        write_model(
            folder,
            *graphs,
            task="instances",
            stain="H&E",
            limits=LIMITS,
            mpp=WORKING_MPP,
            coarsest_mpp=0.6,
            halo_px=halo_px(REACH_PX + GROWTH_UM / WORKING_MPP + 2, STRIDE),
            stride_px=STRIDE,
            classes=["foreground", "core"],
            thresholds=thresholds,
            growth_um=GROWTH_UM,
            **USUAL_FIELDS,
        )
        settings = Settings(models=(folder,), device="cpu")
        return [evaluate(held_out, settings).document for _, held_out in splits]

    best = finishing.best_thresholds(
        FIRST_THRESHOLDS, lambda tried: sum(map(finishing.merit, evaluations(tried)))
    )
    for name, document in zip(OUTLINED_SETS, evaluations(best), strict=True):
        errors = [document["scores"][key] for key in ("area_sd_um2", "area_mean_um2")]
        yield f"{name}, held out, at {best}: {document['figures']} {errors}"
    held_out = [image for _, images in splits for image in images]
    yield f"int8 against fp32, where 1 is allowed: {finishing.int8_differences(held_out, folder)}"
