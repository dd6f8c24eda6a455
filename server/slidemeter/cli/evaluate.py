"""Run an assay on labelled images, and compare what it finds with the labels."""

import argparse
import sys
from pathlib import Path

from slidemeter.cli.options import (
    add_assay_option,
    add_device_options,
    add_labelled_folder_options,
    add_model_option,
    add_preparation_options,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_labelled_folder_options(parser)
    add_assay_option(parser)
    add_model_option(parser)
    add("--robustness", action="store_true", help="also try lower resolution, JPEG and other stain")
    add("--out", type=Path, metavar="DIR", help="write a page with the worst images, and JSON")
    add("--json", action="store_true", help="print JSON, not tables")
    add_preparation_options(parser)
    add_device_options(parser)


def run(options: argparse.Namespace) -> int:
    import json

    from slidemeter.evaluation.labelled import read_labelled_folder
    from slidemeter.evaluation.report import tables, write_evaluation
    from slidemeter.evaluation.robustness import median_changes
    from slidemeter.evaluation.run import WORST_SHOWN, evaluate
    from slidemeter.inference.manifest_file import model_folder
    from slidemeter.pipeline.settings import Settings
    from slidemeter.tables import terminal_table

    settings = Settings(
        options.assay,
        options.mpp,
        models=tuple(map(model_folder, options.models)),
        quality=options.quality,
        stain=options.stain,
        colour=options.colour,
        colour_reference=options.colour_reference,
        device=options.device,
        precision=options.precision,
    )
    images = read_labelled_folder(options.folder, options.mpp)
    pictures = WORST_SHOWN if options.out else 0
    evaluation = evaluate(images, settings, options.classes, pictures=pictures)
    if options.robustness:
        evaluation.document["median_change_percent"] = median_changes(images, settings)
    if options.json:
        print(json.dumps(evaluation.document))
    else:
        print("\n\n".join(map(terminal_table, tables(evaluation))))
    faulty = [image for image in evaluation.document["images"] if image["fault"]]
    for image in faulty:
        print(f"{image['name']}: its labels count as missed: {image['fault']}", file=sys.stderr)
    if options.out:
        print(f"Page: {write_evaluation(evaluation, options.out)}", file=sys.stderr)
    return 1 if faulty else 0
