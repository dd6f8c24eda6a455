"""The shipped networks learn from the teachers' labels, which people's labels correct."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from recipes.atlas import Atlas, View, zoomed
from recipes.cells import labels
from recipes.cells.crops import varied
from recipes.cells.lookalikes import Enlargement, enlarged_offsets, with_deposits
from recipes.cells.losses import entropy, outline_loss, weighted_mean
from recipes.cells.networks import CELL_PX, CLASSES, MPP, SIDE_PX, LymphocyteNet, NucleusNet
from recipes.cells.teachers import Corpus, ModelLabels, likelihoods_of, where_class_holds
from recipes.chance import happens, uniform
from recipes.loop import Run, as_input, on_device, reduced_precision, train
from recipes.optimisers import muon_and_adamw
from recipes.variation import coarsened, degraded, density_of, light_through, restained, thickened

BATCH = 48
# Steps without a fold, and with all the data.
NUCLEUS_STEPS = 4000, 17000
LYMPHOCYTE_STEPS = 1500, 5000
NUCLEUS_SHARES = {
    "consep": 0.2,
    "nuinsseg": 0.17,
    "tnbc": 0.07,
    "brca_m2c": 0.38,
    "nucls": 0.05,
    "tumour_crops": 0.13,
}
LYMPHOCYTE_SHARES = {
    "consep": 0.1,
    "nuinsseg": 0.02,
    "tnbc": 0.04,
    "brca_m2c": 0.42,
    "nucls": 0.1,
    "tumour_crops": 0.04,
    "bcss": 0.14,
    "bcss_more": 0.06,
    "wsss4luad": 0.08,
}
# NuInsSeg is mostly healthy organs, of whose classes the teachers know little.
CLASS_TRUST = {"nuinsseg": 0.15}
THICK_SHARE = 0.1
CLASS_WEIGHT = 0.2
EMBEDDING_WEIGHT = 0.012
# How likely a person's label is to be wrong, for each other class.
LABEL_DOUBT = 0.03
ENLARGEMENT = Enlargement(0.2, (0.15, 0.95))


class Targets:
    """The mean of some teachers' labels. The embedding is the first one's, as their axes differ."""

    def __init__(self, corpus: Corpus, teachers: Sequence[ModelLabels]) -> None:
        self.corpus, self.embedding = corpus, teachers[0].embedding
        self.classes = _mean([each.classes for each in teachers])
        maps = _mean([each.outlines for each in teachers])
        stored, ends = maps.pixels.cpu().numpy(), maps.starts

        def surroundings(index: int) -> NDArray[np.uint8]:
            own = stored[ends[index] : ends[index + 1]].reshape(*maps.shapes[index], -1)
            return labels.surroundings(own[..., 0] > 127, own[..., 1] > 127, MPP).reshape(-1, 1)

        with ThreadPoolExecutor() as pool:
            around = np.concatenate(list(pool.map(surroundings, range(len(maps.shapes)))))
        pixels = torch.cat([maps.pixels, torch.from_numpy(around).to(maps.pixels.device)], 1)
        self.outlines = Atlas(pixels, maps.shapes, maps.mpps)
        self.class_trust = corpus.by_source(CLASS_TRUST, 1.0)

    def classes_in(self, view: View) -> Tensor:
        """The probability of each of `CLASSES`, given the teachers' answer and the labels."""
        likelihoods = likelihoods_of(self.corpus.codes_in(view)) + LABEL_DOUBT
        joint = (self.classes.smooth(view.every(CELL_PX)) + 0.004) * likelihoods
        tumour, lymphocyte, plasma, stromal, other = (joint / joint.sum(1, keepdim=True)).unbind(1)
        return torch.stack([tumour, lymphocyte + plasma, stromal, other], 1)


