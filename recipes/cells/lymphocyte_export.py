"""Write the lymphocyte model, calibrate the interval of sTILs, and give the card's figures."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import shapely
from PIL import Image
from scipy.stats import spearmanr

import slidemeter_kernels as kernels
from recipes.cells import experts
from recipes.cells.graphs import LYMPHOCYTE_MAPS, lymphocyte_graph
from recipes.cells.judging import class_counts, true_classes
from recipes.cells.labels import DOTTED_SETS
from recipes.cells.networks import CELL_PX, MPP, REACH_PX, STRIDE_PX
from recipes.datasets import FOLDS, Sample, read_samples
from recipes.exporting import USUAL_FIELDS, breast_tiles, halo_px
from recipes.intervals import with_interval
from recipes.loop import Run
from recipes.tissue.export import COARSEST_MPP
from recipes.tissue.labels import CODE_UM, CODES, tissue_codes
from slidemeter.assays.stils import interval
from slidemeter.assays.stils.census import AREA, LYMPHOCYTE, Amounts, Census, Kind, Zone
from slidemeter.assays.stils.scoring import LEAST_STROMA_MM2, band_of, stils_scores
from slidemeter.assays.subject import Subject
from slidemeter.inference.model_folder import write_model
from slidemeter.pipeline.scorer import Scorer
from slidemeter.pipeline.settings import Settings
from slidemeter.preparation.coarse_map import ClassMap
from slidemeter.results.folders import CLASS_MAP, MAPS_FOLDER
from slidemeter.results.publishing import OutputFolder
from slidemeter.training.quantise import quantised

SUPPRESSION_UM = 3.0
THRESHOLDS = 0.4, 0.45, 0.5, 0.55, 0.6, 0.65
COARSE_MPP = 1.3
COVERAGE = 0.95
LIMITS = (
    "sTILs has been compared with experts on 14 regions only. Its interval was calibrated on "
    "labelled cells of other patients, and not on experts' estimates."
)


class HeldOut(NamedTuple):
    """A dotted image as the models without its patient saw it. All of it is marked as tumour."""

    sample: Sample
    objects: Any
    subject: Subject


class Patient(NamedTuple):
    fold: int
    amounts: Amounts
    true_density: float
    mpp: float

    @property
    def density(self) -> float:
        stroma = self.amounts[Zone.DOUBTFUL_STROMA :].sum(axis=0)
        return float(stroma[Kind.DOUBTFUL_LYMPHOCYTE : AREA].sum() / stroma[AREA])

    @property
    def margin_needed(self) -> float:
        (low, high), true = (
            np.sqrt(interval.plausible_densities(self.amounts)),
            self.true_density**0.5,
        )
        return float(max(low - true, true - high, 0) / interval.coarse_factor(self.mpp))


def export(run: Run, repository: Path) -> Iterator[str]:
    """It needs the tissue recipe's models."""
    models = [
        (
            run.checkpoints / f"breast_stroma-{fold}",
            _written(run, fold, run.checkpoints / f"lymphocytes-{fold}"),
        )
        for fold in range(FOLDS)
    ]
    sets = {
        name: [_scored(each, each.mpp, models) for each in read_samples(run.data, [name])]
        for name in DOTTED_SETS
    }
    fine = [each for images in sets.values() for each in images]
    sets["brca_m2c, coarse"] = [
        _scored(each.sample, COARSE_MPP, models) for each in sets["brca_m2c"]
    ]

    def f1_at(threshold: float) -> float:
        _, right, both = zip(*_lymphocyte_counts(fine, threshold), strict=True)
        return float(sum(right) / sum(both))

    threshold = max(THRESHOLDS, key=f1_at)
    patients = {name: _patients(images, threshold) for name, images in sets.items()}
    calibrating = [each for name in DOTTED_SETS for each in patients[name]]

    shipped = repository / "breast_stroma", repository / "lymphocytes"
    _written(run, None, shipped[1], threshold)
    cell_um2 = experts.fitted_cell_um2(experts.estimated_regions(run.data, shipped))
    _written(run, None, shipped[1], threshold, cell_um2, _margin(calibrating))
    for roi in (None, experts.all_tumour(run.checkpoints / "tumour.geojson")):
        yield "With each region marked as tumour:" if roi else "Unmarked:"
        yield from experts.agreement(experts.estimated_regions(run.data, shipped, roi))
    for name, own in patients.items():
        f1 = with_interval(_lymphocyte_counts(sets[name], threshold))
        yield f"{name}, held out, at {threshold}: F1 {f1}"
        yield _density_figures(own, calibrating, cell_um2)


