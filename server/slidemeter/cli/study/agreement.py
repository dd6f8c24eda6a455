"""Compare readers with each other, and an algorithm with them."""

import argparse

from slidemeter.cli.study.shared import add_list, inputs_of, names, numbers, show
from slidemeter.errors import UsageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    what = "what was scored: a slide, a case or a region, which may take two columns"
    add("--case", required=True, metavar="COL[,COL]", help=what)
    what = "who scored it; without --score, the columns that hold each reader's scores"
    add("--reader", required=True, type=names, metavar="COL[,COL]", help=what)
    add("--score", metavar="COL", help="the score, in a table with a row per reading")
    add("--slide", metavar="COL", help="the slide or patient that several cases share")
    add_list(parser, "--bins", "10,40", "upper edges of bins of case means, and of bands", numbers)
    add("--bins-from", metavar="COL=A,B", help="bin cases by the mean of these rows")
    add_list(parser, "--only", "READER,...", "keep only these readers")
    add("--algorithm", metavar="NAME", help="the reader to judge; with --results, its score's key")
    add("--margin", type=float, metavar="X", help="how much wider than the readers' a limit may be")
    add("--cutoff", type=float, metavar="X", help="also compare calls of at or above this")
    add("--condition", metavar="COL[=A,B]", help="two rounds or methods, compared within readers")
    add("--slide-means", action="store_true", help="compare each reader's mean of each slide")
    add("--scale", default="linear", metavar="linear|sqrt|log|log1p", help="applied to the scores")
    add("--method", default="pooled", metavar="pooled|htt-2021", help="the limits' estimator")
    add(
        "--resamples",
        type=int,
        default=2000,
        metavar="N",
        help="of the limits' intervals (default: 2000)",
    )
    add("--seed", type=int, default=0, metavar="N", help="of the limits' intervals (default: 0)")


def run(options: argparse.Namespace) -> None:
    from slidemeter import study

    if options.results and not options.algorithm:
        raise UsageError("--results needs a score's key in --algorithm, such as stils_percent")
    if options.slide_means and (options.categories or not options.slide):
        raise UsageError("--slide-means needs --slide, and scores that are numbers")
    algorithm, needed = options.algorithm, (*options.reader, options.score, options.slide)
    table, results = inputs_of(options, *needed, keys=[algorithm] if algorithm else ())
    named = ("case", "reader", "score", "slide", "categories")
    columns = {key: vars(options)[key] for key in named}
    if algorithm and results and not options.score:
        columns["reader"] = [r for r in options.reader if r != algorithm or table.has(r)]
    elif algorithm and not options.score:
        columns["reader"] = [r for r in options.reader if r.casefold() != algorithm.casefold()]
        columns["reader"].append(algorithm)
    if options.condition:
        conditions = study.read_conditions(table, options.condition, **columns)
    else:
        conditions = {"": study.read_readings(table, **columns)}
    first, readings = next(iter(conditions.items()))
    if results:
        readings = results.added_to(readings, algorithm, algorithm)
    if options.only:
        readings = readings.only([*map(readings.reader, filter(None, [*options.only, algorithm]))])
    conditions[first], bins_from = readings, None
    if options.bins_from:
        bins_from = study.read_readings(table.where(options.bins_from), **columns)
    if options.slide_means:
        conditions = {name: each.slide_means() for name, each in conditions.items()}
        bins_from = bins_from.slide_means() if bins_from else None
    passed = ("algorithm", "bins", "cutoff", "margin", "scale", "method", "resamples", "seed")
    settings = {key: vars(options)[key] for key in passed}
    figures = study.assess_agreement(conditions, bins_from=bins_from, **settings)
    if options.slide_means:
        figures["notes"].append("Each case here is a slide: a reader's mean of what they scored.")
    show(options, figures, conditions[first])
