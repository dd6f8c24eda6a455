"""Score slides, and write a result folder with a report for each."""

import argparse
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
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
    choices_of,
)
from slidemeter_client.addresses import address


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    what = "slides, images, folders of them, or a folder of case folders"
    add("inputs", nargs="*", type=Path, metavar="INPUT", help=what)
    what = "in place of INPUT, a table with the column slide, and optionally case, roi, mpp, assay"
    add("--sheet", type=Path, metavar="FILE", help=what)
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
    from slidemeter.cohort.batch import Run, by_assay, run_items
    from slidemeter.cohort.machine import Machine
    from slidemeter.cohort.plan import plan_of
    from slidemeter.cohort.shield import Shield
    from slidemeter.pipeline.settings import Settings

    def tell_declined(why: str) -> None:
        tell(f"Scoring on the CPU: {why}")

    @contextmanager
    def here(settings: Settings) -> Iterator[Run]:
        with Machine(settings, options.force, with_progress_bar) as machine:
            if machine.gpu_declined:
                tell_declined(machine.gpu_declined)
            yield machine.run

    def running(settings: Settings) -> AbstractContextManager[Run]:
        if options.cluster:
            from slidemeter.cohort.cluster import joined

            return joined(options.cluster, settings, options.out, options.force, tell)
        if is_batch or options.has_crashed:
            start = partial(Machine, settings, options.force, with_progress_bar)
            return shield.running(start, tell_declined)
        return here(settings)

    with Shield() as shield:
        given = options.inputs, options.sheet, options.out
        plan = plan_of(choices_of(options), *given, shield, options.case, options.overrule)
        is_batch = len(plan.items) > 1 or bool(options.sheet)
        run = by_assay(plan.settings, running)
        outcomes = run_items(counted(run) if is_batch else run, plan.items)
        return print_outcomes(outcomes, options.out, is_batch, options.json)
