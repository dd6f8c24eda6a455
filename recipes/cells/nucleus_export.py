"""Write the nucleus model, and give the figures for its card."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from recipes.cells import labels
from recipes.cells.graphs import nucleus_graphs
from recipes.cells.judging import class_figures
from recipes.cells.networks import (
    CELL_PX,
    CLASSES,
    EMBEDDING_SIZE,
    GROWTH_UM,
    MPP,
    REACH_PX,
    STRIDE_PX,
)
from recipes.datasets import FOLDS, read_samples
from recipes.exporting import USUAL_FIELDS, halo_px
from recipes.intervals import with_interval
from recipes.loop import Run
from slidemeter.evaluation.cells import objects_of
from slidemeter.evaluation.judging import Outcome, score_errors
from slidemeter.evaluation.labelled import read_labelled_folder
from slidemeter.evaluation.nuclei import NucleusJudge
from slidemeter.evaluation.robustness import median_changes
from slidemeter.inference.model_folder import write_model
from slidemeter.pipeline.settings import Settings
from slidemeter.slides import Pixels
from slidemeter.training import finishing

FIRST_THRESHOLDS = 0.5, 0.7
FOREGROUNDS = 0.45, 0.5, 0.55, 0.6
CORES = 0.6, 0.65, 0.7, 0.75, 0.8
# Of each outlined set, about so many images choose the thresholds.
IMAGES_FOR_THRESHOLDS = 20, 100, 50
OTHER_LABS = "monuseg", "cryonuseg"
LIMITS = (
    "The model learnt which nuclei are tumour mostly from human breast and colon carcinoma. It has "
    "not been tested against a pathologist's outlines of mast cell tumours."
)


def export(run: Run, repository: Path) -> Iterator[str]:
    """Training images choose the thresholds, and two other labs' sets judge the outlines."""
    sets = (read_labelled_folder(run.data / "nuclei" / name) for name in labels.OUTLINED_SETS)
    consep, nuinsseg, tnbc = (
        each[:: len(each) // count] for each, count in zip(sets, IMAGES_FOR_THRESHOLDS, strict=True)
    )
    dotted = read_labelled_folder(run.data / "stils/brca_m2c")[::5]
    some, folder = [*consep, *tnbc], repository / "nuclei"
    tiles = finishing.calibration_tiles([*some, *dotted], MPP)
    graphs = nucleus_graphs(run.checkpoint("nuclei-refined", None), tiles)

    def outcomes(thresholds: Sequence[float]) -> list[list[Outcome]]:
        judge = _judge(_written(graphs, folder, thresholds))
        return [
            [judge.outcome(image)[0] for image in images] for images in (consep, nuinsseg, tnbc)
        ]

    # The sets draw nuclei differently wide, and the foreground's threshold aims at their mean.
    foreground = min(
        FOREGROUNDS, key=lambda own: abs(_area_bias(outcomes((own, FIRST_THRESHOLDS[1]))))
    )
    core = max(CORES, key=lambda own: sum(map(_merit, outcomes((foreground, own)))))
    _written(graphs, folder, (foreground, core))
    yield f"Thresholds: {foreground}, {core}"
    for name in OTHER_LABS:
        images, judge = read_labelled_folder(run.data / "nuclei" / name), _judge(folder)
        yield f"{name}: {_described([judge.outcome(image)[0] for image in images])}"
        yield f"{name}, changed: {median_changes(images, judge.settings)}"
    differences = finishing.int8_differences(some, folder)
    yield f"int8 against fp32, where 1 is allowed: {differences}"
    yield from _class_figures(run, tiles)


def _class_figures(run: Run, tiles: Sequence[Pixels]) -> Iterator[str]:
    """Of the folds' networks before refinement, which holds the classes still."""
    folders = [
        _written(
            nucleus_graphs(run.checkpoint("nuclei", fold), tiles),
            run.checkpoints / f"nuclei-{fold}",
            FIRST_THRESHOLDS,
        )
        for fold in range(FOLDS)
    ]
    for name in ("brca_m2c", "nucls", "consep"):
        samples = read_samples(run.data, [name])
        found = [objects_of([each], "morphometry", folders[each.fold or 0])[0] for each in samples]
        yield from (f"{name}, held out: {line}" for line in class_figures(samples, found))


def _written(graphs: tuple[bytes, bytes], folder: Path, thresholds: Sequence[float]) -> Path:
    return write_model(
        folder,
        *graphs,
        task="instances",
        stain="H&E",
        limits=LIMITS,
        mpp=MPP,
        coarsest_mpp=0.6,
        # A core that grows across a seam is decided one whole stride further out.
        halo_px=halo_px(REACH_PX + STRIDE_PX, STRIDE_PX),
        stride_px=STRIDE_PX,
        classes=["foreground", "core"],
        thresholds=thresholds,
        growth_um=GROWTH_UM,
        cell_classes=CLASSES,
        embedding_size=EMBEDDING_SIZE,
        cell_px=CELL_PX,
        **USUAL_FIELDS,
    )


def _judge(folder: Path) -> NucleusJudge:
    return NucleusJudge(Settings(models=(folder,), device="cpu"))


def _area_bias(sets: Sequence[Sequence[Outcome]]) -> float:
    biases = (score_errors(each, "area_mean_um2")["median_bias_percent"] or 0 for each in sets)
    return sum(biases) / len(sets)


def _merit(outcomes: Sequence[Outcome]) -> float:
    errors = {key: score_errors(outcomes, key) for key in finishing.BIOMARKERS}
    return finishing.merit(NucleusJudge(Settings()).figures(outcomes), errors)


def _described(outcomes: Sequence[Outcome]) -> str:
    counts = [
        (
            each.image.group,
            2 * each.totals["matched"],
            each.totals["found"] + each.totals["labelled"],
        )
        for each in outcomes
    ]
    figures = NucleusJudge(Settings()).figures(outcomes)
    for key in (*finishing.BIOMARKERS, "solidity_mean"):
        figures |= {f"{key} {name}": value for name, value in score_errors(outcomes, key).items()}
    rounded = {
        name: float(np.round(value, 3)) for name, value in figures.items() if value is not None
    }
    return f"F1 {with_interval(counts)}; {rounded}"
