"""The ONNX forms of the nucleus and lymphocyte networks."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from recipes.cells.networks import CLASSES, LymphocyteNet, NucleusNet
from recipes.exporting import as_onnx
from recipes.loop import Run, restored
from slidemeter.slides import Pixels
from slidemeter.training.quantise import quantised

LYMPHOCYTE_MAPS = "cell", "lymphocyte", "tumour", "stromal", "other"


def nucleus_graphs(checkpoint: Path, samples: Sequence[Pixels]) -> tuple[bytes, bytes]:
    """In fp32 and int8. The third plane holds each cell's 16 values, one cell after another."""

    def shares(logits: tuple[Tensor, Tensor]) -> Tensor:
        outlines, cells = logits
        packed = cells.permute(0, 2, 3, 1).reshape_as(outlines[:, :1])
        return torch.cat([outlines, packed], 1).sigmoid()

    network = restored(NucleusNet(), checkpoint)
    return quantised(as_onnx(network, shares), samples)


def lymphocyte_graph(run: Run, fold: int | None) -> bytes:
    """Its maps are `LYMPHOCYTE_MAPS`. The assay takes the first class as the one to count."""
    network = restored(LymphocyteNet(), run.checkpoint("lymphocytes", fold))
    order = [0, *(1 + CLASSES.index(name) for name in LYMPHOCYTE_MAPS[1:])]
    head = network.point_head
    head.load_state_dict({name: values[order] for name, values in head.state_dict().items()})

    def shares(logits: Tensor) -> Tensor:
        return torch.cat([logits[:, :1].sigmoid(), logits[:, 1:].softmax(1)], 1)

    return as_onnx(network, shares)
