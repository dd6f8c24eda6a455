"""Test whether scores predict outcome, and derive or validate a cut-off."""

import argparse
from pathlib import Path

from slidemeter.cli.study.shared import add_list, inputs_of, names, numbers, show
from slidemeter.errors import UsageError
from slidemeter.tables import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--case", required=True, metavar="COL")
    add("--time", required=True, metavar="COL", help="to the event, or to the end of follow-up")
    add(
        "--event",
        required=True,
        metavar="COL[=VALUE]",
        help="1 or 0, yes or no, dead or alive; or name the event's value",
    )
    add("--cause", metavar="COL=VALUE", help="the deaths that count; others are censored")
    add("--horizon", type=float, metavar="T", help="count only events up to this time")
    add_list(parser, "--marker", "COL[,COL]", "numbers to test: columns, or keys of the results")
    add_list(parser, "--protective", "COL[,COL]", "the markers whose low values mean the event")
    what = "readers' categories, a column each; after =, their words in order"
    add("--estimate", action="append", default=[], metavar="COL,...[=LOW,...,HIGH]", help=what)
    what = "also test these readers' columns together, as one marker or estimate"
    add("--pool", action="append", default=[], metavar="NAME=COL,COL", help=what)
    add_list(parser, "--covariate", "COL[,COL]", "adjust Cox's hazard ratios for these")
    add_list(parser, "--regions", "COL,COL", "one score of each region; their mean is a marker")
    add_list(parser, "--sensitivity", "76.9,53.8", "derive a cut-off for each percentage", numbers)
    add_list(parser, "--cutoff", "[MARKER=]X,...", "test these; of the first marker, unless named")
    add("--write-cutoffs", type=Path, metavar="FILE", help="save the first marker's, for --cutoffs")
    add("--species", metavar="NAME", help="for --write-cutoffs")
    add("--tumour", metavar="NAME", help="for --write-cutoffs")
    add("--validate", type=Path, metavar="FILE", help="test such a file, and mark it validated")


def run(options: argparse.Namespace) -> None:
    from slidemeter import study
    from slidemeter.study.cutoff_file import cutoff_score
    from slidemeter.study.inputs.cohort import event_column

    markers = options.marker
    if options.write_cutoffs and not (options.species and options.tumour):
        raise UsageError("--write-cutoffs needs --species and --tumour")
    if options.validate:
        if options.write_cutoffs or options.sensitivity or options.cutoff or options.protective:
            raise UsageError("--validate tests the file's cut-offs; derive or give no others")
        markers = list(dict.fromkeys([cutoff_score(options.validate), *markers]))
    columns = options.case, options.time, options.event
    orders = {
        column: order or options.categories
        for listed, order in (_sides("--estimate", each) for each in options.estimate)
        for column in listed
    }
    pools = {",".join(name): own for name, own in (_sides("--pool", p) for p in options.pool)}
    if len(pools) < len(options.pool) or not all(pools.values()):
        raise UsageError("each --pool is NAME=COL,COL,... with a name of its own")
    needed = options.time, event_column(options.event)
    table, results = inputs_of(options, *needed, keys=markers, sets_range=False)
    cohort = study.read_cohort(
        table,
        *columns,
        cause=options.cause,
        horizon=options.horizon,
        markers=markers,
        estimates=list(orders),
        categories=orders,
        pools=pools,
        covariates=options.covariate,
        regions=options.regions,
        results=results,
    )
    if options.validate:
        figures = study.validate_cutoffs(options.validate, cohort)
    else:
        figures = study.assess_prognosis(
            cohort,
            sensitivities_percent=options.sensitivity,
            cutoffs=_by_marker(options.cutoff, next(iter([*cohort.markers, *pools]), "the marker")),
            protective=options.protective,
        )
    if path := options.write_cutoffs:
        study.write_cutoffs(path, cohort, figures, options.species, options.tumour)
        figures["notes"].append(printable(f"{path} holds the cut-offs, as derived."))
    show(options, figures)


def _sides(flag: str, given: str) -> tuple[list[str], list[str]]:
    """The names before and after an equals sign."""
    before, sign, after = given.partition("=")
    try:
        return names(before), names(after) if sign else []
    except ValueError as error:
        raise UsageError(f"{flag} {given} has an empty name") from error


def _by_marker(given: list[str], marker: str) -> dict[str, list[float]]:
    cutoffs: dict[str, list[float]] = {}
    for each in given:
        name, _, value = each.rpartition("=")
        marker = name.strip() or marker
        try:
            cutoffs.setdefault(marker, []).append(float(value))
        except ValueError as error:
            raise UsageError(f"--cutoff {each} is not a number") from error
    return cutoffs
