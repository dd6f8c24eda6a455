"""Score your own masks, label images or outlines of nuclei, or count marked mitoses."""

import argparse
from pathlib import Path

from slidemeter.cli import mitoses
from slidemeter.cli.options import add_scoring_options, check_one_input
from slidemeter.cli.study.shared import add_list
from slidemeter.errors import UsageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("inputs", nargs="*", type=Path, metavar="INPUT", help="masks, or files of annotations")
    add("--out", type=Path, metavar="DIR", help="also write result folders here")
    add("--image", type=Path, metavar="SLIDE", help="the slide drawn on: its scale and pictures")
    add("--stratified", action="store_true", help="the nuclei are 4 small, 4 middling and 4 large")
    add_list(parser, "--classes", "NAME,...", "the classes to measure or count, or a mask's values")
    add_scoring_options(parser)
    mitoses.add_arguments(parser)


def run(options: argparse.Namespace) -> int:
    if options.mitoses:
        return mitoses.run(options)
    if not options.inputs or options.field:
        raise UsageError("give an INPUT, or --mitoses FILE, to which --field belongs")

    from slidemeter.cli.printing import print_outcomes
    from slidemeter.cohort import run_files
    from slidemeter.pipeline.measurer import Measurer
    from slidemeter.pipeline.settings import Settings

    settings = Settings(
        mpp=options.mpp,
        roi=options.roi,
        roi_classes=tuple(options.roi_classes),
        cutoffs=options.cutoffs,
        exports=tuple(options.export),
    )
    paths = list(dict.fromkeys(options.inputs))
    check_one_input(["--image"] if options.image else settings.flags_of_one_slide, len(paths))
    measurer = Measurer(settings, options.image, options.stratified, options.classes)
    is_batch = len(paths) > 1 and options.case is None
    is_shielded = is_batch or options.has_crashed
    outcomes = run_files(
        measurer.score, paths, options.case, options.out, settings.assay, is_shielded
    )
    return print_outcomes(outcomes, options.out, is_batch, options.json)
