"""`slidemeter learn slides`: from slides' features to a model folder, with its card."""

import math
from collections.abc import Sequence
from pathlib import Path

import msgspec
import numpy as np
import torch
from tqdm import tqdm

from slidemeter.errors import UsageError
from slidemeter.inference.embedded import served_graph
from slidemeter.inference.manifest import PREDICTOR, Model
from slidemeter.inference.manifest_file import load_model
from slidemeter.inference.model_folder import new_folder, write_model
from slidemeter.learning.slide_labels import LabelledSlides
from slidemeter.pipeline.tiler import Origin
from slidemeter.tables import csv_text, number, printable
from slidemeter.training.slides.fitting import Bags, fitted
from slidemeter.training.slides.network import after_encoder
from slidemeter.training.slides.validation import (
    ATTENTION,
    SHUFFLED,
    TITLES,
    Validation,
    cross_validated,
)

FORMAT = 1
CARD_FILE = "CARD.md"
VALIDATION_FILE = "validation.json"
PREDICTIONS_FILE = "predictions.csv"


def learn_slides(
    slides: LabelledSlides,
    features: Sequence[tuple[Path, Origin]],
    encoder: Model,
    out: Path,
    *,
    folds: int = 5,
    seed: int = 0,
    device: str = "cpu",
    left_out: int = 0,
) -> tuple[list[list[str]], str]:
    """Write the model of all the slides. Returns the table of AUCs, and the model's limits.

    `features` has each slide's file. `left_out` counts the sheet's rows that are not among them.
    """
    slides.require_enough(folds)
    files, origins = [file for file, _ in features], [origin for _, origin in features]
    _refuse_copies(slides, origins)
    is_on_gpu = device != "cpu" and torch.cuda.is_available()
    bags, tiling = Bags(files, "cuda" if is_on_gpu else "cpu"), origins[0].tiling
    with tqdm(desc="Fitting", total=len(TITLES) * folds + 1, leave=False, disable=None) as bar:
        validation = cross_validated(slides, bags, folds, seed, bar.update)
        network = fitted("attention", bags, slides.is_positive, np.arange(len(files)), seed)
    limits, table = _limits(slides, origins, validation), _table(validation)
    counts = [origin.tile_count for origin in origins]
    with new_folder(out) as folder:
        write_model(
            folder,
            after_encoder(served_graph(encoder.in_fp32()), network),
            task=PREDICTOR,
            stain=tiling.stain,
            limits=limits,
            mpp=tiling.tile_mpp,
            finest_mpp=min(encoder.finest_mpp, tiling.tile_mpp),
            coarsest_mpp=tiling.coarsest_mpp,
            tile_px=tiling.tile_px,
            tissue_share=tiling.tissue_share,
            classes=slides.classes,
            constants={"fewest_tiles": min(counts), "most_tiles": max(counts)},
        )
        facts = {"format": FORMAT, **_counts(slides), "left_out": left_out, "folds": folds}
        facts |= {"seed": seed}
        described = facts | {
            "encoder_sha256": encoder.sha256,
            "tiling": tiling,
            "auc": validation.aucs,
        }
        (folder / VALIDATION_FILE).write_bytes(msgspec.json.format(msgspec.json.encode(described)))
        (folder / PREDICTIONS_FILE).write_text(
            _predictions(slides, validation), "utf-8", newline=""
        )
        card = _card(out.resolve().name, load_model(folder), encoder, facts, table, origins)
        (folder / CARD_FILE).write_text(card, "utf-8")
    return table, limits


def _refuse_copies(slides: LabelledSlides, origins: Sequence[Origin]) -> None:
    """A slide under two patients would be learnt from and held out at once."""
    first: dict[str, int] = {}
    for index, origin in enumerate(origins):
        other = first.setdefault(origin.slide.sha256, index)
        if slides.patients[other] != slides.patients[index]:
            lines = f"lines {slides.rows[other].line} and {slides.rows[index].line}"
            raise UsageError(f"the sheet's {lines} have the same slide, under different patients")


