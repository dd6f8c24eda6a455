"""The options and the output that every study has."""

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from slidemeter.errors import InputError
from slidemeter.tables import printable

if TYPE_CHECKING:
    from slidemeter.study.inputs.results import Results
    from slidemeter.study.inputs.table import StudyTable


def names(text: str) -> list[str]:
    if not all(found := [name.strip() for name in text.split(",")]):
        raise ValueError(text)
    return found


def numbers(text: str) -> list[float]:
    return [float(each) for each in text.split(",")]


def add_list(
    parser: argparse.ArgumentParser, option: str, metavar: str, help: str, kind: Any = names
) -> None:
    parser.add_argument(option, type=kind, action="extend", default=[], metavar=metavar, help=help)


def add_shared_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", type=Path, metavar="FILE", help="a CSV, TSV or xlsx table")
    add_list(parser, "--categories", "LOW,...,HIGH", "the readers' categories, in order")
    add_list(parser, "--missing", "[COL=]X,...", "values that stand for a missing one, such as 999")
    add_list(parser, "--real", "[COL=]X,...", "values that are real, though they look like those")
    add("--range", type=numbers, default=[], metavar="LOW,HIGH", help="of the score, such as 0,100")
    repeated: dict[str, Any] = {"action": "append", "default": []}
    add("--where", metavar="COL=A,B", help="keep only these rows; also !=, < and >", **repeated)
    add("--results", type=Path, metavar="DIR", help="result folders, or a run's table", **repeated)
    add("--out", type=Path, metavar="DIR", help="write a page with plots, and JSON")
    add("--json", action="store_true", help="print JSON, not tables")


def inputs_of(
    options: argparse.Namespace,
    *columns: str | None,
    keys: Sequence[str] = (),
    sets_range: bool = True,
) -> "tuple[StudyTable, Results | None]":
    """The rows that a study was given, and the results that may have the scores `keys`.

    With `sets_range`, the table's scores are compared with those, and share their range.
    """
    from slidemeter.study import read_results, read_table
    from slidemeter.study.inputs.codes import ANY, known_range
    from slidemeter.study.inputs.run_tables import is_of_a_run, with_joined, without_scores

    is_own = is_of_a_run(options.file)
    known = known_range(keys) if sets_range and (options.results or is_own) else ANY
    within = options.range or (known if known != ANY else ())
    declared = {"missing": options.missing, "real": options.real, "range": within}
    needed = [each for each in columns if each]
    try:
        table = read_table(options.file, *filter(None, [options.case]), *needed, **declared)
    except InputError:
        if len(parts := (options.case or "").split(",")) < 2:
            raise
        table = with_joined(read_table(options.file, *parts, *needed, **declared), parts)
    table, sources = table.where(*options.where), options.results
    if is_own and options.case and (own := without_scores(table, options.case, keys)):
        table, sources = own, sources or [options.file]
    return table, read_results(*sources, by=options.case) if sources else None


def show(options: argparse.Namespace, figures: dict[str, Any], readings: Any = None) -> None:
    """Print a study's figures, and with `--out` write its page, which plots the `readings`."""
    from slidemeter.study.report import as_text, write_page

    if options.out:
        page = write_page(figures, readings, options.file.name, options.out)
        print(printable(f"Page: {page}"), file=sys.stderr)
    print(json.dumps(figures, allow_nan=False) if options.json else as_text(figures))
