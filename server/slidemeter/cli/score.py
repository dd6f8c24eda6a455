"""Score slides, and write a result folder with a report for each."""

import argparse
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from slidemeter.cli.options import (
    add_assay_option,
    add_device_options,
    add_model_option,
    add_options_of_assays,
    add_preparation_options,
    add_scoring_options,
    add_threads_option,
    add_triton_options,
    check_one_input,
    settings_of,
)
from slidemeter_client.addresses import address


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("inputs", nargs="+", type=Path, metavar="INPUT", help="slides, images or folders of them")
    add("--out", type=Path, required=True, metavar="DIR", help="where the results go")
    add_assay_option(parser)
    add_scoring_options(parser)
    add_options_of_assays(parser)
    add_model_option(parser)
    add("--block-size", type=int, metavar="PX", help="model pixels decoded at once; same scores")
    add_preparation_options(parser)
    add_device_options(parser)
    add_threads_option(parser)
    add_triton_options(parser)
    add("--cluster", type=address, metavar="HOST:PORT", help="score on this Ray cluster's nodes")
    add("--overrule", action="store_true", help="--mpp is for every file, even in a mixed batch")
    add("--force", action="store_true", help="also score inputs whose result is up to date")


def run(options: argparse.Namespace) -> int:
    from slidemeter.cli.printing import counted, print_outcomes, tell, with_progress_bar
    from slidemeter.cohort import run_batch
    from slidemeter.cohort.machine import Machine
    from slidemeter.cohort.shield import Shield
    from slidemeter.slides import find_slides

    settings = settings_of(options)
    paths = find_slides(options.inputs)
    check_one_input(settings.flags_of_one_slide, len(paths))
    is_batch = len(paths) > 1 and options.case is None
    with ExitStack() as stack:
        shield = stack.enter_context(Shield())
        may_be_mixed = settings.mpp and len(paths) > 1 and not options.overrule
        if may_be_mixed and any(map(shield.lacks_scale, paths)):
            settings = replace(settings, mpp_is_fallback=True)
        if options.cluster:
            from slidemeter.cohort.cluster import joined

            cluster = joined(options.cluster, settings, options.out, options.force, tell)
            run_items = stack.enter_context(cluster)
        else:
            if is_batch:
                declined = shield.load(settings, options.force, with_progress_bar)
                run_items = shield.run
            else:
                machine = stack.enter_context(Machine(settings, options.force, with_progress_bar))
                declined, run_items = machine.gpu_declined, machine.run
            if declined:
                tell(f"Scoring on the CPU: {declined}")
        run_items = counted(run_items) if is_batch else run_items
        outcomes = run_batch(run_items, paths, options.case, options.out, settings.assay)
        return print_outcomes(outcomes, options.out, is_batch, options.json)