def _counts(slides: LabelledSlides) -> dict[str, int]:
    return {
        "slides": len(slides.rows),
        "positive_slides": int(slides.is_positive.sum()),
        "patients": len({*slides.patients}),
    }


def _interval(area: dict[str, float]) -> str:
    """There is none for an AUC of 0 or 1."""
    return (
        number(None) if math.isnan(area["lower"]) else f"{area['lower']:.2f} to {area['upper']:.2f}"
    )


def _table(validation: Validation) -> list[list[str]]:
    rows = [
        [TITLES[m], f"{area['value']:.2f}", _interval(area)] for m, area in validation.aucs.items()
    ]
    return [["Method", "AUC", "95% interval"], *rows]


def _limits(slides: LabelledSlides, origins: Sequence[Origin], validation: Validation) -> str:
    area, counts = validation.aucs[ATTENTION], _counts(slides)
    interval = "" if math.isnan(area["lower"]) else f" (95% interval {_interval(area)})"
    is_chance = area["value"] <= 0.5 or area["lower"] <= 0.5
    marked = sum(origin.roi_sha256 is not None for origin in origins)
    within = f" Of {marked:,}, it saw only the marked regions." if marked else ""
    return (
        f"The model for '{slides.classes[1]}' has learnt from {counts['slides']:,} slides of "
        f"{counts['patients']:,} patients, with {counts['positive_slides']:,} positive slides."
        f"{within} "
        f"Cross-validated by patient, its AUC is {area['value']:.2f}{interval}"
        f"{', which is no better than chance' if is_chance else ''}. It has not been tested on "
        "another cohort, and its probability is not calibrated for one."
    )


def _predictions(slides: LabelledSlides, validation: Validation) -> str:
    methods = [method for method in validation.probabilities if method != SHUFFLED]
    rows = [
        {"slide": printable(row.slide.name), "line": row.line}
        | {"patient": int(slides.patients[i]) + 1, "fold": int(validation.folds[i]) + 1}
        | {"label": int(slides.is_positive[i])}
        | {method: float(validation.probabilities[method][i]) for method in methods}
        for i, row in enumerate(slides.rows)
    ]
    return csv_text([*rows[0]], rows)


def _card(
    name: str,
    model: Model,
    encoder: Model,
    facts: dict[str, int],
    table: list[list[str]],
    origins: Sequence[Origin],
) -> str:
    counts, (headings, *rows) = sorted(origin.tile_count for origin in origins), table
    lines = [f"| {' | '.join(row)} |" for row in (headings, ["---"] * len(headings), *rows)]
    return f"""\
# {printable(name)}

Gives a slide's probability of '{model.classes[1]}', and a map of the model's attention:
`slidemeter score SLIDE --model DIR`. For research use only.

{model.limits}

## What it has learnt from

| | |
|---|---|
| Stain | {model.stain} |
| Tiles | {model.tile_px} px at {model.mpp:g} µm/px, at least {model.tissue_share:.0%} tissue |
| Tiles a slide | {counts[0]:,} to {counts[-1]:,}, with a median of {counts[len(counts) // 2]:,} |
| Artefacts | {"left out" if origins[0].tiling.quality else "not looked for"} |
| Rows of the sheet that were left out | {facts["left_out"]:,} |
| Encoder | {printable(encoder.name)}, SHA-256 {encoder.sha256} |
| This network | SHA-256 {model.sha256} |

{encoder.limits} The network holds the encoder's weights, so the encoder's licence applies to it.

## Cross-validation

{facts["folds"]} folds by patient, with seed {facts["seed"]}.
Each AUC is over all slides' held-out probabilities. Its interval allows for several slides of a
patient, but not for the chance in training.

{chr(10).join(lines)}

The network here was then fitted to all the slides, so scoring those says nothing about it.
`{PREDICTIONS_FILE}` has their held-out probabilities, and names their files: remove it before you
share this folder.

A model also learns whatever else goes with the label, such as a lab or a scanner.
"""
