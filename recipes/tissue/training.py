"""Train the tissue network: teachers first, and then students that copy them crop by crop."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from recipes.atlas import Atlas, Images, zoomed
from recipes.chance import constant, happens, noise_field, uniform
from recipes.datasets import FOLDS, read_samples
from recipes.loop import Run, as_input, on_device, reduced_precision, restored, train
from recipes.prediction import predicted
from recipes.teacher import WIDTHS, Teacher
from recipes.tissue.labels import CLASSES, CODES, LIKELIHOODS, WEIGHTS, tissue_codes
from recipes.tissue.networks import MAP_PX, MPP, SIDE_PX, WIDTH, StromaNet, TissueNet
from recipes.variation import coarsened, degraded, density_of, light_through, restained

TEACHER_BATCH = 24
TEACHER_STEPS = 900
STUDENT_BATCH = 36
NETWORKS: dict[str, type[TissueNet | StromaNet]] = {
    "breast_tissue": TissueNet,
    "breast_stroma": StromaNet,
}
# Steps without a fold, and with all the data.
STUDENT_STEPS = {"breast_tissue": (1200, 4500), "breast_stroma": (1000, 3000)}
TEACHER_SHARES = {
    "bcss": 0.38,
    "bcss_more": 0.1,
    "wsss4luad": 0.12,
    "brca_m2c": 0.3,
    "consep": 0.06,
    "nucls": 0.02,
    "nuinsseg": 0.02,
}
STUDENT_SHARES = TEACHER_SHARES | {"nuinsseg": 0.05, "tnbc": 0.04, "tumour_crops": 0.02}
GLASS_SHARE = 0.1
PATCHWORK_SHARE = 0.3
LABEL_WEIGHT = 0.3


class Corpus:
    """The images at the network's scale, and their codes."""

    def __init__(self, run: Run) -> None:
        samples = read_samples(run.data, list(STUDENT_SHARES))
        self.images = Images(samples, MPP)
        self.codes = Atlas.of(*zip(*map(tissue_codes, samples), strict=True))

    def batch(self, odds: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """Varied crops, and the codes at their cells' centres."""
        view = self.images.random_view(odds, zoomed(SIDE_PX, uniform(count, -0.25, 0.25)))
        density = restained(density_of(self.images.rgb.smooth(view)))
        codes = self.codes.nearest(view.every(MAP_PX)).permute(0, 3, 1, 2).long()
        # Islands of one crop in another teach small nests, and that a slide's looks say nothing.
        for other, other_codes, share in (
            (density.roll(1, 0), codes.roll(1, 0), PATCHWORK_SHARE),
            (uniform(count, 0, 0.12), list(CODES).index("other"), GLASS_SHARE),
        ):
            cover = torch.sigmoid((noise_field(count, SIDE_PX, 56) - 0.5) * 20) * happens(
                count, share
            )
            density = density.lerp(other, cover)
            codes = torch.where(functional.avg_pool2d(cover, MAP_PX) > 0.5, other_codes, codes)
        rgb = coarsened(degraded(light_through(density), 1.0), (1.3,), 0.3)
        return as_input(rgb), codes[:, 0]


class _Student(nn.Module):
    """A student, with a head for each teacher that guesses that teacher's features."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.network = NETWORKS[name]()
        self.heads = nn.ModuleList(nn.Conv2d(WIDTH, WIDTHS[0], 1) for _ in range(FOLDS))


def train_all(run: Run) -> None:
    corpus, teachers = Corpus(run), {}
    for fold in range(FOLDS):
        teachers[fold] = _trained_teacher(run, corpus, fold)
        print(f"teacher {fold}:", _held_out_dice(corpus, fold, teachers[fold]))
        for name in NETWORKS:
            student = _trained_student(run, corpus, name, fold, {fold: teachers[fold]})
            print(f"{name} {fold}:", _held_out_dice(corpus, fold, student))
    for name in NETWORKS:
        _trained_student(run, corpus, name, None, teachers)


def trained_network(run: Run, name: str, fold: int | None) -> nn.Module:
    return restored(_Student(name), run.checkpoint(name, fold)).network


def _trained_teacher(run: Run, corpus: Corpus, fold: int) -> Teacher:
    torch.manual_seed(fold)
    teacher = on_device(Teacher(SIDE_PX, len(CLASSES), MAP_PX))
    odds = corpus.images.odds(TEACHER_SHARES, fold)

    def loss() -> Tensor:
        rgb, codes = corpus.batch(odds, TEACHER_BATCH)
        with reduced_precision():
            logits = teacher(rgb)
        return _label_loss(logits, codes)

    checkpoint = run.checkpoint("tissue-teacher", fold)
    train(teacher, loss, teacher.optimisers(), run.steps(TEACHER_STEPS), checkpoint)
    return teacher


def _trained_student(
    run: Run, corpus: Corpus, name: str, fold: int | None, teachers: Mapping[int, Teacher]
) -> nn.Module:
    """The teachers share out each batch. The shipped student goes on from the first fold's."""
    torch.manual_seed(0)
    student, odds = on_device(_Student(name)), corpus.images.odds(STUDENT_SHARES, fold)
    if fold is None:
        restored(student, run.checkpoint(name, 0))
    elif isinstance(student.network, StromaNet):
        student.network.encoder.blocks.load_state_dict(
            teachers[fold].encoder.blocks.state_dict(), strict=False
        )
    else:
        student.network.load_encoder()

    def loss() -> Tensor:
        rgb, codes = corpus.batch(odds, STUDENT_BATCH)
        with reduced_precision():
            features = student.network.features(rgb)
            logits = student.network.head(features).float()
        total = LABEL_WEIGHT * _label_loss(logits, codes)
        for part, (number, teacher) in enumerate(teachers.items()):
            own = slice(part, None, len(teachers))
            with reduced_precision():
                guessed = student.heads[number](features[own])
                with torch.no_grad():
                    levels = teacher.features(rgb[own])[1]
                    taught = teacher.logits(levels).softmax(1)
            copying = functional.cross_entropy(logits[own], taught)
            copying = copying + 2 * functional.mse_loss(guessed.float(), levels[0].float())
            total = total + copying / len(teachers)
        return total

    steps = run.steps(STUDENT_STEPS[name][fold is None])
    train(student, loss, student.network.optimisers(student), steps, run.checkpoint(name, fold))
    return student.network


def _label_loss(logits: Tensor, codes: Tensor) -> Tensor:
    likelihood = (logits.softmax(1).permute(0, 2, 3, 1) * constant(LIKELIHOODS)[codes]).sum(3)
    weights = constant(WEIGHTS)[codes]
    return (-(likelihood + 2e-3).log() * weights).sum() / (weights.sum() + 10)


def _held_out_dice(corpus: Corpus, fold: int, network: nn.Module) -> dict[str, float]:
    """A quick look, apart from the pipeline: tumour Dice by set."""
    samples, sets = corpus.images.samples, ("bcss", "bcss_more", "wsss4luad", "brca_m2c")
    turns = [int(each.fold == fold and each.source in sets) for each in samples]

    def predictor(rgb: Tensor) -> Sequence[Tensor]:
        return [network(rgb).float().softmax(1)]

    (maps,), totals = predicted(corpus.images, turns, predictor, SIDE_PX), {}  # type: ignore[var-annotated]
    for index in np.flatnonzero(turns).tolist():
        codes = corpus.codes.image(index)[..., 0].long()
        shares = maps.image(index).permute(2, 0, 1)[None].float()
        zoom = maps.mpps[index] / corpus.codes.mpps[index]
        shares = functional.interpolate(shares, scale_factor=zoom, mode="bilinear")[0]
        codes = codes[: shares.shape[1], : shares.shape[2]]
        found = (shares.argmax(0)[: codes.shape[0], : codes.shape[1]] == 0)[codes > 0]
        true = constant(LIKELIHOODS)[codes[codes > 0], 0] == 1
        counts = np.array([2 * int((found & true).sum()), int(found.sum() + true.sum())])
        source = samples[index].source
        totals[source] = totals.get(source, 0) + counts
    return {
        source: round(float(both / max(either, 1)), 3) for source, (both, either) in totals.items()
    }
