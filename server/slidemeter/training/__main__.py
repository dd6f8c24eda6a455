"""Train the nucleus model, and write its folder."""

import argparse
from pathlib import Path

from slidemeter.evaluation.labelled import read_labelled_folder
from slidemeter.training.examples import load_examples, split_by_group
from slidemeter.training.export import choose_core_threshold, write_model
from slidemeter.training.fit import Schedule, fit

# The sets whose licences allow shipped weights to learn from them.
PERMITTED_SETS = ("consep", "nuinsseg", "tnbc")

parser = argparse.ArgumentParser(prog="python -m slidemeter.training", description=__doc__)
parser.add_argument("data", type=Path, help="the folder that holds the labelled sets")
parser.add_argument("model", type=Path, help="the model folder to write")
parser.add_argument("--sets", nargs="+", default=PERMITTED_SETS)
parser.add_argument("--steps", type=int, default=20_000)
parser.add_argument("--checkpoint", type=Path, default=Path("build/nuclei.pt"), help="resumed")
options = parser.parse_args()

splits = [split_by_group(read_labelled_folder(options.data / name)) for name in options.sets]
options.checkpoint.parent.mkdir(parents=True, exist_ok=True)
examples = [load_examples(training) for training, _ in splits]
network = fit(examples, Schedule(options.steps), options.checkpoint)
threshold, tallies = choose_core_threshold(network, [held_out for _, held_out in splits])
write_model(network, threshold, options.model)
for name, tally in zip(options.sets, tallies, strict=True):
    print(f"{name}: F1 {tally.f1:.3f} on {tally.labelled:,} held-out nuclei")
print(f"Wrote {options.model}, with a core threshold of {threshold}")