def trained_nucleus_net(
    run: Run, taught: Targets, fold: int | None, start: NucleusNet | None = None
) -> NucleusNet:
    torch.manual_seed(0)
    network, images = on_device(NucleusNet()), taught.corpus.images
    if start:
        network.load_state_dict(start.state_dict())
    odds = images.odds(NUCLEUS_SHARES, fold)

    def loss() -> Tensor:
        offsets, is_enlarged = enlarged_offsets(BATCH, SIDE_PX, ENLARGEMENT)
        view = images.random_view(odds, offsets, folded_share=0.08)
        targets, centres, around = taught.outlines.smooth(view).split([2, 1, 1], 1)
        everywhere = torch.ones_like(is_enlarged)
        rgb = thickened(images.rgb.smooth(view), THICK_SHARE)
        rgb, is_altered = varied(rgb, targets, around, is_enlarged, everywhere)
        with reduced_precision():
            outlines, cells = network(as_input(rgb))
        classes, embedding = cells[:, : len(CLASSES)], cells[:, len(CLASSES) :].float()
        true_classes = taught.classes_in(view)
        true_embedding = taught.embedding.smooth(view.every(CELL_PX)).logit(0.01)
        at_cells = functional.avg_pool2d(targets[:, :1] + centres, CELL_PX)
        trusted = taught.class_trust[view.images] * where_class_holds(true_classes, is_altered)
        rims = targets[:, :1] * (1 - targets[:, 1:])
        # Where nuclei touch, a rim has foreground on both sides.
        contacts = rims * functional.avg_pool2d(targets[:, :1], 5, 1, 2) ** 4
        return (
            outline_loss(outlines, targets, 1 + 0.7 * rims + 2 * contacts)
            + CLASS_WEIGHT * weighted_mean(entropy(classes, true_classes), at_cells * trusted)
            + EMBEDDING_WEIGHT
            * weighted_mean((embedding - true_embedding) ** 2, at_cells * ~is_altered)
        )

    steps = run.steps(NUCLEUS_STEPS[fold is None])
    train(network, loss, muon_and_adamw(network, 4e-3), steps, run.checkpoint("nuclei", fold))
    return network


def trained_lymphocyte_net(
    run: Run, taught: Targets, fold: int | None, start: NucleusNet
) -> LymphocyteNet:
    """It starts from the nucleus network's trunk, and also learns from coarse images."""
    torch.manual_seed(0)
    network, images = on_device(LymphocyteNet()), taught.corpus.images
    network.load_state_dict(start.state_dict(), strict=False)
    odds = images.odds(LYMPHOCYTE_SHARES, fold)
    is_fine = taught.corpus.by_source(dict.fromkeys(labels.REGION_SETS, False), True)

    def loss() -> Tensor:
        offsets = zoomed(SIDE_PX, uniform(BATCH, -0.15, 0.13))
        view = images.random_view(odds, offsets, folded_share=0.05)
        foreground, _, centres, _ = taught.outlines.smooth(view).split(1, 1)
        density = restained(density_of(thickened(images.rgb.smooth(view), THICK_SHARE)))
        rgb = degraded(light_through(with_deposits(density, foreground, happens(BATCH, 0.08))), 1.3)
        rgb = torch.where(is_fine[view.images], coarsened(rgb, (1.5, 2, 2.6, 2.6), 0.35), rgb)
        with reduced_precision():
            logits = network(as_input(rgb)).float()
        centres = (
            centres[..., 1::CELL_PX, 1::CELL_PX] / 2 + centres[..., 2::CELL_PX, 2::CELL_PX] / 2
        )
        wrong = -taught.classes_in(view) * logits[:, 1:].log_softmax(1)
        return 6 * entropy(logits[:, :1], centres).mean() + weighted_mean(
            wrong, centres * taught.class_trust[view.images]
        )

    steps = run.steps(LYMPHOCYTE_STEPS[fold is None])
    train(
        network, loss, muon_and_adamw(network, 2.5e-3), steps, run.checkpoint("lymphocytes", fold)
    )
    return network


def _mean(atlases: Sequence[Atlas]) -> Atlas:
    total = torch.stack([each.pixels for each in atlases]).sum(0, dtype=torch.int16)
    mean = (total + len(atlases) // 2) // len(atlases)
    return Atlas(mean.byte(), atlases[0].shapes, atlases[0].mpps)
