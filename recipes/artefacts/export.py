"""Write the artefact model, with its int8 form."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from recipes.artefacts.flaws import CLASSES
from recipes.artefacts.training import MPP, REACH_PX, STRIDE_PX, ArtefactNet, drawing
from recipes.exporting import USUAL_FIELDS, as_onnx, halo_px
from recipes.loop import Run, restored
from slidemeter.inference.model_folder import write_model
from slidemeter.training.quantise import quantised

CALIBRATION_BATCHES = 6
LIMITS = "Artefacts are found by a model that learnt from drawn ones."


def export(run: Run, repository: Path) -> Iterator[str]:
    network = restored(ArtefactNet(), run.checkpoint("artefacts", None))
    draw, random = drawing(run), np.random.default_rng(0)
    crops = [crop for _ in range(CALIBRATION_BATCHES) for crop in draw(random)]
    samples = [np.ascontiguousarray(rgb) for rgb, _ in crops]
    folder = write_model(
        repository / "artefacts",
        *quantised(as_onnx(network, lambda logits: logits.softmax(1)), samples),
        task="regions",
        stain="any",
        limits=LIMITS,
        mpp=MPP,
        coarsest_mpp=1.35,
        halo_px=halo_px(REACH_PX, STRIDE_PX),
        stride_px=STRIDE_PX,
        classes=CLASSES,
        thresholds=[],
        map_px=STRIDE_PX,
        **USUAL_FIELDS,
    )
    yield f"Written to {folder}"
