"""Compare scores with a reference."""

import argparse

from slidemeter.cli.study.shared import add_list, inputs_of, names, numbers, show
from slidemeter.errors import UsageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--reference", required=True, metavar="COL", help="with --reader, the reference's name")
    what = "the scores to judge: columns, or keys of the results"
    add("--score", required=True, type=names, metavar="COL[,COL]", help=what)
    add("--case", metavar="COL[,COL]", help="names the case; without it, each row is one")
    add_list(parser, "--reader", "COL[,COL]", "who scored it, in a table with a row per reading")
    add("--cutoff", type=float, metavar="X", help="a score at or above this is positive")
    add_list(parser, "--bins", "10,40", "upper edges of bands, for a confusion matrix", numbers)
    add("--by", metavar="COL", help="also give each subgroup")


def run(options: argparse.Namespace) -> None:
    from slidemeter import study

    case, reference, reader = options.case, options.reference, options.reader
    if (reader or options.results) and not case:
        raise UsageError("--reader and --results need --case")
    needed = [options.by, *(reader or [reference]), *(() if options.results else options.score)]
    table, results = inputs_of(options, *needed, keys=options.score)
    columns = [name for name in options.score if table.has(name)]
    keys = [name for name in options.score if name not in columns]
    if results and not keys:
        raise UsageError("no --score comes from --results: each is a column of the table")
    if reader and len(columns) != 1:
        raise UsageError("with --reader, --score names one column")
    readers, score = (reader, columns[0]) if reader else ([reference, *columns], None)
    readings = study.read_readings(table, case, readers, score, options.by, options.categories)
    for key in keys:
        assert results  # without them, the table had to have each score
        readings = results.added_to(readings, key, key)
    figures = study.assess_accuracy(
        readings, reference, cutoff=options.cutoff, bins=options.bins, by_subgroup=bool(options.by)
    )
    show(options, figures, readings)
