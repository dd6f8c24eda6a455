"""The options and the output that every study has."""

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from slidemeter.tables import printable

if TYPE_CHECKING:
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
    add("--results", type=Path, metavar="DIR", help="result folders, or summary.csv", **repeated)
    add("--out", type=Path, metavar="DIR", help="write a page with plots, and JSON")
    add("--json", action="store_true", help="print JSON, not tables")


def table_of(
    options: argparse.Namespace, *columns: str | None, keys: Sequence[str] = ()
) -> "StudyTable":
    """The rows that a study was given. Scores that are compared with `keys` share their range."""
    from slidemeter.study import read_table
    from slidemeter.study.inputs.codes import ANY, known_range

    within = options.range or (known if (known := known_range(keys)) != ANY else ())
    declared = {"missing": options.missing, "real": options.real, "range": within}
    return read_table(options.file, *filter(None, columns), **declared).where(*options.where)


def show(options: argparse.Namespace, figures: dict[str, Any], readings: Any = None) -> None:
    """Print a study's figures, and with `--out` write its page, which plots the `readings`."""
    from slidemeter.study.report import as_text, write_page

    if options.out:
        page = write_page(figures, readings, options.file.name, options.out)
        print(printable(f"Page: {page}"), file=sys.stderr)
    print(json.dumps(figures, allow_nan=False) if options.json else as_text(figures))
