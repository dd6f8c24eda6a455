"""Write the two tissue models, and give the figures for their cards."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from recipes.datasets import FOLDS, folds_of_patients
from recipes.exporting import (
    USUAL_FIELDS,
    as_onnx,
    breast_tiles,
    halo_px,
    with_byte_weights,
    with_int8_products,
)
from recipes.intervals import with_interval
from recipes.loop import Run
from recipes.tissue.labels import CLASSES
from recipes.tissue.networks import MAP_PX, MPP, REACH_PX, SIDE_PX, STRIDE_PX
from recipes.tissue.training import NETWORKS, trained_network
from slidemeter.assays.stils.interval import WIDENING
from slidemeter.evaluation.areas import AreaJudge
from slidemeter.evaluation.labelled import read_labelled_folder
from slidemeter.inference.manifest_file import load_model
from slidemeter.inference.model_folder import write_model
from slidemeter.pipeline.settings import Settings
from slidemeter.training.quantise import quantised

COARSEST_MPP = 1.35
# Attention reaches the whole window, so no halo could cover it. This drops the least sure rim.
STROMA_HALO_PX = 16
# The names of a mask's values, from 1. Infiltrated stroma is stroma.
BCSS_CLASSES = "tumour", "stroma", "stroma", "necrosis", "other"
# Their masks say only what is tumour.
OTHER_SETS = {
    "bcss_more": (*BCSS_CLASSES, "other"),
    "wsss4luad": ("tumour", "stroma", *["ignore"] * 4, "other", "ignore"),
}
LIMITS = (
    "The tissue model is for human breast carcinoma, and does not reliably exclude DCIS or normal "
    "lobules."
)


def export(run: Run, repository: Path) -> Iterator[str]:
    folds = folds_of_patients(run.data)
    for name in NETWORKS:
        written(run, name, None, repository / name)
        models = [written(run, name, f, run.checkpoints / f"{name}-{f}") for f in range(FOLDS)]
        for source, classes in {"bcss": BCSS_CLASSES, **OTHER_SETS}.items():
            judges = [
                AreaJudge(Settings("regions", models=(m,)), load_model(m), classes) for m in models
            ]
            # A coarser image is scored as if it had the coarsest scale that the assay accepts.
            outcomes = [
                judges[folds[image.group]].outcome(
                    replace(image, mpp=min(image.mpp, COARSEST_MPP))
                )[0]
                for image in read_labelled_folder(run.data / "stils" / source)
            ]
            for kind in CLASSES if source == "bcss" else CLASSES[:1]:
                counts = [
                    (o.image.group, 2 * o.totals[f"shared {kind}"], o.totals[f"both {kind}"])
                    for o in outcomes
                ]
                yield f"{name} on {source}, held out: {kind} Dice {with_interval(counts)}"


def written(run: Run, name: str, fold: int | None, folder: Path) -> Path:
    graph = as_onnx(trained_network(run, name, fold), lambda logits: logits.softmax(1), SIDE_PX)
    own: dict[str, Any] = {"halo_px": halo_px(REACH_PX, STRIDE_PX)}
    if name == "breast_stroma":
        graph = with_byte_weights(graph)
        int8 = with_int8_products(graph)
        own = {
            "halo_px": STROMA_HALO_PX,
            "tile_px": SIDE_PX - 2 * STROMA_HALO_PX,
            "fixed_size": True,
            # The interval of sTILs was calibrated with this model.
            "constants": {WIDENING: 1.0},
        }
    else:
        graph, int8 = quantised(graph, breast_tiles(run.data, MPP))
    return write_model(
        folder,
        graph,
        int8,
        task="regions",
        stain="H&E",
        limits=LIMITS,
        mpp=MPP,
        coarsest_mpp=COARSEST_MPP,
        stride_px=STRIDE_PX,
        classes=CLASSES,
        thresholds=[],
        map_px=MAP_PX,
        **USUAL_FIELDS | own,
    )