def _written(
    run: Run,
    fold: int | None,
    folder: Path,
    threshold: float = THRESHOLDS[0],
    cell_um2: float = 1,
    margin: float = 0,
) -> Path:
    return write_model(
        folder,
        *quantised(lymphocyte_graph(run, fold), breast_tiles(run.data, MPP)),
        task="points",
        stain="H&E",
        limits=LIMITS,
        mpp=MPP,
        coarsest_mpp=COARSEST_MPP,
        # A peak beside a seam is judged against cells that lie one whole stride further out.
        halo_px=halo_px(REACH_PX + STRIDE_PX, STRIDE_PX),
        stride_px=STRIDE_PX,
        classes=LYMPHOCYTE_MAPS,
        thresholds=[threshold],
        map_px=CELL_PX,
        suppression_um=SUPPRESSION_UM,
        constants={"lymphocyte_um2": cell_um2, interval.MARGIN: margin},
        **USUAL_FIELDS,
    )


def _scored(sample: Sample, mpp: float, models: Sequence[tuple[Path, ...]]) -> HeldOut:
    """At a coarser `mpp` than its own, the image is first reduced and saved as a JPEG."""
    assert sample.fold is not None
    with tempfile.TemporaryDirectory() as folder:
        path, picture = sample.path, Image.fromarray(sample.rgb)
        if mpp > sample.mpp:
            width, height = (round(side * sample.mpp / mpp) for side in picture.size)
            path, mpp = Path(folder, "coarse.jpg"), sample.mpp * picture.width / width
            picture.resize((width, height), Image.Resampling.BOX).save(path, quality=85)
        with Scorer(Settings("stils", mpp, models=models[sample.fold])) as scorer:
            result = scorer.score([path], None, OutputFolder(Path(folder), "image"))
        assert result.folder
        classes = ClassMap.load(result.folder / MAPS_FOLDER / CLASS_MAP)
    whole = {0: shapely.box(0, 0, *picture.size)}
    subject = Subject("all_tissue", result.record.images, class_maps=[classes], included=whole)
    return HeldOut(sample, result.objects, subject)


def _lymphocyte_counts(images: Sequence[HeldOut], threshold: float) -> list[tuple[str, int, int]]:
    rows = []
    for sample, objects, subject in images:
        mpp = subject.images[0].mpp
        alike = replace(sample, mpp=mpp, dots=(sample.dots + 0.5) * sample.mpp / mpp - 0.5)
        right, both, _ = class_counts(alike, objects[objects.confidence >= threshold], LYMPHOCYTE)
        rows.append((sample.patient, 2 * right, both))
    return rows


def _patients(images: Sequence[HeldOut], threshold: float) -> list[Patient]:
    """Those with enough stroma. The true stroma is where the nearest labelled cells are stromal."""
    by_patient: dict[str, list[tuple[Any, ...]]] = {}
    for sample, objects, subject in images:
        kept = objects[objects.confidence >= threshold]
        cells = {name: kept[name].to_numpy() for name in ("x", "y", "class", "class_probability")}
        amounts = Census(subject, 0, cells).by_square(kernels.tally).sum(axis=0)
        stroma = tissue_codes(sample)[0] == list(CODES).index("no epithelium")
        dots = sample.dots[true_classes(sample) == LYMPHOCYTE][:, ::-1] * sample.mpp / CODE_UM
        count = stroma[*dots.astype(int).clip(0, np.subtract(stroma.shape, 1)).T].sum()
        row = sample.fold, amounts, count, stroma.sum() * CODE_UM**2 / 1e6, subject.images[0].mpp
        by_patient.setdefault(sample.patient, []).append(row)
    patients = []
    for rows in by_patient.values():
        folds, amounts, counts, areas_mm2, mpps = zip(*rows, strict=True)
        total = np.sum(amounts, axis=0)
        if min(sum(areas_mm2), total[Zone.DOUBTFUL_STROMA :, AREA].sum()) >= LEAST_STROMA_MM2:
            patients.append(Patient(folds[0], total, sum(counts) / sum(areas_mm2), max(mpps)))
    return patients


def _density_figures(
    patients: Sequence[Patient], calibrating: Sequence[Patient], cell_um2: float
) -> str:
    """Each fold is judged with the margin that the other folds give."""
    margins = [_margin([each for each in calibrating if each.fold != f]) for f in range(FOLDS)]
    found, true = zip(*((each.density, each.true_density) for each in patients), strict=True)
    covered, bands = [], []
    for number, each in enumerate(patients):
        margin = margins[each.fold] * interval.coarse_factor(each.mpp)
        low, high = interval.density_interval(each.amounts, margin)
        covered.append((str(number), low <= each.true_density <= high, 1))
        if band := stils_scores(cell_um2, margin, False, each.amounts)["band"]:
            bands.append(band == band_of(each.true_density * cell_um2 / 1e4))
    return (
        f"density: Spearman {spearmanr(found, true).statistic:.2f}, mean {np.mean(found):.0f} for "
        f"{np.mean(true):.0f}, covered {with_interval(covered)}; {len(bands)} bands, "
        f"{sum(bands)} right"
    )


def _margin(patients: Sequence[Patient]) -> float:
    needed = [each.margin_needed for each in patients]
    return round(float(np.quantile(needed, COVERAGE, method="higher")), 1)
