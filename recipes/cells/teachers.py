"""Teachers learn from people's labels, and then label every permitted pixel for the students."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from recipes.atlas import Atlas, Images, View, offsets_of
from recipes.cells import labels
from recipes.cells.crops import varied
from recipes.cells.lookalikes import Enlargement, enlarged_offsets
from recipes.cells.losses import entropy, outline_loss, weighted_mean
from recipes.cells.networks import CELL_PX, EMBEDDING_SIZE, MPP, SIDE_PX, CellTeacher
from recipes.chance import DEVICE, constant
from recipes.datasets import SETS, read_samples
from recipes.loop import Run, as_input, on_device, reduced_precision, train
from recipes.prediction import predicted
from recipes.variation import coarsened, density_of, light_through, restained

STEPS = 2600
BATCH = 32
SHARES = {"consep": 0.26, "nuinsseg": 0.24, "tnbc": 0.1, "brca_m2c": 0.32, "nucls": 0.08}
CLASS_WEIGHT = 0.4
ENLARGEMENT = Enlargement(0.2, (0.15, 0.5))
COARSE_SHARE = 0.125
EMBEDDING_BATCHES = 24


class Corpus:
    """Every permitted H&E image at the networks' scale, with its labels as maps."""

    def __init__(self, run: Run) -> None:
        self.images = Images(read_samples(run.data, list(SETS)), MPP)
        self.samples = self.images.samples
        with ThreadPoolExecutor() as pool:
            codes = list(pool.map(labels.class_codes, self.samples))
        self.codes = Atlas.of(codes, [each.mpp for each in self.samples])

    @cached_property
    def outline_maps(self) -> Atlas:
        """An image that no teacher learns from gets a single pixel."""
        labelled = [each for each in self.samples if each.source in SHARES]
        with ThreadPoolExecutor() as pool:
            maps = list(pool.map(labels.outline_maps, labelled))
        remaining, blank = iter(maps), maps[0][:1, :1]
        listed = [next(remaining) if each.source in SHARES else blank for each in self.samples]
        return Atlas.of(listed, [each.mpp for each in self.samples])

    def by_source(self, values: dict[str, float], otherwise: float) -> Tensor:
        listed = [values.get(each.source, otherwise) for each in self.samples]
        return torch.tensor(listed, device=DEVICE).view(-1, 1, 1, 1)

    def codes_in(self, view: View) -> Tensor:
        return self.codes.nearest(view.every(CELL_PX))[..., 0].long()


class ModelLabels(NamedTuple):
    """A teacher's foreground, core and centre; its class probabilities; and its embedding."""

    outlines: Atlas
    classes: Atlas
    embedding: Atlas


def trained_teacher(run: Run, corpus: Corpus, fold: int) -> CellTeacher:
    torch.manual_seed(fold)
    teacher, odds = on_device(CellTeacher()), corpus.images.odds(SHARES, fold)
    outlined = len(labels.OUTLINED_SETS)
    styles = corpus.by_source({name: i for i, name in enumerate(labels.OUTLINED_SETS)}, outlined)

    def loss() -> Tensor:
        offsets, is_enlarged = enlarged_offsets(BATCH, SIDE_PX, ENLARGEMENT)
        view = corpus.images.random_view(odds, offsets, folded_share=0.05)
        targets, weights, around = corpus.outline_maps.smooth(view).split([3, 3, 1], 1)
        style, rgb = styles[view.images], corpus.images.rgb.smooth(view)
        rgb, is_altered = varied(rgb, targets, around, is_enlarged, style < outlined)
        rgb = coarsened(rgb, (2, 2.6), COARSE_SHARE)
        with reduced_precision():
            outlines, classes, _ = teacher.maps(as_input(rgb))
        outlines = outlines + teacher.offsets()[style.flatten()][..., None, None]
        weights, codes = 3 * weights, corpus.codes_in(view)
        likelihoods = likelihoods_of(codes)
        wrong = -((classes.softmax(1) * likelihoods).sum(1, keepdim=True) + 1e-3).log()
        at_cells = functional.avg_pool2d(targets[:, 2:], CELL_PX)
        trusted = constant(labels.WEIGHTS)[codes][:, None] * where_class_holds(
            likelihoods, is_altered
        )
        total: Tensor = (
            outline_loss(outlines[:, :2], targets[:, :2], weights[:, :2])
            + 2 * (entropy(outlines[:, 2:], targets[:, 2:]) * weights[:, 2:]).mean()
            + CLASS_WEIGHT * weighted_mean(wrong, trusted * at_cells.sqrt())
        )
        return total

    train(
        teacher, loss, teacher.optimisers(), run.steps(STEPS), run.checkpoint("cell-teacher", fold)
    )
    return teacher


