"""Train the shipped models, rewrite their folders, and print the figures for their cards."""

import argparse
from importlib import import_module
from pathlib import Path

from platformdirs import user_cache_path

from recipes.loop import Run

# The lymphocyte model's figures need the tissue model, and every figure the artefact model.
RECIPES = "artefacts", "tissue", "cells", "hemosiderin"

parser = argparse.ArgumentParser(prog="python -m recipes", description=__doc__)
parser.add_argument("data", type=Path, help="the folder that holds the labelled sets")
parser.add_argument("--only", choices=RECIPES, action="append", help="by default, all of them")
parser.add_argument("--out", type=Path, default=Path("model_repository"))
parser.add_argument(
    "--checkpoints",
    type=Path,
    default=user_cache_path("slidemeter") / "recipes",
    help="what is finished here is not trained again",
)
parser.add_argument("--effort", type=float, default=1.0, help="scales every stage's steps")
options = parser.parse_args()

run = Run(options.data, options.checkpoints / f"effort-{options.effort:g}", options.effort)
for name in options.only or RECIPES:
    import_module(f"recipes.{name}.training").train_all(run)
    for line in import_module(f"recipes.{name}.export").export(run, options.out):
        print(line, flush=True)
