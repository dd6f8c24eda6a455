"""Write the macrophage model, and give the figures for its card."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from recipes.exporting import USUAL_FIELDS, as_onnx, halo_px
from recipes.hemosiderin.crops import MPP
from recipes.hemosiderin.network import REACH_PX, STRIDE_PX, shares
from recipes.hemosiderin.training import FOLD_NAMES, permitted, trained_network, training_fields
from recipes.loop import Run
from slidemeter.evaluation.cells import figures_on, objects_of, pooled_figures
from slidemeter.evaluation.marked import MarkedImage, read_graded_fields
from slidemeter.inference.model_folder import write_model
from slidemeter.training.points import MAP_PX

ASSAY = "hemosiderin"
SUPPRESSION_UM = 10.0
THRESHOLDS = 0.3, 0.35, 0.4, 0.45, 0.5, 0.55, 0.6, 0.65, 0.7
LIMITS = (
    "The grades follow one pathologist, who scores about 25 points below ten colleagues. Turnbull "
    "blue reads about 19 points above Prussian blue. The model has been tested on fields, and on "
    "no whole cytospin."
)


def export(run: Run, repository: Path) -> Iterator[str]:
    """Three models, each without one fold, measure the error of a fourth that has all the data."""
    fields, errors = permitted(run.data / "hemosiderin")[0], []
    for fold, name in enumerate(FOLD_NAMES):
        folder = _written(run, fold, fields, run.checkpoints / f"macrophages-{fold}", 0)
        figures = figures_on([each for each in fields if each.group == name], ASSAY, folder)
        errors.append((figures["ths"] or 0) - (figures["labelled_ths"] or 0))
        yield f"{name}: {figures}"
    ths_error = math.ceil(2 * np.sqrt(np.mean(np.square(errors))))
    folder = _written(run, None, fields, repository / "macrophages", ths_error)
    clean = read_graded_fields(run.data / "hemosiderin/fields_clean")
    yield f"fields_clean: {figures_on(clean, ASSAY, folder)}"
    yield from (f"{field.group}: {figures_on([field], ASSAY, folder)}" for field in clean)


def _written(
    run: Run, fold: int | None, fields: Sequence[MarkedImage], folder: Path, ths_error: float
) -> Path:
    """The threshold is chosen on the network's own training fields."""
    graph, own = as_onnx(trained_network(run, fold), shares), training_fields(fields, fold)

    def write(threshold: float) -> Path:
        return write_model(
            folder,
            graph,
            task="points",
            stain="iron",
            limits=LIMITS,
            mpp=MPP,
            coarsest_mpp=1.15,
            halo_px=halo_px(REACH_PX + SUPPRESSION_UM / MPP, STRIDE_PX),
            stride_px=STRIDE_PX,
            classes=["macrophage", "grade"],
            thresholds=[threshold],
            map_px=MAP_PX,
            suppression_um=SUPPRESSION_UM,
            constants={"ths_error": ths_error},
            **USUAL_FIELDS,
        )

    candidates = objects_of(own, ASSAY, write(THRESHOLDS[0]))

    def f1_at(threshold: float) -> float:
        return pooled_figures(own, [c[c.confidence >= threshold] for c in candidates])["f1"] or 0

    return write(max(THRESHOLDS, key=f1_at))