def likelihoods_of(codes: Tensor) -> Tensor:
    return constant(labels.LIKELIHOODS)[codes].permute(0, 3, 1, 2)


def where_class_holds(classes: Tensor, is_altered: Tensor) -> Tensor:
    """An enlarged tumour cell is still one, but an enlarged lymphocyte is no lymphocyte."""
    return torch.where(is_altered, 0.5 * classes[:, :1], 1.0)


def model_labels(corpus: Corpus, teacher: CellTeacher) -> ModelLabels:
    mean, axes = _embedding_axes(corpus, teacher)

    def predictor(rgb: Tensor) -> Sequence[Tensor]:
        outlines, classes, tokens = teacher.maps(rgb)
        embedding = (tokens.permute(0, 2, 3, 1) - mean) @ axes
        embedding = _of_nuclei(embedding.permute(0, 3, 1, 2).float(), outlines)[0]
        return outlines.sigmoid(), classes.softmax(1), embedding.sigmoid()

    turns = [1 if each.mpp > 0.75 or each.fold is None else 4 for each in corpus.samples]
    return ModelLabels(*predicted(corpus.images, turns, predictor, SIDE_PX))


@torch.no_grad()
def _embedding_axes(corpus: Corpus, teacher: CellTeacher) -> tuple[Tensor, Tensor]:
    """The directions in which nuclei's tokens differ most, whatever their stain and pose."""
    torch.manual_seed(0)
    odds, pairs = corpus.images.odds(SHARES | {"tumour_crops": 0.25}, None), []
    for _ in range(EMBEDDING_BATCHES if DEVICE.type == "cuda" else 2):
        view = corpus.images.random_view(odds, offsets_of(SIDE_PX).expand(BATCH, -1, -1, -1))
        density, both = density_of(corpus.images.rgb.smooth(view)), []
        for turn in (0, 1):
            with reduced_precision():
                rgb = light_through(restained(density)).rot90(turn, (2, 3))
                outlines, _, tokens = teacher.maps(as_input(rgb))
            tokens, cores = (m.rot90(-turn, (2, 3)) for m in _of_nuclei(tokens.float(), outlines))
            both.append(tokens.permute(0, 2, 3, 1))
        pairs.append(torch.stack(both)[:, cores[:, 0] >= cores.quantile(0.92)])
    tokens = torch.cat(pairs, 1)
    one, other = tokens - (mean := tokens.mean((0, 1)))
    shared = (one.T @ other / len(one)).cpu()
    variances, axes = torch.linalg.eigh((shared + shared.T) / 2)
    whitened = axes[:, -EMBEDDING_SIZE:] / variances[-EMBEDDING_SIZE:].sqrt()
    return mean, whitened.flip(1).to(DEVICE)


def _of_nuclei(tokens: Tensor, outlines: Tensor) -> tuple[Tensor, Tensor]:
    """Each token's mean with its neighbours, weighted by how much core they hold; and that."""
    cores = functional.adaptive_avg_pool2d(outlines[:, 1:2].sigmoid(), tokens.shape[-1]) + 0.01
    near = [functional.avg_pool2d(each, 3, 1, 1) + each / 3 for each in (tokens * cores, cores)]
    return near[0] / near[1], cores
